"""The controls that follow from how often each question type has each answer.

They are the prior, its inverse, chance and the best fixed answers, with naive Bayes beside them.
They are counted on training, or on a table's other images.
"""

import collections
import functools
import re

import numpy as np
import scipy  # It loads its parts when they are first used.
from jaxtyping import Bool, Float, Int

from lbsd_jax import columns
from lbsd_jax.columns import Columns, rows_by_value
from lbsd_jax.data import overlap
from lbsd_jax.data.pictures import same_pictures
from lbsd_jax.data.vocabulary import PAD, SPECIAL_WORDS, Vocabulary, answer_list, word_list
from lbsd_jax.scoring import choices
from lbsd_jax.scoring.vqa import ANSWER_TYPES
from lbsd_jax.scoring.wording import answer_type, comparable, fold_answer

YES_NO, UNKNOWN_OPTIONS = 0, -1  # Answer sets. One of n known options is -n.
Table = Float[np.ndarray, "types answers"]  # Its last row is the prior of all questions.
_CHUNK = 4096
_FEWEST_OF_A_TYPE = 5  # On average. With fewer, the type all but names the question.
_COMMON = 1.2  # Times the mean count of a type's answers, as in GQA-OOD.


def prior_guesses(vocabulary: Vocabulary, priors: Table, split: Columns) -> dict[str, np.ndarray]:
    """Returns the `prior`, which is each type's commonest answer, and the `inverted_prior`.

    That is the guess of one who knows that priors change: no for yes, and a missing number. Of the
    answers of the prior's kind, it is the one that the type lacks most against all questions.
    """
    answers, types = columns.texts(vocabulary.answers), vocabulary.type_ids(split)
    kinds, usual = kinds_of(answers), priors.argmax(axis=1)
    eligible = (kinds == kinds[usual, None]) & (np.arange(len(answers)) != usual[:, None])
    inverted = np.where(eligible, priors[-1] - priors, -np.inf).argmax(axis=1)
    return {"prior": answers[usual[types]], "inverted_prior": answers[inverted[types]]}


def _counts(ids: np.ndarray, weights: np.ndarray, width: int) -> "scipy.sparse.csr_array":
    rows = np.arange(len(ids)).repeat(ids.shape[1])
    cells = (weights.ravel().astype(np.float32), (rows, ids.ravel()))
    return scipy.sparse.csr_array(cells, shape=(len(ids), width))


class QuestionOnly:
    """Naive Bayes over a question's words: a blind model that is cheap enough for every run.

    It reads `length` words, and chooses among the `most_answers` commonest answers.
    """

    def __init__(
        self, vocabulary: Vocabulary, train: Columns, length: int, most_answers: int | None = None
    ) -> None:
        self._encode = functools.partial(vocabulary.encode, length=length, pad_front=False)
        self._answers = columns.texts(vocabulary.answers[:most_answers])
        (ids, scores), classes = vocabulary.targets(train), len(self._answers)
        targets = _counts(np.minimum(ids, classes - 1), np.where(ids < classes, scores, 0), classes)
        words = self._encode(train["question"])
        seen = _counts(words, words != PAD, len(SPECIAL_WORDS) + len(vocabulary.words))
        table = (seen.T @ targets).toarray()
        self._known = table.sum(axis=1) > 0
        # Ten words' worth of smoothing towards the frequencies over all answers.
        table += 10 * (table.sum(axis=1, keepdims=True) + 1) / (table.sum() + len(table))
        table /= table.sum(axis=0)
        self._log_likelihood = np.log(table, out=table)
        self._log_prior = np.log(targets.sum(axis=0) + 1e-6)

    def __call__(self, split: Columns) -> np.ndarray:
        codes, distinct = columns.factorize(split["question"])
        words = self._encode(columns.texts(distinct))
        seen = _counts(words, self._known[words], len(self._known))
        chunks = (seen[start : start + _CHUNK] for start in range(0, len(words), _CHUNK))
        scores = (chunk @ self._log_likelihood + self._log_prior for chunk in chunks)
        return self._answers[np.concatenate([score.argmax(axis=1) for score in scores])][codes]


def kinds_of(answers: np.ndarray) -> Int[np.ndarray, " answers"]:
    """Returns 0 for yes and no, 1 for a number, and 2 for any other answer."""
    return columns.mapped(lambda answer: ANSWER_TYPES.index(answer_type(answer)), answers, int)


def rarity(vocabulary: Vocabulary, priors: Table, split: Columns) -> Columns:
    """Returns the columns by which the analysis sets a model's answers against the priors.

    `is_common` marks the true answers that are common for their type. Common and rare compare
    within a `stratum`: one type and one kind of answer. It has so many `alternatives`. An
    `answer_set` has the same possible answers: it is a stratum, or all yes/no questions.
    """
    types, kinds = vocabulary.type_ids(split), kinds_of(split["answer"])
    known_kinds = kinds_of(columns.texts(vocabulary.answers))
    of_kind = np.eye(len(ANSWER_TYPES), dtype=np.float32)[known_kinds]
    # At least two, so that a lone answer is a common one.
    alternatives = np.maximum(((priors > 0) @ of_kind)[types, kinds], 2)
    mean = (priors @ of_kind)[types, kinds] / alternatives
    true_ids = vocabulary.human_ids({"answers": split["answer"][:, None]})[:, 0]
    share = np.where(true_ids >= 0, priors[types, true_ids], 0)
    strata = len(ANSWER_TYPES) * columns.factorize(split["question_type"])[0] + kinds
    return {
        "is_common": share > _COMMON * mean,
        "stratum": strata,
        "answer_set": np.where(kinds == 0, YES_NO, strata),
        "alternatives": alternatives.astype(int),
    }


def types_are_coarse(questions: Columns) -> bool:
    """Tells whether the question types are few enough for a fixed guess to mean something."""
    types = set(questions["question_type"].tolist())
    return len(types) * _FEWEST_OF_A_TYPE <= columns.length(questions)


def _everything(*splits: Columns) -> Vocabulary:
    """Returns a vocabulary of all the splits' answers and question types."""
    answers, types = set(), set()
    for split in splits:
        answers.update(split["answers"][columns.present(split["answers"])].tolist())
        types.update(split["question_type"].tolist())
    folded = sorted(set(map(fold_answer, answers)))
    return Vocabulary([], folded, sorted(types), "updn", official=False)


def best_answers(split: Columns) -> np.ndarray:
    """Returns, for each question, the one answer that would score most on its whole type."""
    everything = _everything(split)
    (ids, scores), types = everything.targets(split), everything.type_ids(split)
    totals = scipy.sparse.csr_array((scores.ravel(), (types.repeat(ids.shape[1]), ids.ravel())))
    return columns.texts(everything.answers)[totals.argmax(axis=1)][types]


def _gains(splits: tuple[Columns, Columns]) -> list[Float[np.ndarray, "answers 2"]]:
    """Returns, for each type, what each of its answers would add to the two splits' scores."""
    everything = _everything(*splits)
    cells, gains = [], []
    for side, split in zip(np.eye(2), splits, strict=True):
        (ids, scores), types = everything.targets(split), everything.type_ids(split)
        cells.append((types[:, None].astype(int) * len(everything.answers) + ids)[scores > 0])
        gains.append(100 / len(ids) * scores[scores > 0, None] * side)
    distinct, places = np.unique(np.concatenate(cells), return_inverse=True)
    sums = np.stack([np.bincount(places, side) for side in np.concatenate(gains).T], axis=1)
    return np.split(sums, np.flatnonzero(np.diff(distinct // len(everything.answers))) + 1)


def blind_ceiling(train: Columns, test: Columns) -> Float[np.ndarray, "corners 2"]:
    """Returns the corners, as scores on train and on test, from the best on train to that on test.

    It reads test's labels, so it is a bound and no model. It is empty if it would bound nothing.
    """
    if not types_are_coarse(test):
        return np.zeros((0, 2))
    share = np.linspace(1e-6, 1 - 1e-6, 201)  # Of test, in what each type's answer is chosen by.
    weights = np.array([1 - share, share])
    best = sum(gains[(gains @ weights).argmax(axis=0)] for gains in _gains((train, test)))
    return np.unique(np.round(best, 2), axis=0)[::-1]


_FOLDS = 5
_LARGE_TYPE = 10  # Questions.
_LETTER = re.compile(r"\(?[a-j]\)?", re.IGNORECASE)
_SAME_LABELS = 0.9  # Of the questions that two tables share, if one has copied them from the other.
_CELLS = 10**7  # Of the table of types by answers. Beyond that, the rarest answers are left out.
_WORDS, _ANSWERS = 24, 1000  # That the question-only control reads, and chooses among.


def labelled(split: Columns, by_letter: bool) -> Columns:
    """Returns the types and the answers. With options, what has a prior is the letter."""
    if by_letter:
        main = np.where(choices.has_options(split), split["letter"], split["answer"])
        # The prior of questions with four options may be no option of those with two.
        counts = columns.mapped(" of {}".format, columns.present(split["options"]).sum(axis=1))
        split = split | {"answer": main, "answers": main[:, None]}
        split["question_type"] = split["question_type"] + counts
    votes = columns.mapped(lambda vote: vote and comparable(vote), split["answers"])
    return split | {"answer": columns.mapped(comparable, split["answer"]), "answers": votes}


def lacks_options(split: Columns) -> Bool[np.ndarray, " questions"]:
    """Marks the questions whose answer is an option's letter, of we know not how many options."""
    is_free = ~choices.has_options(split)
    marked = is_free & columns.mapped(_LETTER.fullmatch, split["answer"], bool)
    # A few letters are answers like any other, and two letters alone are two options.
    return marked & (2 * marked.sum() > is_free.sum() and len(set(split["answer"][marked])) > 2)


class Priors:
    """The priors of `source`, counted from its main answers, as they bear on `split`.

    With `reads_questions`, the guesses include the question-only control.
    """

    def __init__(self, source: Columns, split: Columns, reads_questions: bool = False) -> None:
        by_letter = "letter" in source and "letter" in split
        source, self._labels = labelled(source, by_letter), labelled(split, by_letter)
        self._source, self._split = source | {"answers": source["answer"][:, None]}, split
        types = sorted(set(source["question_type"].tolist()))
        answers = answer_list(source["answer"], least=1, most=_CELLS // len(types), normalize=False)
        words = word_list(source["question"].tolist(), "unicode") if reads_questions else []
        self._vocabulary = Vocabulary(words, answers, types, "unicode", official=False)
        self._table = self._vocabulary.priors(self._source)
        self.rarity = rarity(self._vocabulary, self._table, self._labels)
        self.rarity["answer_set"][lacks_options(split)] = UNKNOWN_OPTIONS
        self._has_options = choices.has_options(split)
        if "letter" in split:
            options = columns.present(split["options"]).sum(axis=1)
            self.rarity["alternatives"][self._has_options] = options[self._has_options]
            self.rarity["answer_set"][self._has_options] = -options[self._has_options]

    def guesses(self) -> dict[str, np.ndarray]:
        """Returns each control's answers, of which an option is its letter."""
        guesses = prior_guesses(self._vocabulary, self._table, self._labels)
        if self._vocabulary.words:
            reader = QuestionOnly(self._vocabulary, self._source, _WORDS, _ANSWERS)
            guesses["question_only"] = reader(self._labels)
        return guesses

    def best_fixed(self) -> np.ndarray:
        """Returns each type's best answer. They are chosen by the truth, so they give a bound."""
        return choices.chosen(best_answers(self._labels), self._split)

    def chance(self) -> Float[np.ndarray, " questions"]:
        """Returns the mean score of the type's answers of the right kind, or of the options."""
        ids, scores = self._vocabulary.targets(self._labels)
        kinds = kinds_of(columns.texts(self._vocabulary.answers))[ids]
        drawn = self._table[self._vocabulary.type_ids(self._labels)[:, None], ids] > 0
        drawn |= kinds == 0  # Yes and no are always both possible.
        drawn &= kinds == kinds_of(self._labels["answer"])[:, None]
        total = np.where(self._has_options, 1, (scores * drawn).sum(axis=1))
        return total / self.rarity["alternatives"]


def folds_of(clusters: Int[np.ndarray, " questions"]) -> Int[np.ndarray, " questions"]:
    """Deals whole images out to folds at random, or questions if there is only one image."""
    units = clusters if clusters.any() else np.arange(len(clusters))
    return np.random.default_rng(0).permutation(units.max() + 1)[units] % _FOLDS


def steady_rows(guesses: np.ndarray, truths: np.ndarray, types: np.ndarray) -> np.ndarray:
    """Returns, for each question, the one whose held-out guess it is to take: mostly itself.

    Holding questions out makes their answers the rarer ones in the rest. Where a type's answers
    are balanced, its guesses then score less than any one of them would if it stayed fixed. Such
    a type takes its usual guess throughout. Small types count as one.
    """
    codes, rows = columns.factorize(types)[0], np.arange(len(types))
    small = -1 - kinds_of(columns.mapped(str, guesses))
    pools = np.where(np.bincount(codes)[codes] < _LARGE_TYPE, small, codes)
    for pool in rows_by_value(pools).values():
        true, guessed = (collections.Counter(x[pool].tolist()) for x in (truths, guesses))
        worst_fixed = min(true[guess] for guess in guessed)
        # An answer that comes once is rightly never guessed from the others.
        if worst_fixed > 1 and np.sum(guesses[pool] == truths[pool]) < worst_fixed:
            rows[pool] = pool[np.argmax(guesses[pool] == guessed.most_common(1)[0][0])]
    return rows


def repeated_rows(source: Columns, split: Columns) -> Int[np.ndarray, " source"]:
    """Returns the row of `split` that each row of `source` repeats, or -1."""
    if source is split:
        return np.arange(columns.length(split))
    if {"image_id", "question"} <= source.keys() & split:
        known, asked = map(overlap.pairs_of, (source, split), same_pictures(source, split))
    else:
        known, asked = source["question_id"], split["question_id"]
    places = {question: row for row, question in enumerate(asked)}
    rows = np.array([places.get(question, -1) for question in known])
    agree = (source["answer"] == split["answer"][rows])[rows >= 0]
    # Two files may also just number different things alike.
    return rows if agree.sum() >= _SAME_LABELS * len(agree) else np.full_like(rows, -1)


def blind_guesses(
    source: Columns, split: Columns, folds: np.ndarray, *, question_only: bool = True
) -> tuple[dict[str, np.ndarray], Float[np.ndarray, " questions"]]:
    """Returns each control's guesses, as `source` teaches them, and each question's chance.

    The question-only control needs training's questions. If `source` holds questions of `split`,
    each fold is guessed from the others.
    """
    reads_questions = question_only and source is not split and "question" in source.keys() & split
    repeated = repeated_rows(source, split)
    source_folds = np.where(repeated >= 0, folds[repeated], -1)
    if (repeated < 0).all():
        folds = np.zeros_like(folds)
    answers = {name: np.full(len(folds), "", object) for name in ("prior", "inverted_prior")}
    chance = np.zeros(len(folds))
    keys = source.keys() & {"question", "question_type", "answer", "letter", "options"}
    labels = {key: source[key] for key in keys} | {"answers": source["answer"][:, None]}
    for fold in np.unique(folds):
        rows, others = folds == fold, source_folds != fold
        if others.any():
            known, asked = columns.take(labels, others), columns.take(split, rows)
            priors = Priors(known, asked, reads_questions)
            chance[rows] = priors.chance()
            for name, guessed in priors.guesses().items():
                answers.setdefault(name, np.full(len(folds), "", object))[rows] = guessed
    if folds.any():
        truth = labelled(split, "letter" in source and "letter" in split)
        rows = steady_rows(answers["prior"], truth["answer"], truth["question_type"])
        answers |= {name: answers[name][rows] for name in ("prior", "inverted_prior")}
    return {name: choices.chosen(answers[name], split) for name in answers}, chance
