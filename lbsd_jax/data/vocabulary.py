"""What VQA learns from the training questions before any model: words, answers and priors."""

import collections
import dataclasses
import functools
import re
from collections.abc import Iterable

import numpy as np
from jaxtyping import Float, Int, Shaped

from lbsd_jax import columns
from lbsd_jax.columns import Columns
from lbsd_jax.scoring import vqa, wording

SPECIAL_WORDS = ("<pad>", "<unknown>", "<mask>")
PAD, UNKNOWN, MASK = range(3)

ByHuman = Shaped[np.ndarray, "questions humans"]


def word_list(questions: Iterable[str], tokenizer: str) -> list[str]:
    """Returns the distinct words of the questions, in order of first appearance."""
    tokenized = map(wording.TOKENIZERS[tokenizer], dict.fromkeys(questions))
    return list(dict.fromkeys(word for words in tokenized for word in words))


def answer_list(answers: np.ndarray, *, least: int, most: int, normalize: bool) -> list[str]:
    """Returns the answers seen `least` times, commonest first, and at most `most` unless 0."""
    if normalize:
        answers = columns.mapped(wording.normalize_answer, answers)
    counts = collections.Counter(answers.tolist())
    frequent = [answer for answer, count in counts.items() if count >= least]
    frequent.sort(key=lambda answer: (counts[answer], answer), reverse=True)
    return frequent[:most] if most else frequent


@dataclasses.dataclass(frozen=True)
class Vocabulary:
    """The words, answers and question types of a run. A list's order gives the ids."""

    words: list[str]  # After SPECIAL_WORDS.
    answers: list[str]
    question_types: list[str]
    tokenizer: str
    official: bool
    scales_lists: bool = True  # Whether targets are shares of `votes.full_marks`.

    def tokenize(self, text: str) -> list[str]:
        return wording.TOKENIZERS[self.tokenizer](text)

    def _spell(self, answer: str) -> str:
        return answer if self.official else wording.fold_answer(answer)

    @functools.cached_property
    def word_ids(self) -> dict[str, int]:
        return {word: i for i, word in enumerate(self.words, len(SPECIAL_WORDS))}

    def unknown_words(self, question: str) -> list[str]:
        return [word for word in self.tokenize(question) if word not in self.word_ids]

    def encode(
        self, questions: np.ndarray, length: int, *, pad_front: bool
    ) -> Int[np.ndarray, "questions length"]:
        """Returns the ids of each question's first `length` words."""
        codes, distinct = columns.factorize(questions)
        ids, counts = [], []
        for text in distinct:
            words = self.tokenize(text)[:length]
            ids += [self.word_ids.get(word, UNKNOWN) for word in words]
            counts.append(len(words))
        places = np.arange(length)[::-1] if pad_front else np.arange(length)
        encoded = np.full((len(distinct), length), PAD, np.int32)
        encoded[places < np.array(counts)[:, None]] = ids
        return encoded[codes]

    @functools.cached_property
    def _openings(self) -> re.Pattern[str]:
        longest_first = sorted(self.question_types, key=len, reverse=True)
        return re.compile(f"({'|'.join(map(re.escape, longest_first))}) ")

    def type_of(self, question: str) -> str:
        """Returns the longest of training's types that opens a new question."""
        # Stored runs' types may come from the second split, which breaks other scripts' words up.
        splits = wording.plain_words(question), re.findall(r"\w+", question.lower())
        matches = (self._openings.match(" ".join(words) + " ") for words in splits)
        return max(sorted(match[1] for match in matches if match), key=len, default=wording.NO_TYPE)

    def type_ids(self, split: Columns) -> Int[np.ndarray, " questions"]:
        """Returns each type's id. An unseen type gets the last, whose prior is all questions'."""
        ids = {name: i for i, name in enumerate(self.question_types)}
        types = split["question_type"]
        return columns.mapped(lambda name: ids.get(name, len(ids)), types, np.int32)

    def type_lengths(self, split: Columns) -> Int[np.ndarray, " questions"]:
        """Counts the words that open each question and make up its type, if any do."""
        types = split["question_type"]
        pairs = zip(split["question"], types, strict=True)
        opens = [text.lower().startswith((name, name.replace(" ", ""))) for text, name in pairs]
        lengths = columns.mapped(lambda name: len(self.tokenize(name)), types, np.int32)
        return np.where(opens, lengths, 0)

    def human_ids(self, split: Columns) -> ByHuman:
        """Returns the class of each human answer, or -1."""
        # Official answers are matched raw against a normalised list, as in the published code.
        ids = {answer: i for i, answer in enumerate(self.answers)}
        return columns.mapped(
            lambda answer: -1 if answer is None else ids.get(self._spell(answer), -1),
            split["answers"],
            np.int32,
        )

    def targets(self, split: Columns) -> tuple[ByHuman, ByHuman]:
        """Returns sparse soft targets: classes, and scores that are 0 for a repeated class."""
        ids = np.sort(self.human_ids(split), axis=1)
        first_of_class = np.diff(ids, axis=1, prepend=-1) > 0
        humans = columns.present(split["answers"]).sum(axis=1, keepdims=True)
        scores = np.where(first_of_class, vqa.soft_score(vqa.agreement(ids), humans), 0)
        if self.scales_lists:
            full_marks = vqa.full_marks(split["answers"], self._spell)
            scores = np.minimum(1, scores / full_marks[:, None])
        return np.maximum(ids, 0), scores.astype(np.float32)

    def _sums_by_type(self, train: Columns, ids: ByHuman, values: ByHuman) -> np.ndarray:
        """Adds `values` up by question type and class. A last row is for unseen types."""
        shape = (len(self.question_types) + 1, len(self.answers))
        cells = self.type_ids(train)[:, None] * shape[1] + ids
        return np.bincount(cells.ravel(), values.ravel(), shape[0] * shape[1]).reshape(shape)

    def priors(self, train: Columns) -> Float[np.ndarray, "types answers"]:
        """Returns each question type's mean target, and in a last row that of all questions."""
        totals = self._sums_by_type(train, *self.targets(train))[:-1]
        counts = np.bincount(self.type_ids(train), minlength=len(totals))[:, None]
        overall = totals.sum(axis=0) / counts.sum()
        return np.vstack([totals / np.maximum(counts, 1), overall]).astype(np.float32)

    def answer_counts(self, train: Columns) -> Float[np.ndarray, "types answers"]:
        """Counts people's answers to each question type. A last row of zeros is for new types."""
        spell = wording.normalize_answer if self.official else str
        ids = self.human_ids({"answers": vqa.spelled(train["answers"], spell)})
        return self._sums_by_type(train, np.maximum(ids, 0), ids >= 0).astype(np.float32)


def learn_vocabulary(
    train: Columns,
    *,
    official: bool,
    tokenizer: str = "updn",
    min_answer_count: int = 9,
    max_answers: int = 0,
    raw_answers: bool = False,
    more_words: Iterable[str] = (),
) -> Vocabulary:
    """Returns the training split's vocabulary. `raw_answers` leaves official answers as given."""
    normalize = official and not raw_answers
    answers = answer_list(
        train["answer"], least=min_answer_count, most=max_answers, normalize=normalize
    )
    words = dict.fromkeys([*word_list(train["question"].tolist(), tokenizer), *more_words])
    types = sorted(set(train["question_type"].tolist()))
    return Vocabulary(list(words), answers, types, tokenizer, official)
