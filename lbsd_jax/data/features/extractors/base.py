"""What an extractor is, and their table."""

import abc
import dataclasses
import functools
import json
import math
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from jaxtyping import Float
from PIL import Image

from lbsd_jax import console, registry
from lbsd_jax.data import migrate, store
from lbsd_jax.data.features.arrays import grid_boxes
from lbsd_jax.data.request import DEFAULT_MODEL, FeatureOptions
from lbsd_jax.errors import UserError
from lbsd_jax.io import hub, storage
from lbsd_jax.registry import Registry


class Extractor(abc.ABC):
    """Sees a picture whole, squeezed to a square of `pixels`, as `grid` x `grid` regions.

    A user's subclass defines `encode`, and perhaps `setup`. Its annotated attributes are options.
    """

    size: int  # Features for each region.
    regions: int
    batch_size = 8
    resampling = Image.Resampling.BICUBIC

    def __init__(self, kind: str, model: str, pixels: int, grid: int) -> None:
        self.pixels, self.grid, self.regions = pixels, grid, grid**2
        # Enough to make this extractor again.
        self.description: dict[str, Any] = {"kind": kind, "model": hub.pinned(model)}
        self.description |= {"pixels": pixels, "grid": grid}
        self.setup()

    def setup(self) -> None:  # noqa: B027
        """Loads what `encode` needs."""

    @abc.abstractmethod
    def encode(
        self, squares: Float[np.ndarray, "batch side side 3"]
    ) -> Float[np.ndarray, "batch regions size"]:
        """Encodes pixels that lie between 0 and 1."""

    def square(self, picture: Image.Image) -> Float[np.ndarray, "side side 3"]:
        resized = picture.resize((self.pixels, self.pixels), self.resampling)
        return np.asarray(resized, np.float32) / 255

    def __call__(self, squares: Sequence[np.ndarray]) -> Float[np.ndarray, "batch regions size"]:
        # Always one shape: one compilation, and the same bits wherever a batch begins.
        size, encoded = self.batch_size, []
        for start in range(0, max(len(squares), 1), size):
            batch = np.zeros((size, self.pixels, self.pixels, 3), np.float32)
            for target, square in zip(batch, squares[start:], strict=False):
                target[:] = square
            encoded.append(np.asarray(self.encode(batch)))
        return np.concatenate(encoded)[: len(squares)]

    def round_like(self, description: Mapping[str, Any]) -> None:
        """Takes the precision of earlier features, whatever this device would choose."""
        self.description.pop("precision", None)
        if "precision" in description:
            self.description["precision"] = description["precision"]
        self.description = migrate.as_recorded(self.description, description)

    def boxes(self) -> Float[np.ndarray, "regions 4"]:
        """Returns the grid's cells, or zeros if the regions make no square."""
        side = math.isqrt(self.regions)
        return grid_boxes(side, side) if side**2 == self.regions else np.zeros((self.regions, 4))

    def measure(self) -> None:
        """Finds the number and the size of the regions, and refuses any other shape."""
        grey = np.full((self.batch_size, self.pixels, self.pixels, 3), 0.5, np.float32)
        shape = np.shape(self.encode(grey))
        if len(shape) != 3 or shape[0] != len(grey):
            raise UserError(
                f"{type(self).__name__}.encode returned shape {list(shape)} for {len(grey)} "
                "pictures. Return [pictures, regions, size]."
            )
        self.regions, self.size = shape[1:]


EXTRACTORS: Registry[Extractor] = Registry("extractor", Extractor)


@EXTRACTORS.register("pixels")
class Pixels(Extractor):
    """Needs no model: each region is its own pixels."""

    def __init__(self, kind: str, model: str, pixels: int, grid: int) -> None:
        super().__init__(kind, model, pixels, grid)
        if pixels % grid:
            raise UserError(f"--pixels={pixels} must be a multiple of --grid={grid}.")
        self.size = 3 * (pixels // grid) ** 2

    def encode(self, squares: np.ndarray) -> np.ndarray:
        cell = self.pixels // self.grid
        cells = squares.reshape(-1, self.grid, cell, self.grid, cell, 3).swapaxes(2, 3)
        return 4 * (cells.reshape(len(squares), self.grid**2, self.size) - 0.5)


def with_options(extractor: Any, options: Mapping[str, Any]) -> type[Extractor]:
    """Returns a subclass that has these options' values, refusing what is no extractor."""
    if not (isinstance(extractor, type) and issubclass(extractor, Extractor)):
        raise UserError("An extractor must be a subclass of lbsd_jax.Extractor.")
    if extractor.__abstractmethods__:
        raise UserError(f"{extractor.__name__} has no encode(self, squares). Define it.")
    return type(extractor.__name__, (extractor,), dict(options))


def register_extractor(name: str, extractor: type[Extractor] | None = None) -> Any:
    """Makes an `Extractor` subclass usable as `--model=name`. Also works as a decorator."""
    if extractor is None:
        return functools.partial(register_extractor, name)
    with_options(extractor, {})
    if taken := [name for name in ("pixels", "grid") if name in vars(extractor)]:
        raise UserError(f"{extractor.__name__} sets {taken[0]}. Give it as --{taken[0]} instead.")
    as_fields = dataclasses.dataclass(init=False, repr=False, eq=False, kw_only=True)
    return EXTRACTORS.register(name, as_fields(extractor))


def _files_among(options: Mapping[str, Any]) -> dict[str, str]:
    """Returns a digest for each option that names a file, such as a network's weights."""
    return {
        name: storage.file_digest(Path(value))
        for name, value in options.items()
        if isinstance(value, str | Path) and os.path.isfile(value)
    }


def make_extractor(
    model: str = DEFAULT_MODEL, pixels: int = 168, grid: int = 6, options: Mapping[str, Any] = {}
) -> Extractor:
    """Returns the extractor of this name, or that of a pretrained model's `model_type`."""
    if min(pixels, grid) < 1:
        raise UserError("--pixels and --grid must be at least 1.")
    kind = model if model in EXTRACTORS.classes else str(hub.model_config(model).get("model_type"))
    if kind not in EXTRACTORS.classes:
        raise UserError(f"{model} is a {kind}, which cannot extract features. Try {DEFAULT_MODEL}.")
    options = EXTRACTORS.options([kind], options)
    configured = with_options(EXTRACTORS[kind], EXTRACTORS.arguments(kind, options))
    extractor = configured(kind, model, pixels, grid)
    if model != kind or kind in {*EXTRACTORS.built_in} - {"pixels"}:  # Its folder may be so named.
        unused = dict.fromkeys(["_name_or_path", "transformers_version"])  # Saving changes them.
        extractor.description["config"] = storage.digest(hub.model_config(model) | unused)
    if kind not in EXTRACTORS.built_in:  # Stores and runs keep its code, to read new photographs.
        extractor.measure()
        extractor.description.setdefault("weights", storage.digest(EXTRACTORS.fingerprints([kind])))
        extractor.description["options"] = json.loads(json.dumps(options, default=str))
        extractor.description["code"] = registry.file_text(EXTRACTORS[kind])
        if digests := _files_among(options):
            extractor.description["files"] = digests
    return extractor


def extractor_of(description: Mapping[str, Any], model: str | None = None) -> Extractor:
    """Makes a store's extractor again, from `model` if its weights have moved."""
    kind, code = description["kind"], description.get("code")
    if code and EXTRACTORS.lacks(kind, code):
        console.say(f"Running this run's own code: the extractor {kind}")
        registry.run_code(code.encode(), f"the extractor {kind}")
    if "code" in description:
        EXTRACTORS[kind]  # One from a notebook must not be looked for on the hub.
    settings = description["pixels"], description["grid"], description.get("options", {})
    extractor = make_extractor(model or description["model"], *settings)
    extractor.round_like(description)
    contents = ("weights", "files", "config")
    if any(extractor.description.get(key) != description.get(key) for key in contents):
        raise UserError(
            f"{extractor.description['model']} does not have the weights and the configuration "
            f"that made this run's features. Give the original {description['model']} with --model."
        )
    return extractor


def extractor_for(out: Path, options: FeatureOptions) -> Extractor:
    """Makes the extractor that adds to a store, at the revision and precision it began with."""
    registry.import_files(options.imports)
    settings = options.pixels, options.grid, options.options or {}
    if not store.is_store(out):
        return make_extractor(options.model, *settings)
    stored = store.read_header(out)["extractor"]
    is_same_model = stored.get("model", "").rpartition("@")[0] == options.model
    extractor = make_extractor(stored["model"] if is_same_model else options.model, *settings)
    extractor.round_like(stored)
    return extractor
