"""SQuAD questions as windows over their contexts, and spans in those as answers."""

import functools
from collections.abc import Callable, Iterator, Mapping
from typing import NamedTuple

import numpy as np
import scipy.special
from jaxtyping import Bool, Float, Int

from lbsd_jax.columns import Columns
from lbsd_jax.data.batches import Shard
from lbsd_jax.data.subwords import Laid, Subwords
from lbsd_jax.tasks.squad import sentences
from lbsd_jax.tasks.text.examples import TextExamples, stacked

NO_ANSWER = "empty"


class Limits(NamedTuple):
    length: int = 384
    stride: int = 128  # The step between windows, not their overlap.
    question: int = 64
    answer: int = 30


class Passage:
    """A context in pieces, each with its word and its characters."""

    def __init__(self, text: str, words: sentences.Words, subwords: Subwords) -> None:
        pieces = [
            (piece.id, word, start + piece.start, start + piece.end)
            for word, (start, end) in enumerate(words.spans)
            for piece in subwords.pieces(text[start:end])
        ]
        self.text, self.words, self._subwords = text, words, subwords
        self.ids, self.word, self._starts, self._ends = np.array(pieces, np.int32).reshape(-1, 4).T
        self.sentence = np.array(words.sentences, np.int32)[self.word]

    def locate(self, start: int, answer: str) -> tuple[int, int]:
        """Returns an answer's first and last piece: its words', tightened if that fits exactly."""
        first = int(np.searchsorted(self.word, self.words.at(start)))
        last = int(np.searchsorted(self.word, self.words.at(start + len(answer) - 1), "right")) - 1
        wanted = self._subwords.ids(answer)
        for begin in range(first, last + 2 - len(wanted)):
            if wanted and self.ids[begin : begin + len(wanted)].tolist() == wanted:
                return begin, begin + len(wanted) - 1
        return first, last

    def answer(self, first: int, last: int) -> str:
        start, end = self._starts[first], self._ends[last]
        if self._subwords.unknown in self.ids[first : last + 1]:
            start, end = self.words.spans[self.word[first]][0], self.words.spans[self.word[last]][1]
        return " ".join(self.text[start:end].split())


class Window(NamedTuple):
    question: int
    offset: int  # In the passage's pieces.
    length: int


def _cut(pieces: int, capacity: int, stride: int) -> Iterator[tuple[int, int]]:
    offset = 0
    while offset + capacity < pieces:
        yield offset, capacity
        offset += min(capacity, stride)
    yield offset, pieces - offset


class Windows(TextExamples):
    def __init__(
        self,
        split: Columns,
        subwords: Subwords,
        limits: Limits,
        words_of: Callable[[str], sentences.Words] = sentences.words_of,
    ) -> None:
        passage_of = functools.cache(lambda text: Passage(text, words_of(text), subwords))
        self._split, self._subwords, self._limits = split, subwords, limits
        self.passages = [passage_of(text) for text in split["context"]]
        self._asked = [subwords.ids(text)[: limits.question] for text in split["question"]]
        self.windows = [
            Window(row, *part)
            for row, (passage, asked) in enumerate(zip(self.passages, self._asked, strict=True))
            for part in _cut(len(passage.ids), limits.length - len(asked) - 3, limits.stride)
        ]
        self.lengths = np.array([w.length + len(self._asked[w.question]) + 3 for w in self.windows])
        self.max_length = limits.length
        self._firsts = np.searchsorted(
            [w.question for w in self.windows], range(len(self._asked) + 1)
        )

    def laid_out(self, window: Window) -> tuple[Laid, int]:
        """Returns a window's tokens, and where its context begins among them."""
        context = self.passages[window.question].ids[window.offset :][: window.length].tolist()
        texts, first = [context, self._asked[window.question]], self._subwords.question_first
        laid = self._subwords.lay_out(*(texts[::-1] if first else texts))
        return laid, laid.starts[first]

    def _positions(self, window: Window, laid: Laid, begin: int) -> list[int]:
        """A window without the whole answer points at the classification token."""
        row, split = window.question, self._split
        located = self.passages[row].locate(split["answer_starts"][row, 0], split["answer"][row])
        first, last = (piece - window.offset for piece in located)
        if 0 <= first <= last < window.length:
            return [begin + first, begin + last]
        return [laid.summary] * 2

    def encode(self, rows: Int[np.ndarray, " rows"], length: int) -> Shard:
        windows = [self.windows[row] for row in rows]
        laid, begins = zip(*map(self.laid_out, windows), strict=True)
        # By place in the context, not in the window, so that later windows get the right prior.
        numbers = [
            [-1] * begin + self.passages[w.question].sentence[w.offset :][: w.length].tolist()
            for w, begin in zip(windows, begins, strict=True)
        ]
        shard = {
            "tokens": stacked([one.tokens for one in laid], length),
            "segments": stacked([one.segments for one in laid], length),
            "sentence": stacked(numbers, length, fill=-1),
        }
        if "answer" in self._split:
            shard["positions"] = stacked(list(map(self._positions, windows, laid, begins)), 2)
        return shard

    def rows_of(self, question: int) -> range:
        return range(self._firsts[question], self._firsts[question + 1])

    def best_placed(self, row: int) -> Bool[np.ndarray, " pieces"]:
        """Marks a window's pieces that have more context here than in any other window."""
        own, rows = self.windows[row], self.rows_of(self.windows[row].question)
        _, offsets, lengths = np.array(self.windows[rows.start : rows.stop]).T[..., None]
        left = np.arange(own.offset, own.offset + own.length) - offsets
        context = np.minimum(left, lengths - 1 - left)
        merit = np.where(context >= 0, context + 0.01 * lengths, -1)
        return merit.argmax(axis=0) == row - rows.start

    def spans(
        self, question: int, outputs: Mapping[str, Float[np.ndarray, "windows 2 best"]]
    ) -> Iterator[tuple[str, float, int]]:
        """Yields a question's valid spans, best first: text, score and window."""
        found = []
        for row in self.rows_of(question):
            window = self.windows[row]
            begin = len(self._asked[question]) + 2 if self._subwords.question_first else 0
            (starts, ends), logits = outputs["places"][row] - begin, outputs["values"][row]
            may_start = np.isin(starts, np.flatnonzero(self.best_placed(row)), kind="table")
            sizes = ends - starts[:, None]
            short = (sizes >= 0) & (sizes < self._limits.answer)
            i, j = np.nonzero(may_start[:, None] & (ends < window.length) & short)
            scores = logits[0, i].astype(float) + logits[1, j]
            firsts, lasts = starts[i] + window.offset, ends[j] + window.offset
            found.append(np.stack([scores, firsts, lasts, np.full(len(i), row)]))
        table = np.hstack(found)
        for column in np.argsort(-table[0], kind="stable"):
            score, first, last, row = table[:, column]
            yield self.passages[question].answer(int(first), int(last)), score, int(row)
        if not table.size:
            yield NO_ANSWER, 0.0, self.rows_of(question).start

    def n_best(
        self, question: int, outputs: Mapping[str, np.ndarray], count: int
    ) -> list[tuple[str, float]]:
        """Returns the best distinct answers, with a softmax over their scores."""
        scores: dict[str, float] = {}
        for answer, score, _ in self.spans(question, outputs):
            if len(scores) < count:
                scores.setdefault(answer, score)
        return list(zip(scores, scipy.special.softmax([*scores.values()]).tolist(), strict=True))
