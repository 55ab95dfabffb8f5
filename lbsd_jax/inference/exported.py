"""An exported model's files, in a folder or on the Hugging Face hub. No JAX."""

import contextlib
import dataclasses
import functools
import json
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import safetensors.numpy

from lbsd_jax.config import SETTINGS, Config
from lbsd_jax.data.prepared import TrainStatistics
from lbsd_jax.errors import UserError
from lbsd_jax.io import files, hub, storage
from lbsd_jax.io.paths import local
from lbsd_jax.scoring.adaptation import Offsets
from lbsd_jax.training.runs import migrate

# Only an adapted model has format 2, so that a release which would ignore that refuses it.
FORMAT, _UNADAPTED = 2, 1
RECORD, VOCABULARY, WEIGHTS = "lbsd_model.json", "vocabulary.json", "model.safetensors"
CARD = "README.md"
_PARAMS, _STATISTICS, _ADAPTATION = "params/", "statistics/", "adaptation/"
_NO_PATHS: dict[str, Any] = {k: v.default for k, v in SETTINGS.items() if v.metadata["path"]}
Arrays = dict[str, np.ndarray]


class Adaptation(NamedTuple):
    """What `lbsd adapt` adds to a model."""

    offsets: Offsets
    about: dict[str, Any]  # The labels that it was fitted to, and what it scored on them.
    temperature: float = 1.0
    threshold: float = 0.0  # The confidence below which the model abstains.


class Model(NamedTuple):
    """All that an export holds."""

    config: Config
    results: dict[str, Any]
    statistics: TrainStatistics
    params: dict[str, np.ndarray]
    code: list[Path]  # The user's methods and backbone.
    card: str
    adaptation: Adaptation | None = None


def is_export(source: Any, *, on_hub: bool = False) -> bool:
    """Tells whether a folder holds an exported model, or else a hub name does if `on_hub`."""
    if not isinstance(source, str | Path):
        return False
    if on_hub and not local(source).exists():
        with contextlib.suppress(UserError):
            return bool(hub.model_file(str(source), RECORD))
    return (local(source) / RECORD).is_file()


def without_paths(value: Any, key: str = "", *, keeps_hub_names: bool = True) -> Any:
    """Leaves only the last name of each path in some settings, be it absolute or relative."""
    inside = functools.partial(without_paths, keeps_hub_names=keeps_hub_names)
    if isinstance(value, Mapping):
        return {name: inside(part, name) for name, part in value.items()}
    if isinstance(value, list | tuple):
        return [inside(part, key) for part in value]
    if not isinstance(value, str) or key in ("code", "categories"):
        return value
    # A model from the hub is recorded with its revision. Only a user's option may name one without.
    is_named = "@" in value or ("." in key and not re.search(r"\.[A-Za-z]+$", value))
    is_kept = keeps_hub_names and is_named and hub.is_hub_name(value)
    return value if is_kept else Path(value).name or value


def has_code(vocabulary: Mapping[str, Any]) -> bool:
    """Tells whether a model's features need an extractor of the user's, whose code it carries."""
    return bool(vocabulary.get("image", {}).get("extractor", {}).get("code"))


def _json(value: Any, version: int = _UNADAPTED) -> bytes:
    return json.dumps({"format": version, **value}, indent=1).encode() + b"\n"


def files_of(model: Model) -> dict[str, bytes]:
    """Returns a model's files by their names."""
    code = {f"code/{i}/{path.name}": path.read_bytes() for i, path in enumerate(model.code)}
    settings = without_paths(dataclasses.asdict(model.config) | _NO_PATHS | {"coordinator": None})
    record = {"config": settings, "results": model.results, "code": list(code)}
    vocabulary = dict(model.statistics.vocabulary)
    for key in {"image", "text", "encoder"} & {*vocabulary}:
        vocabulary[key] = without_paths(vocabulary[key])
    arrays = {_PARAMS + name: array for name, array in model.params.items()}
    arrays |= {_STATISTICS + name: array for name, array in model.statistics.arrays.items()}
    if model.adaptation:
        tables = model.adaptation._asdict()
        record["results"] = model.results | {"adaptation": tables.pop("about")}
        arrays |= {_ADAPTATION + name: table for name, table in tables.items()}
    return code | {
        RECORD: _json(record, FORMAT if model.adaptation else _UNADAPTED),
        VOCABULARY: _json(vocabulary),
        WEIGHTS: safetensors.numpy.save({k: np.array(arrays[k], order="C") for k in arrays}),
        CARD: model.card.encode(),
    }


class ExportedFolder:
    """Reads what `files_of` wrote. Code that came with it runs only if it is trusted."""

    def __init__(self, source: str | Path, trusts_code: bool) -> None:
        self._source, self._trusts_code = str(source), trusts_code
        self.path = self._file(RECORD).parent.absolute()
        self._record = self._read(RECORD)
        with files.decoding(self.path / RECORD):
            self.config = Config(**migrate.upgrade_settings(self._record["config"]) | _NO_PATHS)

    def _file(self, name: str) -> Path:
        if local(self._source).is_dir() and not (local(self._source) / name).is_file():
            raise UserError(f"{self._source} has no {name}. Copy all that `lbsd export` wrote.")
        return hub.model_file(self._source, name)

    def _read(self, name: str) -> dict[str, Any]:
        with storage.mended_by("export or download the model again"):
            contents = storage.read_versioned(self._file(name), FORMAT)
        del contents["format"]
        return contents

    def _arrays(self, prefix: str) -> dict[str, np.ndarray]:
        path = self._file(WEIGHTS)
        with files.decoding(path), safetensors.safe_open(path, "numpy") as file:
            names = [name for name in file.offset_keys() if name.startswith(prefix)]
            return {name.removeprefix(prefix): file.get_tensor(name) for name in names}

    def _require_trust(self, where: str) -> None:
        if not self._trusts_code:
            raise UserError(
                f"{self._source} comes with Python code, in {where}. If you have read it and "
                "trust it, add --trust_remote_code."
            )

    def results(self) -> dict[str, Any]:
        return self._record["results"]

    explained_results = results

    def metrics(self) -> list[dict[str, Any]]:
        return []

    def imported_files(self) -> list[Path]:
        if names := self._record["code"]:
            self._require_trust(", ".join(names))
        return [self._file(name) for name in names]

    def statistics(self) -> TrainStatistics:
        vocabulary = self._read(VOCABULARY)
        if has_code(vocabulary):
            self._require_trust(f"the extractor's entry of {VOCABULARY}")
        return TrainStatistics(vocabulary, self._arrays(_STATISTICS))

    def params(self) -> dict[str, np.ndarray]:
        return self._arrays(_PARAMS)

    def adaptation(self) -> Adaptation | None:
        if "adaptation" not in self.results():
            return None
        tables = self._arrays(_ADAPTATION)
        with files.decoding(self.path / WEIGHTS):
            temperature, threshold = float(tables["temperature"]), float(tables["threshold"])
        return Adaptation(tables["offsets"], self.results()["adaptation"], temperature, threshold)

    def card(self) -> str:
        return self._file(CARD).read_text("utf-8", "replace")
