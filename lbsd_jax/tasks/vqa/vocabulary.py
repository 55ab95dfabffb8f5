"""What VQA learns from the training questions before any model: words, answers and priors."""

import collections
import dataclasses
import functools
import re
from collections.abc import Iterable

import numpy as np
from jaxtyping import Float, Int

from lbsd_jax import columns
from lbsd_jax.columns import Columns
from lbsd_jax.tasks.vqa import votes, wording

SPECIAL_WORDS = ("<pad>", "<unknown>", "<mask>")
PAD, UNKNOWN, MASK = range(3)


def word_list(questions: Iterable[str], tokenizer: str) -> list[str]:
    tokenize = wording.TOKENIZERS[tokenizer]
    return list(dict.fromkeys(w for text in dict.fromkeys(questions) for w in tokenize(text)))


def answer_list(answers: np.ndarray, *, least: int, most: int, normalize: bool) -> list[str]:
    """Returns the answers seen `least` times, commonest first, and at most `most` unless 0."""
    if normalize:
        answers = columns.mapped(wording.normalize_answer, answers)
    counts = collections.Counter(answers.tolist())
    ranked = sorted(((n, answer) for answer, n in counts.items() if n >= least), reverse=True)
    return [answer for _, answer in ranked[: most or None]]


@dataclasses.dataclass(frozen=True)
class Vocabulary:
    words: list[str]  # After SPECIAL_WORDS.
    answers: list[str]
    question_types: list[str]
    tokenizer: str
    official: bool
    scales_lists: bool = True  # Whether targets are shares of `votes.full_marks`.

    def _spell(self, answer: str) -> str:
        return answer if self.official else wording.fold_answer(answer)

    @functools.cached_property
    def word_ids(self) -> dict[str, int]:
        return {word: i for i, word in enumerate(self.words, len(SPECIAL_WORDS))}

    def unknown_words(self, question: str) -> list[str]:
        return [w for w in wording.TOKENIZERS[self.tokenizer](question) if w not in self.word_ids]

    def encode(
        self, questions: np.ndarray, length: int, *, pad_front: bool
    ) -> Int[np.ndarray, "questions length"]:
        """Returns the ids of each question's first `length` words."""
        codes, distinct = columns.factorize(questions)
        tokenize, ids, counts = wording.TOKENIZERS[self.tokenizer], [], []
        for text in distinct:
            words = tokenize(text)[:length]
            ids += [self.word_ids.get(word, UNKNOWN) for word in words]
            counts.append(len(words))
        places = np.arange(length)[::-1] if pad_front else np.arange(length)
        encoded = np.full((len(distinct), length), PAD, np.int32)
        encoded[places < np.array(counts)[:, None]] = ids
        return encoded[codes]

    def type_of(self, question: str) -> str:
        """Returns the longest of training's types that opens a new question."""
        # The second is how the first release cut words, which broke other scripts apart.
        cuts = wording.plain_words(question), re.findall(r"\w+", question.lower())
        texts = [" ".join(words) + " " for words in cuts]
        opening = (n for n in self.question_types if any(t.startswith(n + " ") for t in texts))
        return max(opening, key=len, default=wording.NO_TYPE)

    def type_ids(self, split: Columns) -> Int[np.ndarray, " questions"]:
        """A type unseen in training gets the last id, whose prior is that of all questions."""
        ids = {name: i for i, name in enumerate(self.question_types)}
        return columns.mapped(
            lambda name: ids.get(name, len(ids)), split["question_type"], np.int32
        )

    def type_lengths(self, split: Columns) -> Int[np.ndarray, " questions"]:
        """Counts the words that open each question and make up its type."""
        pairs = zip(split["question"], split["question_type"], strict=True)
        opens = np.fromiter((t.lower().startswith((k, k.replace(" ", ""))) for t, k in pairs), bool)
        tokenize = wording.TOKENIZERS[self.tokenizer]
        return opens * columns.mapped(lambda t: len(tokenize(t)), split["question_type"], np.int32)

    def human_ids(self, split: Columns) -> Int[np.ndarray, "questions humans"]:
        """Returns the class of each human answer, or -1.

        Official answers are matched raw against a normalised list, as in the published code.
        """
        ids = {answer: i for i, answer in enumerate(self.answers)}
        return columns.mapped(
            lambda answer: -1 if answer is None else ids.get(self._spell(answer), -1),
            split["answers"],
            np.int32,
        )

    def targets(
        self, split: Columns
    ) -> tuple[Int[np.ndarray, "questions humans"], Float[np.ndarray, "questions humans"]]:
        """Returns sparse soft targets: classes, and scores that are 0 for a repeated class."""
        ids = np.sort(self.human_ids(split), axis=1)
        agreeing = np.zeros(ids.shape, np.int16)
        for human in ids.T:
            agreeing += ids == human[:, None]
        first = np.diff(ids, axis=1, prepend=-1) > 0
        humans = columns.present(split["answers"]).sum(axis=1, keepdims=True)
        scores = first * votes.soft_score(agreeing, humans)
        if self.scales_lists:
            full_marks = votes.full_marks(split["answers"], self._spell)
            scores = np.minimum(1, scores / full_marks[:, None])
        return np.maximum(ids, 0), scores.astype(np.float32)

    def priors(self, train: Columns) -> Float[np.ndarray, "types answers"]:
        """Returns each question type's mean target, and in a last row that of all questions."""
        (ids, scores), types = self.targets(train), self.type_ids(train)
        shape = (len(self.question_types), len(self.answers))
        cells = (types[:, None] * shape[1] + ids).ravel()
        totals = np.bincount(cells, scores.ravel(), shape[0] * shape[1]).reshape(shape)
        counts = np.bincount(types, minlength=shape[0])[:, None]
        overall = totals.sum(axis=0) / len(types)
        return np.vstack([totals / np.maximum(counts, 1), overall]).astype(np.float32)

    def answer_counts(self, train: Columns) -> Float[np.ndarray, "types answers"]:
        """Counts people's answers to each question type. A last row of zeros is for new types."""
        spell = wording.normalize_answer if self.official else str
        said = columns.mapped(lambda answer: answer and spell(answer), train["answers"])
        ids, types = self.human_ids({"answers": said}), self.type_ids(train)
        shape = (len(self.question_types) + 1, len(self.answers))
        cells = (types[:, None] * shape[1] + ids)[ids >= 0]
        return np.bincount(cells, minlength=shape[0] * shape[1]).reshape(shape).astype(np.float32)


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
    """Counts the training questions. `raw_answers` leaves official answers unnormalised."""
    answers = answer_list(
        train["answer"],
        least=min_answer_count,
        most=max_answers,
        normalize=official and not raw_answers,
    )
    words = dict.fromkeys([*word_list(train["question"].tolist(), tokenizer), *more_words])
    types = sorted(set(train["question_type"].tolist()))
    return Vocabulary(list(words), answers, types, tokenizer, official)
