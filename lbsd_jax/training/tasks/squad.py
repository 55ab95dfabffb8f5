"""Extractive QA with position bias: training answers lie in one sentence (Ko et al., 2020).

A question becomes windows over its context, and an answer is a span in one of those.
"""

import functools
from collections.abc import Iterator, Mapping
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import scipy.special
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from lbsd_jax import columns
from lbsd_jax.benchmarks import squad
from lbsd_jax.columns import Columns
from lbsd_jax.config import TextSettings
from lbsd_jax.core.batch import Batch
from lbsd_jax.core.losses.objectives import Span
from lbsd_jax.data.prepared import Dataset, TrainStatistics
from lbsd_jax.data.subwords import EncoderInput, Subwords
from lbsd_jax.errors import UserError
from lbsd_jax.scoring.text import SpanScorer, in_sentence
from lbsd_jax.training.tasks.base import Decoded, Examples, Shard
from lbsd_jax.training.tasks.text import (
    SPECIAL_TOKENS,
    Encoder,
    TextExamples,
    TextTask,
    stacked,
    token_arrays,
)

NO_ANSWER = "empty"

Outputs = Mapping[str, Float[np.ndarray, "windows 2 best"]]  # Of the likeliest starts and ends.


class Limits(NamedTuple):
    length: int = 384
    stride: int = 128  # The step between windows, not their overlap.
    question: int = 64
    answer: int = 30


class Passage:
    """A context cut into subword pieces, with each piece's word, sentence and characters."""

    def __init__(self, text: str, subwords: Subwords) -> None:
        words, pieces = squad.words_of(text), []
        for word, (start, end) in enumerate(words.spans):
            for piece in subwords.pieces(text[start:end]):
                pieces.append((piece.id, word, start + piece.start, start + piece.end))
        self.text, self.words, self._subwords = text, words, subwords
        self.ids, self.word, self._starts, self._ends = np.array(pieces, np.int32).reshape(-1, 4).T
        self.sentence = np.array(words.sentences, np.int32)[self.word]

    def locate(self, start: int, answer: str) -> tuple[int, int]:
        """Returns an answer's first and last piece, or else those of the words that hold it."""
        first = int(np.searchsorted(self.word, self.words.at(start)))
        end = int(np.searchsorted(self.word, self.words.at(start + len(answer) - 1), "right"))
        answer_ids = self._subwords.ids(answer)
        for begin in range(first, end - len(answer_ids) + 1):
            if answer_ids and self.ids[begin : begin + len(answer_ids)].tolist() == answer_ids:
                return begin, begin + len(answer_ids) - 1
        return first, end - 1

    def answer(self, first: int, last: int) -> str:
        """Returns a span's text, widened to whole words if it has an unknown piece."""
        start, end = self._starts[first], self._ends[last]
        if self._subwords.unknown in self.ids[first : last + 1]:
            start, end = self.words.spans[self.word[first]][0], self.words.spans[self.word[last]][1]
        return " ".join(self.text[start:end].split())


class Window(NamedTuple):
    question: int
    offset: int  # In the passage's pieces.
    length: int


class Windows(TextExamples):
    """A split with an example for each window. A long passage gives its question several."""

    def __init__(self, split: Columns, subwords: Subwords, limits: Limits) -> None:
        passage_of = functools.cache(lambda text: Passage(text, subwords))
        self._split, self._subwords, self._limits = split, subwords, limits
        self.passages = [passage_of(text) for text in split["context"]]
        self._questions = [subwords.ids(text)[: limits.question] for text in split["question"]]
        self.windows: list[Window] = []
        self._first_rows = [0]  # Of each question's windows.
        for question, passage in enumerate(self.passages):
            capacity = limits.length - len(self._questions[question]) - SPECIAL_TOKENS
            offset = 0
            while offset + capacity < len(passage.ids):
                self.windows.append(Window(question, offset, capacity))
                offset += min(capacity, limits.stride)
            self.windows.append(Window(question, offset, len(passage.ids) - offset))
            self._first_rows.append(len(self.windows))
        pieces = [window.length + len(self._questions[window.question]) for window in self.windows]
        self.lengths, self.max_length = np.array(pieces) + SPECIAL_TOKENS, limits.length

    def _context_start(self, question: int) -> int:
        """Returns the token at which the context begins in a question's windows."""
        return len(self._questions[question]) + 2 if self._subwords.question_first else 0

    def _answer_positions(self, window: Window, text: EncoderInput) -> list[int]:
        """Returns the answer's first and last token, or the classification token if it is cut."""
        row, split = window.question, self._split
        located = self.passages[row].locate(split["answer_starts"][row, 0], split["answer"][row])
        first, last = (piece - window.offset for piece in located)
        if 0 <= first <= last < window.length:
            return [self._context_start(row) + first, self._context_start(row) + last]
        return [text.summary, text.summary]

    def encode(self, rows: Int[np.ndarray, " rows"], length: int) -> Shard:
        windows = [self.windows[row] for row in rows]
        inputs, sentence_numbers = [], []
        for question, offset, count in windows:
            passage, pieces = self.passages[question], slice(offset, offset + count)
            if self._subwords.question_first:
                texts = self._questions[question], passage.ids[pieces].tolist()
            else:
                texts = passage.ids[pieces].tolist(), self._questions[question]
            inputs.append(self._subwords.lay_out(*texts))
            # Sentences count from the passage's start, so that later windows get the right prior.
            before_context = [-1] * self._context_start(question)
            sentence_numbers.append(before_context + passage.sentence[pieces].tolist())
        shard = token_arrays(inputs, length) | {"sentence": stacked(sentence_numbers, length, -1)}
        if "answer" in self._split:
            shard["positions"] = stacked(list(map(self._answer_positions, windows, inputs)), 2)
        return shard

    def rows_of(self, question: int) -> range:
        return range(self._first_rows[question], self._first_rows[question + 1])

    def best_placed(self, row: int) -> Bool[np.ndarray, " pieces"]:
        """Marks a window's pieces that have more context here than in any other window."""
        window, rows = self.windows[row], self.rows_of(self.windows[row].question)
        _, offsets, lengths = np.array(self.windows[rows.start : rows.stop]).T[..., None]
        left = np.arange(window.offset, window.offset + window.length) - offsets
        context = np.minimum(left, lengths - 1 - left)  # By window and piece; negative if outside.
        merit = np.where(context >= 0, context + 0.01 * lengths, -1)
        return merit.argmax(axis=0) == row - rows.start

    def spans(self, question: int, outputs: Outputs) -> Iterator[tuple[str, float, int]]:
        """Yields a question's valid spans, best first: text, score and window."""
        candidates = []
        for row in self.rows_of(question):
            window, logits = self.windows[row], outputs["values"][row]
            starts, ends = outputs["places"][row] - self._context_start(question)
            may_start = np.isin(starts, np.flatnonzero(self.best_placed(row)), kind="table")
            sizes = ends - starts[:, None]
            short = (sizes >= 0) & (sizes < self._limits.answer)
            i, j = np.nonzero(may_start[:, None] & (ends < window.length) & short)
            scores = logits[0, i].astype(float) + logits[1, j]
            firsts, lasts = starts[i] + window.offset, ends[j] + window.offset
            candidates.append(np.stack([scores, firsts, lasts, np.full(len(i), row)]))
        table = np.hstack(candidates)
        for column in np.argsort(-table[0], kind="stable"):
            score, first, last, row = table[:, column]
            yield self.passages[question].answer(int(first), int(last)), score, int(row)
        if not table.size:
            yield NO_ANSWER, 0.0, self.rows_of(question).start

    def n_best(self, question: int, outputs: Outputs, count: int) -> list[tuple[str, float]]:
        """Returns the best distinct answers, with a softmax over their scores."""
        scores: dict[str, float] = {}
        for answer, score, _ in self.spans(question, outputs):
            if len(scores) < count:
                scores.setdefault(answer, score)
        return list(zip(scores, scipy.special.softmax([*scores.values()]).tolist(), strict=True))


_BEST = 20  # Starts and ends considered in each window, and spans kept for a question.


def sentence_priors(train: Columns) -> Float[np.ndarray, "2 sentences"]:
    """Returns the share of answers that start, and that end, in each sentence; then a zero."""
    answers = zip(train["context"], train["answer_starts"][:, 0], train["answer"], strict=True)
    starts_and_ends = np.array([squad.answer_sentences(*answer) for answer in answers]).T
    size = starts_and_ends.max() + 2
    return np.stack([np.bincount(row, minlength=size) / len(row) for row in starts_and_ends])


class Squad(TextTask):
    objective = Span()
    pooled = False
    classes = _BEST  # The fewest positions that a batch has.

    def __init__(self, settings: TextSettings, statistics: TrainStatistics, text: Encoder) -> None:
        super().__init__(settings, statistics, text)
        self.scorer = SpanScorer(settings.answer_sentence)

    @classmethod
    def training_questions(cls, settings: TextSettings, train: Columns) -> Columns:
        sentence = settings.answer_sentence
        kept = in_sentence(train["sentences"][:, 0], sentence) | (sentence == 0)
        if sentence > 5 or not kept.any():
            raise UserError(
                f"--answer_sentence={sentence} selects no training question. Use 1 to 5, or 0 for "
                "all."
            )
        return columns.take(train, kept)

    @classmethod
    def learn(cls, settings: TextSettings, dataset: Dataset, text: Encoder) -> TrainStatistics:
        priors = sentence_priors(dataset.splits["train"]).astype(np.float32)
        return TrainStatistics(text.read(settings), {"priors": priors})

    def examples_of(self, split: Columns) -> Examples:
        length, stride = self.settings.max_length, self.settings.doc_stride
        return Windows(split, self.subwords, Limits(length, stride, min(64, length // 2)))

    def expand(self, shard: Shard, constants: Shard, key: PRNGKeyArray | None) -> Batch:
        # Later sentences, and tokens outside the context (-1), both land on the table's last zero.
        priors = jnp.asarray(constants["priors"])
        sentence = jnp.minimum(shard["sentence"], priors.shape[1] - 1)
        batch = shard | {"prior": priors[:, sentence].swapaxes(0, 1)}
        if key is not None:
            batch["targets"] = jax.nn.one_hot(shard["positions"], shard["tokens"].shape[1])
        return batch

    def read_out(self, logits: Float[Array, "batch 2 tokens"]) -> dict[str, Array]:
        values, places = jax.lax.top_k(logits, self.classes)
        return {"values": values, "places": places}

    def decode(self, examples: Examples, outputs: Mapping[str, np.ndarray]) -> Decoded:
        assert isinstance(examples, Windows)
        best = (next(examples.spans(row, outputs)) for row in range(len(examples.passages)))
        answers, _, windows = zip(*best, strict=True)
        return Decoded(columns.texts(answers), np.array(windows))

    def ranked(
        self, examples: Examples, outputs: Mapping[str, np.ndarray]
    ) -> list[tuple[str, float]]:
        assert isinstance(examples, Windows)
        return examples.n_best(0, outputs, _BEST)
