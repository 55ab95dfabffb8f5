"""Decides which runs are the same: for resuming, pooling seeds, folder names and teachers."""

import dataclasses
import json
from collections.abc import Mapping
from typing import Any

from lbsd_jax.config import SETTINGS, Config, format_value
from lbsd_jax.io import storage
from lbsd_jax.training.runs import migrate

_FIXED_SETTINGS = [name for name, field in SETTINGS.items() if not field.metadata["free"]]
_SCORING_RULES = ("dataset", "select", "holdout", "metric")


def differences(old: Mapping[str, Any], new: Mapping[str, Any], prefix: str = "") -> list[str]:
    """Returns a line for each key whose value differs, such as `--seed: 0 before, 1 now`."""
    return [
        f"{prefix}{key}: {format_value(old.get(key))} before, {format_value(new.get(key))} now"
        for key in dict.fromkeys([*old, *new])
        if json.dumps(old.get(key), default=str) != json.dumps(new.get(key), default=str)
    ]


def default_workdir(typed: Config) -> str:
    """Returns a folder named after the settings as typed, so the same command finds it again."""
    values = {name: getattr(typed, name) for name in _FIXED_SETTINGS}
    changed = {name: value for name, value in values.items() if value != SETTINGS[name].default}
    changed |= {flag: value for flag, value in typed.options.items() if value is not None}
    tag = storage.digest(changed | {"teacher": typed.teacher})[:6]
    return f"runs/{typed.dataset}-{'-'.join(typed.students)}-seed{typed.seed}-{tag}"


def _is_data(name: str) -> bool:
    return name.startswith("data (") or name in ("features", "extractor")


@dataclasses.dataclass(frozen=True)
class RunIdentity:
    """Everything that decides a run's result."""

    config: Config  # With nothing left to a recipe.
    inputs: Mapping[str, Any]  # Fingerprints of the data, the user's code and the teacher.
    teacher: Mapping[str, Any] | None  # The teacher's `training`.
    defaults: Mapping[str, Any]  # Of each option of the user's methods.
    weights: str | None  # A fingerprint of pretrained weights from a folder. None matches any.

    def knowing(self, defaults: Mapping[str, Any]) -> "RunIdentity":
        """Returns the identity with the options that its methods gained later, at `defaults`."""
        methods = self.config.students + self.config.train_teacher
        options = {flag: value for flag, value in defaults.items() if flag.split(".")[0] in methods}
        options |= self.config.options
        return dataclasses.replace(self, config=self.config.replace(options=options))

    @property
    def settings(self) -> dict[str, Any]:
        """The settings and options that decide the result, and so may not change on resuming."""
        values = {name: getattr(self.config, name) for name in _FIXED_SETTINGS}
        kept = {
            name: value for name, value in values.items() if migrate.is_in_identity(name, value)
        }
        return kept | migrate.first_options(self.config) | dict(self.config.options)

    @property
    def data(self) -> dict[str, Any]:
        """The data, features and scoring rules. Runs that agree in them may be compared."""
        rules = {name: getattr(self.config, name) for name in _SCORING_RULES}
        return rules | {name: value for name, value in self.inputs.items() if _is_data(name)}

    @property
    def training(self) -> dict[str, Any]:
        """How the run trained. Comparable runs that agree in it differ only by their seed."""
        training = self.settings
        del training["seed"], training["dataset"]
        for name, fingerprint in self.inputs.items():
            if not _is_data(name) and name != "teacher":
                training[name] = fingerprint
        training |= {"epochs": self.config.epochs, "teacher": self.teacher}
        return json.loads(json.dumps(training))  # As it is stored, with lists for tuples.

    def digest(self, seed: int) -> str:
        """Returns a name for this run at `seed`, in a study and its teachers' folder names."""
        values = self.settings
        values |= {"seed": seed, "epochs": self.config.epochs, "teacher": self.config.teacher}
        if self.weights:
            values["weights"] = self.weights
        values |= {name: fingerprint for name, fingerprint in self.inputs.items() if fingerprint}
        return storage.digest(values)

    def other_settings(self, now: "RunIdentity") -> list[str]:
        """Returns a line for each setting that `now` has changed."""
        return differences(self.knowing(now.defaults).settings, now.settings, "--")

    def other_weights(self, now: "RunIdentity") -> list[str]:
        """Returns a line if `now` starts from other pretrained weights."""
        if self.weights and now.weights and self.weights != now.weights:
            return [f"pretrained weights: {self.weights} before, {now.weights} now"]
        return []

    def other_inputs(self, now: Mapping[str, Any]) -> list[str]:
        """Returns a line for each of these fingerprints that differs from the run's."""
        return differences({name: self.inputs.get(name) for name in now}, now)
