"""NLI, against a frozen model that sees only a shortcut: lexical overlap, or the hypothesis."""

import functools
import math
import re
from collections.abc import Callable, Mapping
from typing import Any

import jax
import numpy as np
import scipy  # It loads its parts when they are first used.
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from lbsd_jax import columns
from lbsd_jax.benchmarks.nli import LABELS, TOKEN, TWO_WAY
from lbsd_jax.columns import Columns
from lbsd_jax.config import TextSettings
from lbsd_jax.core.batch import Batch
from lbsd_jax.core.losses.objectives import Softmax
from lbsd_jax.data import subwords
from lbsd_jax.data.prepared import Dataset, TrainStatistics
from lbsd_jax.data.subwords import Subwords
from lbsd_jax.errors import UserError
from lbsd_jax.io import hub
from lbsd_jax.scoring.text import LabelScorer, is_entailed
from lbsd_jax.training.tasks.base import Decoded, Examples, Shard
from lbsd_jax.training.tasks.text import (
    SPECIAL_TOKENS,
    Encoder,
    TextExamples,
    TextTask,
    token_arrays,
)

Vectors = Callable[[str], np.ndarray | None]  # A word's vector, if it has one.
Probabilities = Float[np.ndarray, "pairs classes"]
Mask = Bool[np.ndarray, " pairs"]
_ENTAILMENT, _FOLDS = 1, 3


def overlap_features(premise: list[str], hypothesis: list[str], unit: Vectors) -> list[float]:
    """Returns the seven features of Clark et al. (2019). One that is undefined is 0."""
    premise_vectors = [vector for vector in map(unit, premise) if vector is not None]
    hypothesis_vectors = [vector for vector in map(unit, hypothesis) if vector is not None]
    similarities = []  # Of each hypothesis word to its closest premise word, from the lowest up.
    if premise_vectors and hypothesis_vectors:
        cosines = np.array(hypothesis_vectors) @ np.array(premise_vectors).T
        similarities = np.sort(cosines.max(axis=1)).tolist()
    premise = [word.lower() for word in premise]
    hypothesis = [word.lower() for word in hypothesis]
    length, extra_words = len(hypothesis), len(premise) - len(hypothesis)
    is_subsequence = any(premise[i : i + length] == hypothesis for i in range(extra_words + 1))
    shared = sum(word in premise for word in hypothesis)
    lowest, second_lowest = [*similarities, 0, 0][:2]
    return [
        is_subsequence,
        shared == length,
        shared / max(length, 1),
        math.log(max(extra_words, 1)),
        sum(similarities) / max(length, 1),
        lowest,
        second_lowest,
    ]


def _regression(
    features: Any, labels: np.ndarray, classes: int, weights: np.ndarray, penalty: float
) -> Callable[[Any], Probabilities]:
    """Fits a softmax regression with an L2 penalty, and returns its predictor."""
    targets = np.eye(classes)[labels]

    def loss_and_gradient(params: np.ndarray) -> tuple[float, np.ndarray]:
        bias, kernel = params[:classes], params[classes:].reshape(-1, classes)
        log_p = scipy.special.log_softmax(features @ kernel + bias, axis=1)
        errors = weights[:, None] * (np.exp(log_p) - targets)
        loss = penalty * np.sum(kernel**2) / 2 - weights @ np.sum(targets * log_p, axis=1)
        return loss, np.append(errors.sum(axis=0), features.T @ errors + penalty * kernel)

    start = np.zeros((features.shape[1] + 1) * classes)
    fit = scipy.optimize.minimize(
        loss_and_gradient, start, jac=True, method="L-BFGS-B", options={"maxiter": 100}
    )
    bias, kernel = fit.x[:classes], fit.x[classes:].reshape(-1, classes)
    return lambda rows: scipy.special.softmax(rows @ kernel + bias, axis=1)


def overlap(pairs: Columns, train: Mask, labels: np.ndarray, vectors: Vectors) -> Probabilities:
    """Predicts entailment from word overlap. The other two labels share the remainder equally."""

    @functools.cache
    def unit(word: str) -> np.ndarray | None:
        vector = vectors(word)
        return None if vector is None or not vector.any() else vector / np.linalg.norm(vector)

    tokens = re.compile(TOKEN).findall
    texts = zip(map(tokens, pairs["premise"]), map(tokens, pairs["hypothesis"]), strict=True)
    features = np.array([overlap_features(*pair, unit) for pair in texts], float)
    entailed = (labels == _ENTAILMENT).astype(int)
    balancing = len(entailed) / (2 * np.bincount(entailed)[entailed])
    # Two free columns halve the penalty, so 2 / C equals a binary regression's C = 100.
    predict = _regression(features[train], entailed, 2, balancing, penalty=2 / 100)
    remainder, entailment = predict(features).T
    return np.stack([remainder / 2, entailment, remainder / 2], axis=1)


def _ngram_features(texts: np.ndarray, train: Mask) -> "scipy.sparse.csr_array":
    """Marks which words and word pairs each text has, among those in three training texts."""
    from sklearn.feature_extraction.text import CountVectorizer  # It is slow to import.

    counter = CountVectorizer(token_pattern=TOKEN, ngram_range=(1, 2), binary=True, dtype=float)
    marks = scipy.sparse.csr_array(counter.fit_transform(texts))
    return marks[:, marks[train].sum(axis=0) >= 3]


def hypothesis_only(pairs: Columns, train: Mask, labels: np.ndarray) -> Probabilities:
    """Predicts the label from the hypothesis: for a training pair, by a fold that left it out."""
    features = _ngram_features(pairs["hypothesis"], train)
    folds = np.random.default_rng(0).permutation(len(labels)) % _FOLDS
    by_fold = []
    for fold in range(_FOLDS):
        rows = folds != fold
        weights = np.ones(rows.sum())
        predict = _regression(features[train][rows], labels[rows], 3, weights, penalty=10)
        by_fold.append(predict(features))
    probabilities = np.mean(by_fold, axis=0)
    probabilities[train] = np.stack(by_fold)[folds, np.flatnonzero(train)]
    return probabilities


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
) -> Vectors:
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
            predicted = overlap(pairs, train, labels, vectors)
        else:
            predicted = hypothesis_only(pairs, train, labels)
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
