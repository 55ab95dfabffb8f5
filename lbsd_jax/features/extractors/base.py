"""What an extractor is, and their table."""

import abc
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from jaxtyping import Float
from PIL import Image

from lbsd_jax.data import store
from lbsd_jax.data.request import DEFAULT_MODEL, FeatureOptions
from lbsd_jax.errors import UserError
from lbsd_jax.features.arrays import grid_boxes
from lbsd_jax.io import hub
from lbsd_jax.registry import Registry


class Extractor(abc.ABC):
    """Sees a picture whole, squeezed to a square of `pixels`, as `grid` x `grid` regions."""

    size: int  # Features for each region.
    batch_size = 8
    resampling = Image.Resampling.BICUBIC

    def __init__(self, kind: str, model: str, pixels: int, grid: int) -> None:
        self.pixels, self.grid = pixels, grid
        # Enough to make this extractor again.
        self.description = {
            "kind": kind,
            "model": hub.pinned(model),
            "pixels": pixels,
            "grid": grid,
        }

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
        batch = np.zeros((self.batch_size, self.pixels, self.pixels, 3), np.float32)
        for target, square in zip(batch, squares, strict=False):
            target[:] = square
        return np.asarray(self.encode(batch))[: len(squares)]

    def round_like(self, description: Mapping[str, Any]) -> None:
        """Takes the precision of earlier features, whatever this device would choose."""
        self.description.pop("precision", None)
        self.description |= {k: v for k, v in description.items() if k == "precision"}

    def boxes(self) -> Float[np.ndarray, "regions 4"]:
        return grid_boxes(self.grid, self.grid)


EXTRACTORS: Registry[Extractor] = Registry("extractor", Extractor)


def make_extractor(model: str = DEFAULT_MODEL, pixels: int = 168, grid: int = 6) -> Extractor:
    """Takes an extractor's own name, or a pretrained model whose `model_type` is one."""
    if min(pixels, grid) < 1:
        raise UserError("--pixels and --grid must be at least 1.")
    kind = model if model in EXTRACTORS.classes else str(hub.model_config(model).get("model_type"))
    if kind not in EXTRACTORS.classes:
        raise UserError(f"{model} is a {kind}, which cannot extract features. Try {DEFAULT_MODEL}.")
    return EXTRACTORS[kind](kind, model, pixels, grid)


def extractor_of(description: Mapping[str, Any], model: str | None = None) -> Extractor:
    """Makes a store's extractor again, from `model` if its weights have moved."""
    extractor = make_extractor(
        model or description["model"], description["pixels"], description["grid"]
    )
    if extractor.description.get("weights") != description.get("weights"):
        raise UserError(
            f"{extractor.description['model']} does not have the weights that made this run's "
            f"features. Give the original {description['model']} with --model."
        )
    extractor.round_like(description)
    return extractor


def extractor_for(out: Path, options: FeatureOptions) -> Extractor:
    """Makes the extractor that adds to a store, at the revision and precision it began with."""
    if not store.is_store(out):
        return make_extractor(options.model, options.pixels, options.grid)
    began = store.read_header(out)["extractor"]
    same = began.get("model", "").rpartition("@")[0] == options.model
    extractor = make_extractor(
        began["model"] if same else options.model, options.pixels, options.grid
    )
    extractor.round_like(began)
    return extractor
