"""What can be had without the image: each question type's prior, and the guesses made from it."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from lbsd_jax import columns
from lbsd_jax.columns import Columns
from lbsd_jax.tasks.vqa import wording
from lbsd_jax.tasks.vqa.files import choices
from lbsd_jax.tasks.vqa.shortcuts import ceiling, controls
from lbsd_jax.tasks.vqa.vocabulary import Vocabulary, answer_list

_COMMON = 1.2  # Times the mean count of a type's answers, as in GQA-OOD.
_FOLDS = 5
_SAME_LABELS = 0.9  # Of the questions that two tables share, if one has copied them from the other.
_CELLS = 10**7  # Of the table of types by answers. Beyond that, the rarest answers are left out.


def _labelled(split: Columns, by_letter: bool) -> Columns:
    """Returns the types and the answers. With options, what has a prior is the letter."""
    main, humans = split["answer"], split["answers"]
    if by_letter:
        lettered = split["letter"] != ""
        main = np.where(lettered, split["letter"], main)
        humans = main[:, None]
    main = columns.mapped(wording.fold_answer, main)
    return {"question_type": split["question_type"], "answer": main, "answers": humans}


class Priors:
    """The priors of `source`, as they bear on each question of `split`.

    Attributes:
        common: Whether the true answer is a common one for its type.
        strata: Each question's type and kind of answer, within which common and rare compare.
        alternatives: How many answers of that kind the type has.
    """

    def __init__(self, source: Columns, split: Columns) -> None:
        by_letter, self._split = "letter" in source and "letter" in split, split
        source, self._own = _labelled(source, by_letter), _labelled(split, by_letter)
        types = sorted(set(source["question_type"].tolist()))
        answers = answer_list(source["answer"], least=1, most=_CELLS // len(types), normalize=False)
        self._vocabulary = Vocabulary([], answers, types, "updn", official=False)
        self._answers, self._types = columns.texts(answers), self._vocabulary.type_ids(split)
        self._table = self._vocabulary.priors(source | {"answers": source["answer"][:, None]})

        kinds = columns.mapped(wording.answer_type, np.hstack([self._answers, self._own["answer"]]))
        self._kinds, self._kind = np.split(columns.factorize(kinds)[0], [len(answers)])
        of_kind = np.eye(3, dtype=np.float32)[self._kinds]
        mass, count = (x @ of_kind for x in (self._table, self._table > 0))
        count = np.maximum(count[self._types, self._kind], 2)  # A lone answer is a common one.
        true = self._vocabulary.human_ids({"answers": self._own["answer"][:, None]})[:, 0]
        share = np.where(true >= 0, self._table[self._types, true], 0)
        mean = mass[self._types, self._kind] / count
        self.common: Bool[np.ndarray, " questions"] = share > _COMMON * mean
        self.strata = 3 * columns.factorize(split["question_type"])[0] + self._kind
        self._lettered = (split["letter"] != "") if "letter" in split else np.zeros(len(true), bool)
        options = columns.present(split.get("options", true[:, None])).sum(axis=1)
        self.alternatives = np.where(self._lettered, options, count)

    def guesses(self) -> dict[str, np.ndarray]:
        """Returns the answers of the prior and of the inverted prior."""
        usual = controls.prior_answers(self._table)
        inverted = controls.inverted_prior_answers(self._table, self._answers)
        found = {
            "prior": self._answers[usual[self._types]],
            "inverted_prior": self._answers[inverted[self._types]],
        }
        return {name: choices.chosen(own, self._split) for name, own in found.items()}

    def best_fixed(self) -> np.ndarray:
        """Returns each type's best answer. They are chosen by the truth, so they give a bound."""
        return choices.chosen(ceiling.best_answers(self._own), self._split)

    def chance(self) -> Float[np.ndarray, " questions"]:
        """Returns the mean score of the type's answers of the right kind, or of the options."""
        ids, scores = self._vocabulary.targets(self._own)
        drawn = self._table[self._types[:, None], ids] > 0
        drawn |= columns.mapped(wording.answer_type, self._answers)[ids] == "yes/no"
        drawn &= self._kinds[ids] == self._kind[:, None]
        return np.where(self._lettered, 1, (scores * drawn).sum(axis=1)) / self.alternatives


class BlindGuesses(NamedTuple):
    answers: dict[str, np.ndarray]  # By control.
    chance: Float[np.ndarray, " questions"]


def folds_of(clusters: Int[np.ndarray, " questions"]) -> Int[np.ndarray, " questions"]:
    """Deals whole images out to folds at random, or questions if there is only one image."""
    units = clusters if clusters.any() else np.arange(len(clusters))
    return np.random.default_rng(0).permutation(units.max() + 1)[units] % _FOLDS


def _repeated_rows(source: Columns, split: Columns) -> Int[np.ndarray, " source"]:
    """Returns the row of `split` that each row of `source` repeats, or -1."""
    if source is split:
        return np.arange(columns.length(split))
    shared = source.keys() & split.keys()
    keys = ("image_id", "question") if {"image_id", "question"} <= shared else ("question_id",)
    ours, theirs = (zip(*(table[key] for key in keys), strict=True) for table in (split, source))
    places = {key: row for row, key in enumerate(ours)}
    rows = np.array([places.get(key, -1) for key in theirs])
    agree = (source["answer"] == split["answer"][rows])[rows >= 0]
    # Two files may also just number different things alike.
    return rows if agree.sum() >= _SAME_LABELS * len(agree) else np.full_like(rows, -1)


def blind_guesses(source: Columns, split: Columns, folds: np.ndarray) -> BlindGuesses:
    """Returns the guesses that `source` teaches, none of which has seen its question's label.

    If `source` holds questions of `split`, each fold is guessed from the others.
    """
    repeated = _repeated_rows(source, split)
    if (repeated < 0).all():
        priors = Priors(source, split)
        return BlindGuesses(priors.guesses(), priors.chance())
    source_folds = np.where(repeated >= 0, folds[repeated], -1)
    answers = {name: np.full(len(folds), "", object) for name in ("prior", "inverted_prior")}
    chance = np.zeros(len(folds))
    labels = {key: source[key] for key in source.keys() & {"question_type", "answer", "letter"}}
    labels["answers"] = source["answer"][:, None]
    for fold in np.unique(folds):
        rows, others = folds == fold, source_folds != fold
        if others.any():
            priors = Priors(columns.take(labels, others), columns.take(split, rows))
            chance[rows] = priors.chance()
            for name, guessed in priors.guesses().items():
                answers[name][rows] = guessed
    return BlindGuesses(answers, chance)
