"""An exported model's files, in a folder or on the Hugging Face hub. No JAX."""

import contextlib
import dataclasses
import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy

from lbsd_jax.config import SETTINGS, Config
from lbsd_jax.data.prepared import TrainStatistics
from lbsd_jax.errors import UserError
from lbsd_jax.io import files, hub, storage
from lbsd_jax.io.paths import local
from lbsd_jax.training.runs import migrate

FORMAT = 1
RECORD, VOCABULARY, WEIGHTS = "lbsd_model.json", "vocabulary.json", "model.safetensors"
_PARAMS, _STATISTICS = "params/", "statistics/"
_NO_PATHS = {name: field.default for name, field in SETTINGS.items() if field.metadata["path"]}
Arrays = Mapping[str, np.ndarray]


def is_export(source: Any, *, on_hub: bool = False) -> bool:
    """Tells whether a folder holds an exported model, or else a hub name does if `on_hub`."""
    if not isinstance(source, str | Path):
        return False
    if on_hub and not local(source).exists():
        with contextlib.suppress(UserError):
            return bool(hub.model_file(str(source), RECORD))
    return (local(source) / RECORD).is_file()


def without_paths(value: Any) -> Any:
    """Leaves only the last name of each path in some JSON."""
    if isinstance(value, Mapping):
        return {name: without_paths(part) for name, part in value.items()}
    if isinstance(value, list | tuple):
        return [without_paths(part) for part in value]
    is_path = isinstance(value, str) and (os.path.isabs(value) or value.startswith(("~/", "../")))
    return Path(value).name if is_path else value


def has_code(vocabulary: Mapping[str, Any]) -> bool:
    """Tells whether a model's features need an extractor of the user's, whose code it carries."""
    return bool(vocabulary.get("image", {}).get("extractor", {}).get("code"))


def _json(value: Any) -> bytes:
    return json.dumps({"format": FORMAT, **value}, indent=1).encode() + b"\n"


def files_of(
    config: Config,
    results: Mapping[str, Any],
    statistics: TrainStatistics,
    params: Arrays,
    code: list[Path],
) -> dict[str, bytes]:
    """Returns a model's files by their names. `code` has the user's methods and backbone."""
    written = {f"code/{number}/{path.name}": path.read_bytes() for number, path in enumerate(code)}
    settings = dataclasses.asdict(config) | _NO_PATHS | {"coordinator": None}
    record = {"config": settings, "results": results, "code": list(written)}
    vocabulary = dict(statistics.vocabulary)
    vocabulary |= {
        key: without_paths(vocabulary[key]) for key in {"image", "text", "encoder"} & {*vocabulary}
    }
    arrays = {_PARAMS + name: array for name, array in params.items()}
    arrays |= {_STATISTICS + name: array for name, array in statistics.arrays.items()}
    written[WEIGHTS] = safetensors.numpy.save({k: np.array(arrays[k], order="C") for k in arrays})
    return written | {RECORD: _json(without_paths(record)), VOCABULARY: _json(vocabulary)}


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
