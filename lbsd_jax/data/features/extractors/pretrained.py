"""The pretrained extractors, DINOv2 and SigLIP 2."""

from typing import Any

import jax
import numpy as np
from PIL import Image

from lbsd_jax.core.models.products import frozen_network, gains_from_bfloat16
from lbsd_jax.data.features.extractors.base import DEFAULT_MODEL, EXTRACTORS, Extractor
from lbsd_jax.data.request import FeatureOptions
from lbsd_jax.encoders import dinov2, siglip
from lbsd_jax.encoders.pretrained import PretrainedWeights, overlay
from lbsd_jax.errors import UserError
from lbsd_jax.io import hub, storage

_MEAN = np.array([0.485, 0.456, 0.406], np.float32)  # Of ImageNet's pixels.
_STD = np.array([0.229, 0.224, 0.225], np.float32)


class Pretrained(Extractor):
    def load(self, network: Any, params: Any, model: str) -> None:
        """Checks a model's weights against the network, records them, and puts them on a device."""
        blank = np.zeros((1, self.pixels, self.pixels, 3), np.float32)
        shapes = jax.eval_shape(network.init, jax.random.key(0), blank)["params"]
        self._variables = jax.device_put({"params": overlay(shapes, params, model)})
        self.description["weights"] = storage.checksum(jax.tree.leaves(params))
        self.batch_size = 8 if jax.default_backend() == "cpu" else 64


@EXTRACTORS.register("dinov2")
class Dinov2(Pretrained):
    """DINOv2's patch tokens, averaged over each cell of the grid."""

    def __init__(self, kind: str, model: str, pixels: int, grid: int) -> None:
        super().__init__(kind, model, pixels, grid)
        config = hub.model_config(model)
        if config.get("use_swiglu_ffn"):
            raise UserError(f"{model} is not a small, base or large DINOv2. Try {DEFAULT_MODEL}.")
        if pixels % (config["patch_size"] * grid):
            raise UserError(
                f"--pixels={pixels} must be a multiple of {config['patch_size'] * grid}: "
                f"--grid={grid} cells of whole {config['patch_size']}-pixel patches."
            )
        network, self.size = dinov2.Dinov2(config), config["hidden_size"]
        weights = PretrainedWeights(model, hub.model_weights(model), "dinov2.")
        self.load(network, dinov2.dinov2_params(weights, config), model)
        self._apply = frozen_network(network.apply)

    def encode(self, squares: np.ndarray) -> np.ndarray:
        tokens = np.asarray(self._apply(self._variables, (squares - _MEAN) / _STD))
        cell = round((tokens.shape[1] - 1) ** 0.5) // self.grid
        cells = tokens[:, 1:].reshape(-1, self.grid, cell, self.grid, cell, self.size)
        return cells.mean(axis=(2, 4)).reshape(-1, self.grid**2, self.size)


def _geometry(model: str, tower: siglip.Tower, pixels: int, grid: int) -> tuple[int, int]:
    """Returns pixels and grid. DINOv2's defaults give way to the model's size and about 7 cells."""
    side, usual = tower.image_size // tower.patch_size, FeatureOptions()
    grids = [cells for cells in range(1, side + 1) if side % cells == 0]
    if pixels not in (usual.pixels, tower.image_size):
        raise UserError(f"{model} sees {tower.image_size} pixels. Leave out --pixels.")
    if grid not in (usual.grid, *grids):
        raise UserError(f"{model} has {side} x {side} patches. Give a --grid among {grids}.")
    return tower.image_size, grid if grid in grids else min(grids, key=lambda n: abs(n - 7))


@EXTRACTORS.register("siglip")
class Siglip(Pretrained):
    """The whole picture, then each cell of the grid, in the space of SigLIP 2's texts."""

    resampling = Image.Resampling.BILINEAR

    def __init__(self, kind: str, model: str, pixels: int, grid: int) -> None:
        tower = siglip.Tower.of(hub.model_config(model).get("vision_config", {}))
        super().__init__(kind, model, *_geometry(model, tower, pixels, grid))
        network, self.size = siglip.ImageTower(tower, self.grid), tower.hidden_size
        published = hub.model_weights(model, only="vision_model.")
        weights = PretrainedWeights(model, published, "vision_model.")
        self.load(network, siglip.image_params(weights, tower), model)
        self._apply = {mixed: frozen_network(network.apply, mixed) for mixed in (False, True)}
        if gains_from_bfloat16(jax.devices()[0]):
            self.description["precision"] = "bfloat16"

    def encode(self, squares: np.ndarray) -> np.ndarray:
        apply = self._apply["precision" in self.description]
        return np.asarray(apply(self._variables, 2 * squares - 1))

    def boxes(self) -> np.ndarray:
        return np.vstack([[0, 0, 1, 1], super().boxes()])
