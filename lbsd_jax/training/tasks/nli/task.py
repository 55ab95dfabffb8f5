"""Natural language inference, against a frozen model of one annotation bias."""

from collections.abc import Mapping
from typing import Any

import jax
import numpy as np
import scipy.special
from jaxtyping import Array, Float, Int, PRNGKeyArray

from lbsd_jax import columns
from lbsd_jax.benchmarks.nli import LABELS, TWO_WAY
from lbsd_jax.columns import Columns
from lbsd_jax.config import TextSettings
from lbsd_jax.core.batch import Batch
from lbsd_jax.core.losses.objectives import Softmax
from lbsd_jax.data.prepared import Dataset, TrainStatistics
from lbsd_jax.data.text import bias_models, subwords
from lbsd_jax.data.text.subwords import Subwords
from lbsd_jax.errors import UserError
from lbsd_jax.io import hub
from lbsd_jax.scoring.text import LabelScorer, is_entailed
from lbsd_jax.training.tasks.base import Decoded, Examples, Shard
from lbsd_jax.training.tasks.text.examples import SPECIAL_TOKENS, TextExamples, token_arrays
from lbsd_jax.training.tasks.text.task import Encoder, TextTask


def trimmed(
    premise: list[int], hypothesis: list[int], capacity: int
) -> tuple[list[int], list[int]]:
    """Cuts the end off the longer text, and off the hypothesis on a tie, until both fit."""
    kept = min(len(hypothesis), max(capacity // 2, capacity - len(premise)))
    return premise[: capacity - kept], hypothesis[:kept]


class Pairs(TextExamples):
    """A split's pairs, each with the bias model's three probabilities as its prior."""

    def __init__(
        self,
        split: Columns,
        priors: Float[np.ndarray, "pairs 3"],
        subwords: Subwords,
        max_length: int,
    ) -> None:
        premises = map(subwords.ids, split["premise"])
        pairs = zip(premises, map(subwords.ids, split["hypothesis"]), strict=True)
        self._pairs = [trimmed(*pair, max_length - SPECIAL_TOKENS) for pair in pairs]
        self._subwords, self._arrays = subwords, {"prior": priors}
        self.two_way = "heuristic" in split
        if "answer" in split and not self.two_way:
            self._arrays["label"] = columns.mapped(LABELS.index, split["answer"], np.int32)
        self.lengths = np.array([sum(map(len, pair)) for pair in self._pairs]) + SPECIAL_TOKENS
        self.max_length = max_length

    def encode(self, rows: Int[np.ndarray, " rows"], length: int) -> Shard:
        inputs = [self._subwords.lay_out(*self._pairs[row]) for row in rows]
        return columns.take(self._arrays, rows) | token_arrays(inputs, length)


_COLLAPSE = {
    "argmax": "the likeliest of three labels",
    "sum": "entailment against the other two added",
}


def _word_vectors(
    model: str, dataset: Dataset, encoder: Mapping[str, Any], embedding: str
) -> bias_models.Vectors:
    """Returns a lookup of the user's word vectors, if the data has them, or else the encoder's."""
    if dataset.word_vectors:
        known = dict(zip(dataset.word_vectors["word"], dataset.word_vectors["vector"], strict=True))
        return lambda word: known.get(word, known.get(word.lower()))
    tables = hub.model_weights(model, only=embedding)
    pieces = subwords.subwords_of(encoder["subwords"])
    table = next(iter(tables.values()), None)
    if table is None or len(table) < pieces.size:
        raise UserError(f"The weights of {model} do not fit its tokeniser. Download it again.")
    return lambda word: table[pieces.ids(word)].sum(axis=0)


class Nli(TextTask):
    objective = Softmax(smoothed=False)
    pooled = True
    classes = len(LABELS)
    labels = columns.texts(LABELS)

    def __init__(self, settings: TextSettings, statistics: TrainStatistics, text: Encoder) -> None:
        super().__init__(settings, statistics, text)
        rule = f"HANS by {settings.collapse}: {_COLLAPSE[settings.collapse]}"
        self.scorer = LabelScorer(f"accuracy ({rule})")

    @classmethod
    def learn(cls, settings: TextSettings, dataset: Dataset, text: Encoder) -> TrainStatistics:
        """Fits the bias model on `train`, and keeps its prediction for every pair."""
        splits, encoder = dataset.splits, text.read(settings)
        pairs = {
            key: np.concatenate([split[key] for split in splits.values()])
            for key in ("premise", "hypothesis", "row")
        }
        train = np.isin(pairs["row"], splits["train"]["row"])
        labels = columns.mapped(LABELS.index, splits["train"]["answer"], int)
        if settings.bias_model == "overlap":
            vectors = _word_vectors(settings.encoder, dataset, encoder, text.embedding)
            predicted = bias_models.overlap(pairs, train, labels, vectors)
        else:
            predicted = bias_models.hypothesis_only(pairs, train, labels)
        priors = predicted[np.argsort(pairs["row"])].astype(np.float32)
        return TrainStatistics(encoder, {"priors": priors})

    def constants(self) -> dict[str, np.ndarray]:
        return {}  # Each pair's prior travels with it.

    def _priors(self, split: Columns) -> Float[np.ndarray, "pairs 3"]:
        if "row" in split:
            return self.statistics.arrays["priors"][split["row"]]
        return np.full((columns.length(split), 3), 1 / 3, np.float32)  # Only fusion would read it.

    def examples_of(self, split: Columns) -> Examples:
        return Pairs(split, self._priors(split), self.subwords, self.settings.max_length)

    def expand(self, shard: Shard, constants: Shard, key: PRNGKeyArray | None) -> Batch:
        targets = {} if key is None else {"targets": jax.nn.one_hot(shard["label"], self.classes)}
        return shard | targets

    def read_out(self, logits: Float[Array, "batch 3"]) -> dict[str, Array]:
        return {"logits": logits}

    def _answers(self, probabilities: Float[np.ndarray, "pairs 3"], two_way: bool) -> np.ndarray:
        if two_way:
            entailed = is_entailed(probabilities, self.settings.collapse)
            return columns.texts(TWO_WAY)[entailed.astype(int)]
        return self.labels[probabilities.argmax(axis=1)]

    def decode(self, examples: Examples, outputs: Mapping[str, np.ndarray]) -> Decoded:
        assert isinstance(examples, Pairs)
        probabilities = scipy.special.softmax(outputs["logits"], axis=1)
        return Decoded(self._answers(probabilities, examples.two_way), np.arange(len(examples)))

    def controls(self, dataset: Dataset) -> dict[str, Columns]:
        def answer(split: Columns) -> Columns:
            return {"bias_model": self._answers(self._priors(split), two_way="heuristic" in split)}

        return {name: answer(split) for name, split in dataset.splits.items() if name != "train"}
