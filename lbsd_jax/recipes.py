"""The settings that a run takes from its benchmark, its backbone and the size of its data."""

from collections.abc import Mapping
from typing import Any

from lbsd_jax.config import Config
from lbsd_jax.errors import UserError, did_you_mean

Recipe = Mapping[str, Any]

# Yuan et al. (2022), section 4.1.2.
_PAPER: Recipe = {"question_size": 512, "joint_size": 2048, "batch_size": 512, "epochs": 30}
_VQA: Recipe = {**_PAPER, "backbone": "updn", "clip_norm": 0.25, "word_size": 300}

BENCHMARKS: Mapping[str, Recipe] = {
    "vqacp_v2": _VQA,
    "vqacp_v1": _VQA,
    "vqa_v2": _VQA,
    "custom": _VQA,
    "scenes": _VQA,
    # Ko et al. (2020).
    "squad": {
        "backbone": "bert",
        "optimizer": "adam",
        "learning_rate": 3e-5,
        "schedule": "linear",
        "clip_norm": 1.0,
        "epochs": 2,
        "batch_size": 12,
        "max_length": 384,
        "doc_stride": 128,
        "answer_sentence": 1,
    },
    # Clark et al. (2019).
    "nli": {
        "backbone": "bert",
        "optimizer": "bert_adam",
        "learning_rate": 5e-5,
        "schedule": "warmup_linear",
        "clip_norm": 1.0,
        "epochs": 3,
        "batch_size": 32,
        "max_length": 128,
        "bias_model": "overlap",
        "collapse": "argmax",
    },
}

BACKBONES: Mapping[str, Recipe] = {
    "updn": {
        "objective": "sigmoid",
        "optimizer": "adamax",
        "learning_rate": 0.002,
        "schedule": "constant",
        "tokenizer": "updn",
        "max_words": 14,
        "min_answer_count": 9,
        "max_answers": 0,
        "sample_targets": False,
    },
    # Cadene et al. (2019).
    "smrl": {
        "objective": "softmax",
        "optimizer": "adam",
        "learning_rate": 6e-4,
        "schedule": "smrl",
        "epochs": 22,
        "batch_size": 256,
        "question_size": 2400,
        "joint_size": 2048,
        "word_size": 620,
        "tokenizer": "mcb",
        "max_words": 25,
        "min_answer_count": 1,
        "max_answers": 3000,
        "sample_targets": True,
    },
    "bert": {"encoder": "google-bert/bert-base-uncased"},
    "xlnet": {"encoder": "xlnet/xlnet-base-cased"},
}

# The backbones that can take the place of a benchmark's own.
_CHOICES = {"updn": ("updn", "smrl"), "bert": ("bert", "xlnet")}

_SCENES: Recipe = {
    "question_size": 64,
    "joint_size": 128,
    "word_size": 32,
    "batch_size": 128,
    "max_words": 7,
    "min_answer_count": 1,
}

# Up to this many training questions: batch size, width, and how often an answer must occur.
_SMALL_DATA = (
    (2_000, 32, 128, 1),
    (8_000, 64, 256, 2),
    (50_000, 128, 256, 3),
    (200_000, 256, 512, 5),
)

# A teacher reads its student's batches, so these must agree. The others only default to its.
SHARED_WITH_TEACHER = (
    "backbone",
    "tokenizer",
    "max_words",
    "min_answer_count",
    "max_answers",
    "sample_targets",
    "encoder",
    "max_length",
    "doc_stride",
    "answer_sentence",
    "bias_model",
)
_MODEL = ("objective", "question_size", "joint_size", "word_size")


def suited_to(dataset: str, questions: int) -> Recipe:
    """Returns the sizes for data that no paper has set them for."""
    if dataset == "scenes":
        return _SCENES
    for most, batch_size, width, count in _SMALL_DATA:
        if dataset == "custom" and questions <= most:
            sizes = {"question_size": width, "joint_size": width}
            return sizes | {"batch_size": batch_size, "min_answer_count": count}
    return {}


def check_dataset(name: str) -> None:
    if name not in BENCHMARKS:
        raise UserError(
            f"There is no data set {name!r}.{did_you_mean(name, BENCHMARKS)} "
            f"Choose from {', '.join(BENCHMARKS)}."
        )


def resolve(
    config: Config, from_data: Recipe, teacher: Config | None = None, settled: Recipe | None = None
) -> Config:
    """Fills in the unset settings. Later wins: benchmark, backbone, data, teacher, user."""
    benchmark = BENCHMARKS[config.dataset]
    backbone = config.backbone or (teacher and teacher.backbone) or benchmark["backbone"]
    if backbone not in (choices := _CHOICES[benchmark["backbone"]]):
        raise UserError(
            f"--backbone is {backbone!r}; {config.dataset} takes {' or '.join(choices)}."
        )
    names = (*SHARED_WITH_TEACHER, *_MODEL) if teacher else ()
    inherited = {name: getattr(teacher, name) for name in names}
    recipe = {**benchmark, **BACKBONES[backbone], **from_data, **inherited, **(settled or {})}
    return config.filled(recipe | {"backbone": backbone})
