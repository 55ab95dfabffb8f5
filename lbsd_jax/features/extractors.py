"""Extractors turn pictures into a grid of regions. A store records which one filled it."""

import abc
import zlib
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from jaxtyping import Float
from PIL import Image

from lbsd_jax.errors import UserError
from lbsd_jax.io import hub

DEFAULT_MODEL = "facebook/dinov2-small"
IMPORTED = {"kind": "imported"}
_IMAGENET_MEAN = np.array([0.485, 0.456, 0.406], np.float32)
_IMAGENET_STD = np.array([0.229, 0.224, 0.225], np.float32)


class Extractor(abc.ABC):
    """Sees a picture whole, squeezed to a square of `pixels`, as `grid` x `grid` regions."""

    pixels: int
    grid: int
    size: int
    description: dict[str, Any]  # Enough to make this extractor again.
    batch_size = 8

    @abc.abstractmethod
    def encode(
        self, squares: Float[np.ndarray, "batch side side 3"]
    ) -> Float[np.ndarray, "batch regions size"]:
        """Encodes pixels that lie between 0 and 1."""

    def square(self, picture: Image.Image) -> Float[np.ndarray, "side side 3"]:
        resized = picture.resize((self.pixels, self.pixels), Image.Resampling.BICUBIC)
        return np.asarray(resized, np.float32) / 255

    def __call__(self, squares: Sequence[np.ndarray]) -> Float[np.ndarray, "batch regions size"]:
        # Always one shape: one compilation, and the same bits wherever a batch begins.
        batch = np.zeros((self.batch_size, self.pixels, self.pixels, 3), np.float32)
        for target, square in zip(batch, squares, strict=False):
            target[:] = square
        return np.asarray(self.encode(batch))[: len(squares)]

    def boxes(self) -> Float[np.ndarray, "regions 4"]:
        y, x = np.divmod(np.arange(self.grid**2), self.grid)
        return np.stack([x, y, x + 1, y + 1], axis=1) / self.grid


class PixelExtractor(Extractor):
    """Needs no model: each region is its own pixels. It serves the built-in scenes."""

    def __init__(self, pixels: int, grid: int) -> None:
        if pixels % grid:
            raise UserError(f"--pixels={pixels} must be a multiple of --grid={grid}.")
        self.pixels, self.grid, self.size = pixels, grid, 3 * (pixels // grid) ** 2
        self.description = {"kind": "pixels", "model": "pixels", "pixels": pixels, "grid": grid}

    def encode(self, squares: np.ndarray) -> np.ndarray:
        cell = self.pixels // self.grid
        cells = squares.reshape(-1, self.grid, cell, self.grid, cell, 3).swapaxes(2, 3)
        return 4 * (cells.reshape(len(squares), self.grid**2, self.size) - 0.5)


class Dinov2Extractor(Extractor):
    """DINOv2's patch tokens, averaged over each cell of the grid."""

    def __init__(self, model: str, pixels: int, grid: int) -> None:
        import jax

        from lbsd_jax.models import dinov2, pretrained

        config = hub.model_config(model)
        if config.get("model_type") != "dinov2" or config.get("use_swiglu_ffn"):
            raise UserError(f"{model} is not a small, base or large DINOv2. Try {DEFAULT_MODEL}.")
        if pixels % (config["patch_size"] * grid):
            raise UserError(
                f"--pixels={pixels} must be a multiple of {config['patch_size'] * grid}: "
                f"--grid={grid} cells of whole {config['patch_size']}-pixel patches."
            )
        weights = hub.model_weights(model)
        network = dinov2.Dinov2(config)
        blank = np.zeros((1, pixels, pixels, 3), np.float32)
        shapes = jax.eval_shape(network.init, jax.random.key(0), blank)["params"]
        loaded = dinov2.dinov2_params(
            pretrained.PretrainedWeights(model, weights, "dinov2."), config
        )
        self._params = jax.device_put(pretrained.overlay(shapes, loaded, model))
        self._apply = jax.jit(lambda params, x: network.apply({"params": params}, x))
        self.pixels, self.grid, self.size = pixels, grid, config["hidden_size"]
        self.batch_size = 8 if jax.default_backend() == "cpu" else 64
        checksum = 0
        for leaf in jax.tree.leaves(loaded):
            checksum = zlib.crc32(leaf.tobytes(), checksum)
        self.description = {"kind": "dinov2", "model": model, "pixels": pixels, "grid": grid}
        self.description["weights"] = checksum

    def encode(self, squares: np.ndarray) -> np.ndarray:
        tokens = np.asarray(self._apply(self._params, (squares - _IMAGENET_MEAN) / _IMAGENET_STD))
        cell = round((tokens.shape[1] - 1) ** 0.5) // self.grid
        cells = tokens[:, 1:].reshape(-1, self.grid, cell, self.grid, cell, self.size)
        return cells.mean(axis=(2, 4)).reshape(-1, self.grid**2, self.size)


def make_extractor(model: str = DEFAULT_MODEL, pixels: int = 168, grid: int = 6) -> Extractor:
    if min(pixels, grid) < 1:
        raise UserError("--pixels and --grid must be at least 1.")
    if model == "pixels":
        return PixelExtractor(pixels, grid)
    return Dinov2Extractor(model, pixels, grid)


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
    return extractor
