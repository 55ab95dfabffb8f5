"""The one judge of "the same run": for resuming, pooling seeds, folder names and teachers.

A setting or option that is newer than the first release is left out while it has the value that
older runs meant. So adding one changes no old run's identity, and no digest in a folder's name.
"""

import dataclasses
import json
from collections.abc import Mapping
from typing import Any

from lbsd_jax.config import SETTINGS, Config, format_value
from lbsd_jax.io import storage

# The first release's digests hold these at any value. Never add to them.
_FIRST_SETTINGS = frozenset(
    """dataset students backbone objective kl_coefficient top_k use_gu divergence update_order
    train_teacher teacher_epochs random_image_weight random_image_start seed batch_size optimizer
    learning_rate schedule clip_norm dropout holdout select metric question_size joint_size
    word_size max_words tokenizer min_answer_count max_answers sample_targets use_images
    questions_per_image encoder max_length doc_stride answer_sentence bias_model collapse""".split()
)
_SMOOTHING = {"learn_smoothing": True, "constant_smoothing": 0.0}
_CSS = {"counterfactual": "both", "candidates": 9, "critical_objects": 0, "dynamic_order": "hints"}
_FIRST_OPTIONS: Mapping[str, Mapping[str, Any]] = {
    "bias_product": _SMOOTHING,
    "lm": _SMOOTHING | {"entropy_weight": 0.0},
    "lmh": _SMOOTHING | {"entropy_weight": None},
    "css": _SMOOTHING | {"entropy_weight": None} | _CSS,
    "rubi": {"question_weight": 1.0, "likelihood": "softmax", "branch_size": None},
    "cfvqa": {"fusion": "sum", "vision_branch": None, "effect": "tie", "branch_size": None},
    "gge": {"branch_size": None},
    "introd": {"weights": None, "classifier_only": False},
}
_FIXED = {name: field for name, field in SETTINGS.items() if not field.metadata["free"]}
_RULES = ("dataset", "select", "holdout", "metric")


def first_options(config: Config) -> dict[str, Any]:
    """Returns the options that a run lists even at their defaults, with those defaults."""
    names = config.students + config.train_teacher
    return {f"{n}.{k}": v for n in names for k, v in _FIRST_OPTIONS.get(n, {}).items()}


def differences(old: Mapping[str, Any], new: Mapping[str, Any], prefix: str = "") -> list[str]:
    return [
        f"{prefix}{key}: {format_value(old.get(key))} before, {format_value(new.get(key))} now"
        for key in dict.fromkeys([*old, *new])
        if json.dumps(old.get(key), default=str) != json.dumps(new.get(key), default=str)
    ]


def default_workdir(typed: Config) -> str:
    """Names a folder after the settings as typed, so that the same command finds it again."""
    values = {k: v for k, field in _FIXED.items() if (v := getattr(typed, k)) != field.default}
    values |= {flag: value for flag, value in typed.options.items() if value is not None}
    tag = storage.digest(values | {"teacher": typed.teacher})[:6]
    return f"runs/{typed.dataset}-{'-'.join(typed.students)}-seed{typed.seed}-{tag}"


def _is_data(name: str) -> bool:
    return name.startswith("data (") or name in ("features", "extractor")


@dataclasses.dataclass(frozen=True)
class RunIdentity:
    config: Config  # With nothing left to a recipe.
    inputs: Mapping[str, Any] = dataclasses.field(default_factory=dict)  # Of data, code, teacher.
    teacher: Mapping[str, Any] | None = None  # The teacher's recipe.
    defaults: Mapping[str, Any] = dataclasses.field(default_factory=dict)  # Of the user's options.
    # A fingerprint of pretrained weights from a folder. Older runs lack it, and then match any.
    weights: str | None = None

    def knowing(self, defaults: Mapping[str, Any]) -> "RunIdentity":
        """An option that the user's method gained after this run had its default in it."""
        names, config = self.config.students + self.config.train_teacher, self.config
        own = {k: v for k, v in defaults.items() if k.partition(".")[0] in names}
        return dataclasses.replace(self, config=config.replace(options={**own, **config.options}))

    @property
    def settings(self) -> dict[str, Any]:
        """What decides the result, and so may not change on resuming."""
        values = {
            name: getattr(self.config, name)
            for name, field in _FIXED.items()
            if name in _FIRST_SETTINGS or getattr(self.config, name) != field.metadata["absent"]
        }
        return values | first_options(self.config) | dict(self.config.options)

    @property
    def data(self) -> dict[str, Any]:
        """Equal for runs that may be compared: data, features and rules."""
        rules = {name: getattr(self.config, name) for name in _RULES}
        return rules | {k: v for k, v in self.inputs.items() if _is_data(k)}

    @property
    def recipe(self) -> dict[str, Any]:
        """Also equal for runs that differ only by seed, and so may be pooled."""
        settings = {k: v for k, v in self.settings.items() if k not in ("seed", "dataset")}
        own = {k: v for k, v in self.inputs.items() if not _is_data(k) and k != "teacher"}
        recipe = settings | own | {"epochs": self.config.epochs, "teacher": self.teacher}
        return json.loads(json.dumps(recipe))

    def digest(self, seed: int) -> str:
        """Stands for a planned run at this seed, in a study and in its teachers' folder names."""
        config = self.config
        rest: dict[str, Any] = {"seed": seed, "epochs": config.epochs, "teacher": config.teacher}
        if self.weights:
            rest["weights"] = self.weights
        return storage.digest(self.settings | rest | {k: v for k, v in self.inputs.items() if v})

    def other_settings(self, now: "RunIdentity") -> list[str]:
        return differences(self.knowing(now.defaults).settings, now.settings, "--")

    def other_weights(self, now: "RunIdentity") -> list[str]:
        if self.weights and now.weights and self.weights != now.weights:
            return [f"pretrained weights: {self.weights} before, {now.weights} now"]
        return []

    def other_inputs(self, now: Mapping[str, Any]) -> list[str]:
        """Lists how these inputs differ from the run's of the same names."""
        return differences({name: self.inputs.get(name) for name in now}, now)
