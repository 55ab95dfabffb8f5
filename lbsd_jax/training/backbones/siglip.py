"""How the model on frozen SigLIP 2 vectors gets its texts as vectors, and how it is trained."""

import dataclasses
import functools
import math
from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np

from lbsd_jax import columns
from lbsd_jax.columns import Columns
from lbsd_jax.config import Recipe, VqaSettings
from lbsd_jax.core.models.backbone import Backbone, Joined
from lbsd_jax.core.models.matcher import MatcherBody, MatcherHead
from lbsd_jax.data import store
from lbsd_jax.data.features.extractors.base import EXTRACTORS, make_extractor
from lbsd_jax.data.features.extractors.pretrained import Siglip
from lbsd_jax.data.features.texts import Captions, Sentences, TextVectors
from lbsd_jax.data.prepared import Dataset, TrainStatistics
from lbsd_jax.data.vocabulary import Vocabulary
from lbsd_jax.errors import UserError
from lbsd_jax.io import hub, paths
from lbsd_jax.scoring.wording import plain_words
from lbsd_jax.training.backbones.base import BACKBONES, BackboneSpec
from lbsd_jax.training.tasks.vqa import Vqa
from lbsd_jax.training.tasks.vqa_words import Words

_PICTURES = 1000  # Training pictures that are enough for the regions' mean and spread.


def _unit(x: np.ndarray) -> np.ndarray:
    x = x.astype(np.float32)
    return x / np.maximum(np.linalg.norm(x, axis=-1, keepdims=True), 1e-12)


@functools.lru_cache(maxsize=2)  # So that a loaded run reads an encoder's weights once.
def _cached_encoder(kind: type[TextVectors], model: str, stamp: str) -> tuple[TextVectors, int]:
    """Returns an encoder and its norms' checksum. `stamp` tells when to read them again."""
    encoder = kind(model)
    return encoder, encoder.norms_checksum()


def _recorded_encoder(
    kind: type[TextVectors], model: str, norms: int, fingerprint: str | None = None
) -> TextVectors:
    """Returns the encoder that a run recorded. Earlier releases recorded no fingerprint."""
    encoder, norms_now = _cached_encoder(kind, model, hub.stamp(model))
    if norms_now != norms or fingerprint not in (None, encoder.fingerprint):
        raise UserError(
            f"{model} no longer has the weights, sizes and tokeniser of this run. Put the original "
            "back, or train anew in another --workdir."
        )
    return encoder


def _check_image_tower(features: store.FeatureStore) -> None:
    """Refuses a local model that has changed, since answers must match its stored features."""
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
    """Returns the answers' unit vectors: SigLIP's, and then the question encoder's."""
    mean_states = np.split(sentences(answers), 1 + Sentences.OPENING, axis=1)[0]
    return [_unit(captions([f"a photo of {answer}." for answer in answers])), _unit(mean_states)]


def _region_statistics(dataset: Dataset, answers: np.ndarray) -> Columns:
    """Returns the mean region and its spread along the answers: for whole pictures, then cells."""
    ids = columns.texts(sorted(set(dataset.splits["train"]["image_id"].tolist())))
    rows = dataset.features.require(ids[:: math.ceil(len(ids) / _PICTURES)])
    features = _unit(dataset.features.gather(rows, int(dataset.features.counts[rows].max())))
    pictures, cells = features[:, 0], features[:, 1:].reshape(-1, features.shape[-1])
    means, variances = [], []
    for regions in (pictures, cells):
        means.append(regions.mean(axis=0))
        # The mean square of every product of a centred region and an answer, without forming them.
        covariance = np.cov(regions.T, bias=True)
        variances.append(np.sum(covariance * (answers.T @ answers)) / len(answers))
    spread = np.sqrt(np.maximum(variances, 1e-8)).astype(np.float32)
    return {"region_mean": np.stack(means), "region_spread": spread}


def _answer_tables(vectors: Sequence[np.ndarray]) -> Columns:
    """Joins the encoders' vectors of the answers, each centred and with a total variance of 1."""
    means, scales = [], []
    for encoded in vectors:
        means.append(encoded.mean(axis=0))
        scales.append(np.full(encoded.shape[1], np.sqrt(encoded.var(axis=0).sum()) + 1e-6))
    mean, scale = np.hstack(means), np.hstack(scales)
    answers = ((np.hstack(vectors) - mean) / scale).astype(np.float32)
    return {"answers": answers, "answer_mean": mean, "answer_scale": scale}


@dataclasses.dataclass(frozen=True)
class AsText(Words):
    """Encodes answers with SigLIP's text tower and `--encoder`, and questions with the latter."""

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
        captions, sentences = Captions(extractor["model"]), Sentences(settings.encoder)
        vectors = _answer_vectors(captions, sentences, vocabulary.answers)
        tables = _answer_tables(vectors)
        siglip_size = vectors[0].shape[1]
        tables |= _region_statistics(dataset, tables["answers"][:, :siglip_size])
        record = {
            "captions": [captions.model, captions.norms_checksum(), captions.fingerprint],
            "sentences": [sentences.model, sentences.norms_checksum(), sentences.fingerprint],
            "words": settings.max_words,
        }
        return record, tables

    def question_columns(self, statistics: TrainStatistics, questions: np.ndarray) -> Columns:
        """Returns each question's vector, and the answer that each of its words is, or -1."""
        record = statistics.vocabulary["text"]
        classes = {answer: i for i, answer in enumerate(statistics.vocabulary["answers"])}
        codes, distinct = columns.factorize(questions)
        mentions = np.full((len(distinct), record["words"]), -1, np.int32)
        for row, question in enumerate(distinct):
            for place, word in enumerate(plain_words(question)[: record["words"]]):
                as_singular = classes.get(word.removesuffix("s"), -1)
                mentions[row, place] = classes.get(word, as_singular)
        encoder = _recorded_encoder(Sentences, *record["sentences"])
        vectors = encoder(distinct, cache=len(distinct) > 1)
        return {"question_vectors": vectors[codes], "mentions": mentions[codes]}

    def answer_rows(self, statistics: TrainStatistics, answers: Sequence[str]) -> Columns:
        record, tables = statistics.vocabulary["text"], statistics.arrays
        captions = _recorded_encoder(Captions, *record["captions"])
        sentences = _recorded_encoder(Sentences, *record["sentences"])
        vectors = np.hstack(_answer_vectors(captions, sentences, answers))
        rows = (vectors - tables["tables/answer_mean"]) / tables["tables/answer_scale"]
        return {"answers": rows.astype(np.float32)}

    def unread(self, vocabulary: Vocabulary, question: str) -> list[str]:
        return []

    def dropped(self, vocabulary: Vocabulary, question: str, max_words: int) -> list[str]:
        return []


_MANY_QUESTIONS = 50_000  # Beyond this, answers that occur once would be most of the work.


@BACKBONES.register("siglip")
class SiglipSpec(BackboneSpec):
    tasks = (Vqa,)
    text = AsText()
    lacks: ClassVar = {
        "masking": "Its frozen encoders have seen the whole question and picture before the step, "
        "so no word or object can be hidden from it."
    }
    recipe: ClassVar = {
        "objective": "softmax",
        "optimizer": "bert_adam",
        "learning_rate": 1e-3,
        "schedule": "warmup_linear",
        "clip_norm": 1.0,
        "epochs": 8,
        "batch_size": 128,
        "joint_size": 256,
        "encoder": "sentence-transformers/all-MiniLM-L6-v2",
        "tokenizer": "updn",
        "max_words": 12,
        "min_answer_count": 3,
        "max_answers": 0,
        "sample_targets": False,
    }

    def suited_to(self, settings: VqaSettings, dataset: Dataset) -> Recipe:
        if columns.length(dataset.splits["train"]) <= _MANY_QUESTIONS:
            return {"min_answer_count": 1}
        return {}

    def build(self, task: Vqa) -> Backbone:
        width = task.settings.joint_size
        return Joined(MatcherBody(width), MatcherHead(width))
