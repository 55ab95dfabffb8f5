"""The SigLIP backbone's inputs: questions and answers as the vectors of frozen text encoders."""

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from lbsd_jax import columns
from lbsd_jax.columns import Columns
from lbsd_jax.config import VqaSettings
from lbsd_jax.data import store
from lbsd_jax.data.prepared import Dataset, TrainStatistics
from lbsd_jax.errors import UserError
from lbsd_jax.features.extractors.base import EXTRACTORS, make_extractor
from lbsd_jax.features.extractors.siglip import Siglip
from lbsd_jax.features.texts import Captions, Sentences, TextVectors
from lbsd_jax.io import hub, paths
from lbsd_jax.tasks.vqa.vocabulary import Vocabulary
from lbsd_jax.tasks.vqa.wording import plain_words
from lbsd_jax.tasks.vqa.words import Words

_PICTURES = 1000  # Of training's, for the means that centre the match.


def _unit(x: np.ndarray) -> np.ndarray:
    x = x.astype(np.float32)
    return x / np.maximum(np.linalg.norm(x, axis=-1, keepdims=True), 1e-12)


@functools.lru_cache(maxsize=2)  # So that a loaded run reads an encoder's weights once.
def _encoder(kind: type[TextVectors], model: str, stamp: str) -> tuple[TextVectors, int]:
    """Returns an encoder and its norms' checksum. `stamp` tells when to read them again."""
    encoder = kind(model)
    return encoder, encoder.norms_checksum()


def _recorded(
    kind: type[TextVectors], model: str, norms: int, fingerprint: str | None = None
) -> TextVectors:
    """Returns the encoder that a run recorded. Earlier releases recorded no fingerprint."""
    encoder, norms_now = _encoder(kind, model, hub.stamp(model))
    if norms_now != norms or fingerprint not in (None, encoder.fingerprint):
        raise UserError(
            f"{model} no longer has the weights, sizes and tokeniser of this run. Put the original "
            "back, or train anew in another --workdir."
        )
    return encoder


def _check_image_tower(features: store.FeatureStore) -> None:
    """Answers are matched to the stored features, so both must come from one model."""
    made_by = features.extractor
    if paths.local(made_by["model"]).is_dir():  # A model on the hub is pinned to its revision.
        now = make_extractor(made_by["model"], made_by["pixels"], made_by["grid"])
        if now.description["weights"] != made_by["weights"]:
            raise UserError(
                f"{made_by['model']} no longer has the weights that filled {features.folder}. Put "
                "the original back, or extract the features again into another store."
            )


def _answer_vectors(
    captions: TextVectors, sentences: TextVectors, answers: Sequence[str]
) -> list[np.ndarray]:
    mean_states = np.split(sentences(answers), 1 + Sentences.OPENING, axis=1)[0]
    return [_unit(captions([f"a photo of {answer}." for answer in answers])), _unit(mean_states)]


def _region_statistics(dataset: Dataset, answers: np.ndarray) -> Columns:
    ids = columns.texts(sorted(set(dataset.splits["train"]["image_id"].tolist())))
    rows = dataset.features.require(ids[:: -(-len(ids) // _PICTURES)])
    seen = _unit(dataset.features.gather(rows, int(dataset.features.counts[rows].max())))
    kinds = seen[:, 0], seen[:, 1:].reshape(-1, seen.shape[-1])
    # The mean square of every product of a centred region and an answer, without forming them.
    squares = [
        np.sum(np.cov(own.T, bias=True) * (answers.T @ answers)) / len(answers) for own in kinds
    ]
    spread = np.sqrt(np.maximum(squares, 1e-8)).astype(np.float32)
    return {"region_mean": np.stack([own.mean(axis=0) for own in kinds]), "region_spread": spread}


@dataclasses.dataclass(frozen=True)
class AsText(Words):
    sizes = ("joint_size",)

    def learn(
        self, settings: VqaSettings, dataset: Dataset, vocabulary: Vocabulary
    ) -> tuple[dict[str, Any], Columns]:
        extractor = dataset.features.extractor
        if EXTRACTORS.classes.get(extractor["kind"]) is not Siglip:
            raise UserError(
                f"--backbone=siglip matches answers to SigLIP's features, and "
                f"{dataset.features.folder} has {extractor['kind']} ones. Prepare the data from "
                "its photographs with --model=google/siglip2-base-patch16-224."
            )
        _check_image_tower(dataset.features)
        encoders = {
            "captions": Captions(extractor["model"]),
            "sentences": Sentences(settings.encoder),
        }
        parts = _answer_vectors(encoders["captions"], encoders["sentences"], vocabulary.answers)
        mean = np.hstack([part.mean(axis=0) for part in parts])
        scale = np.hstack([np.full(p.shape[1], np.sqrt(p.var(axis=0).sum()) + 1e-6) for p in parts])
        answers = ((np.hstack(parts) - mean) / scale).astype(np.float32)
        tables = {"answers": answers, "answer_mean": mean, "answer_scale": scale}
        kept = {
            role: [encoder.model, encoder.norms_checksum(), encoder.fingerprint]
            for role, encoder in encoders.items()
        }
        seen = _region_statistics(dataset, answers[:, : parts[0].shape[1]])
        return kept | {"words": settings.max_words}, tables | seen

    def question_columns(self, statistics: TrainStatistics, questions: np.ndarray) -> Columns:
        kept = statistics.vocabulary["text"]
        classes = {answer: i for i, answer in enumerate(statistics.vocabulary["answers"])}
        codes, distinct = columns.factorize(questions)
        mentions = np.full((len(distinct), kept["words"]), -1, np.int32)
        for row, question in zip(mentions, distinct, strict=True):
            words = plain_words(question)[: len(row)]
            row[: len(words)] = [
                classes.get(w, classes.get(w.removesuffix("s"), -1)) for w in words
            ]
        encoder = _recorded(Sentences, *kept["sentences"])
        vectors = encoder(distinct, cache=len(distinct) > 1)
        return {"question_vectors": vectors[codes], "mentions": mentions[codes]}

    def answer_rows(self, statistics: TrainStatistics, answers: Sequence[str]) -> Columns:
        kept, tables = statistics.vocabulary["text"], statistics.arrays
        encoders = _recorded(Captions, *kept["captions"]), _recorded(Sentences, *kept["sentences"])
        moved = np.hstack(_answer_vectors(*encoders, answers)) - tables["tables/answer_mean"]
        return {"answers": (moved / tables["tables/answer_scale"]).astype(np.float32)}

    def unread(self, vocabulary: Vocabulary, question: str) -> list[str]:
        return []
