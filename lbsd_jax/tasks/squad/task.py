"""Extractive QA with position bias: training answers lie in one sentence (Ko et al., 2020)."""

import dataclasses
import functools
import itertools
from collections.abc import Callable, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray

from lbsd_jax import columns
from lbsd_jax.columns import Columns
from lbsd_jax.config import Config
from lbsd_jax.data.batches import Examples, Shard
from lbsd_jax.data.prepared import Dataset
from lbsd_jax.errors import UserError
from lbsd_jax.losses.objectives import Span
from lbsd_jax.runs.folder import TrainStatistics
from lbsd_jax.tasks.base import Decoded, Grades
from lbsd_jax.tasks.squad import sentences
from lbsd_jax.tasks.squad.examples import Limits, Windows
from lbsd_jax.tasks.squad.questions import in_sentence
from lbsd_jax.tasks.text import metrics as text
from lbsd_jax.tasks.text.task import TextTask, read_encoder

_BEST = 20  # Starts and ends considered in each window, and spans kept for a question.


def sentence_priors(train: Columns) -> Float[np.ndarray, "2 sentences"]:
    """Returns the share of answers that start, and that end, in each sentence; then a zero."""
    answers = zip(train["context"], train["answer_starts"][:, 0], train["answer"], strict=True)
    found = np.array(list(itertools.starmap(sentences.answer_sentences, answers))).T
    return np.stack([np.bincount(own, minlength=found.max() + 2) / len(own) for own in found])


class Squad(TextTask):
    headline = "f1"
    metric = "SQuAD 1.1 exact match and F1"
    objective = Span()
    classes = _BEST  # The fewest positions that a batch has.
    asks = ("context", "question")

    @classmethod
    def splits(cls, config: Config, dataset: Dataset) -> dict[str, Columns]:
        train, k = dataset.splits["train"], config.answer_sentence
        kept = in_sentence(train["sentences"][:, 0], k) | (k == 0)
        if k > 5 or not kept.any():
            raise UserError(
                f"--answer_sentence={k} selects no training question. Use 1 to 5, or 0 for all."
            )
        subset = dataset.splits | {"train": columns.take(train, kept)}
        return super().splits(config, dataclasses.replace(dataset, splits=subset))

    @classmethod
    def learn(cls, config: Config, dataset: Dataset) -> TrainStatistics:
        priors = sentence_priors(dataset.splits["train"]).astype(np.float32)
        return TrainStatistics(read_encoder(config), {"priors": priors})

    def sizes(self) -> dict[str, Any]:
        return {"config": self.statistics.vocabulary["encoder"], "classes": None}

    def examples_of(self, split: Columns) -> Examples:
        length = self.config.max_length
        return Windows(
            split, self.subwords, Limits(length, self.config.doc_stride, min(64, length // 2))
        )

    def constants(self) -> dict[str, np.ndarray]:
        return {"priors": self.statistics.arrays["priors"]}

    def expand(
        self, shard: Shard, constants: Mapping[str, Array], key: PRNGKeyArray | None
    ) -> dict[str, Any]:
        # Later sentences, and tokens outside the context (-1), both land on the table's last zero.
        priors = jnp.asarray(constants["priors"])
        sentence = jnp.minimum(shard["sentence"], priors.shape[1] - 1)
        batch = shard | {"prior": priors[:, sentence].swapaxes(0, 1)}
        if key is None:
            return batch
        return batch | {"targets": jax.nn.one_hot(shard["positions"], shard["tokens"].shape[1])}

    def read_out(
        self, logits: Float[Array, "batch 2 tokens"], keep_logits: bool = False
    ) -> dict[str, Array]:
        return dict(zip(("values", "places"), jax.lax.top_k(logits, _BEST), strict=True))

    def decode(self, examples: Examples, outputs: Mapping[str, np.ndarray]) -> Decoded:
        assert isinstance(examples, Windows)
        best = [
            next(examples.spans(question, outputs)) for question in range(len(examples.passages))
        ]
        return Decoded(
            columns.texts(span[0] for span in best), np.array([span[2] for span in best])
        )

    def ranked(
        self, examples: Examples, outputs: Mapping[str, np.ndarray]
    ) -> list[tuple[str, float]]:
        assert isinstance(examples, Windows)
        return examples.n_best(0, outputs, _BEST)

    def grader(self, split: Columns) -> Callable[[np.ndarray], Grades] | None:
        return functools.partial(text.grade_spans, split["answers"]) if "answers" in split else None

    def summarize(self, split: Columns, grades: Grades) -> dict[str, float]:
        return text.summarize_spans(grades)

    def submission(self, split: Columns, answers: np.ndarray) -> Any:
        return dict(zip(split["question_id"], answers, strict=True))

    def parts(self, name: str, split: Columns) -> dict[str, np.ndarray]:
        """A dev question is in distribution if any of its answers lies where training's do."""
        if name != "dev" or "sentences" not in split:
            return {}
        k = self.config.answer_sentence or 1
        inside: Any = in_sentence(split["sentences"], k).any(axis=1)
        inside = split.get("listed_first", inside) if k == 1 else inside
        return {
            part: rows for part, rows in (("dev_id", inside), ("dev_ood", ~inside)) if rows.any()
        }

    def details(self, split: Columns) -> Columns:
        kept = super().details(split)
        del kept["context"]
        if "sentences" in split:
            kept["answer_sentence"] = split["sentences"][:, 0]
        return kept
