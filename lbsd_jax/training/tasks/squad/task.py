"""Extractive QA with position bias: training answers lie in one sentence (Ko et al., 2020)."""

from collections.abc import Mapping

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray

from lbsd_jax import columns
from lbsd_jax.benchmarks import squad
from lbsd_jax.benchmarks.squad import in_sentence
from lbsd_jax.columns import Columns
from lbsd_jax.config import TextSettings
from lbsd_jax.core.batch import Batch
from lbsd_jax.core.losses.objectives import Span
from lbsd_jax.data.prepared import Dataset, TrainStatistics
from lbsd_jax.errors import UserError
from lbsd_jax.scoring.text import SpanScorer
from lbsd_jax.training.tasks.base import Decoded, Examples, Shard
from lbsd_jax.training.tasks.squad.examples import Limits, Windows
from lbsd_jax.training.tasks.text.task import Encoder, TextTask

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
