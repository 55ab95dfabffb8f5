"""How a VQA backbone needs its questions and answers encoded."""

import dataclasses
from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np

from lbsd_jax.columns import Columns
from lbsd_jax.config import VqaSettings
from lbsd_jax.data.prepared import Dataset, TrainStatistics
from lbsd_jax.data.vocabulary import Vocabulary
from lbsd_jax.errors import UserError, some


@dataclasses.dataclass(frozen=True)
class Words:
    """Plain word ids. A backbone with frozen text encoders overrides the methods to add more."""

    pad_front: bool = False
    packed: bool = False  # Whether it can read a tree of prefixes.
    pretrained: bool = False  # Whether its embedding starts from the data's word vectors.
    sizes: ClassVar[tuple[str, ...]] = ("question_size", "joint_size")  # The widths that it uses.

    def learn(
        self, settings: VqaSettings, dataset: Dataset, vocabulary: Vocabulary
    ) -> tuple[dict[str, Any], Columns]:
        """Returns what the run keeps as `vocabulary["text"]`, and tables for `batch["tables"]`."""
        return {}, {}

    def question_columns(self, statistics: TrainStatistics, questions: np.ndarray) -> Columns:
        """Returns more arrays for the batch, with a row for each question."""
        return {}

    def answer_rows(self, statistics: TrainStatistics, answers: Sequence[str]) -> Columns:
        """Returns the rows that new answers add to the tables."""
        raise UserError(
            f"This run has no class for {some(answers)}, and its backbone cannot read an answer as "
            "text. Offer answers from its vocabulary.json, or train with --backbone=siglip."
        )

    def unread(self, vocabulary: Vocabulary, question: str) -> list[str]:
        """Returns the words of a new question that mean nothing to the model."""
        return vocabulary.unknown_words(question)

    def dropped(self, vocabulary: Vocabulary, question: str, max_words: int) -> list[str]:
        """Returns the words at a question's end that the model does not get."""
        return vocabulary.tokenize(question)[max_words:]
