"""SigLIP 2's image tower: the whole picture, then each cell of the grid, in its texts' space."""

import jax
import numpy as np
from PIL import Image

from lbsd_jax.core.models.products import frozen_network, gains_from_bfloat16
from lbsd_jax.data.features.extractors.base import EXTRACTORS, Extractor
from lbsd_jax.data.request import FeatureOptions
from lbsd_jax.encoders import siglip
from lbsd_jax.encoders.pretrained import PretrainedWeights, overlay
from lbsd_jax.errors import UserError
from lbsd_jax.io import hub, storage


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
class Siglip(Extractor):
    resampling = Image.Resampling.BILINEAR

    def __init__(self, kind: str, model: str, pixels: int, grid: int) -> None:
        tower = siglip.Tower.of(hub.model_config(model).get("vision_config", {}))
        super().__init__(kind, model, *_geometry(model, tower, pixels, grid))
        network = siglip.ImageTower(tower, self.grid)
        blank = np.zeros((1, self.pixels, self.pixels, 3), np.float32)
        shapes = jax.eval_shape(network.init, jax.random.key(0), blank)["params"]
        published = hub.model_weights(model, only="vision_model.")
        loaded = siglip.image_params(PretrainedWeights(model, published, "vision_model."), tower)
        self._variables = jax.device_put({"params": overlay(shapes, loaded, model)})
        self._apply = {mixed: frozen_network(network.apply, mixed) for mixed in (False, True)}
        if gains_from_bfloat16(jax.devices()[0]):
            self.description["precision"] = "bfloat16"
        self.size, self.batch_size = tower.hidden_size, 8 if jax.default_backend() == "cpu" else 64
        self.description["weights"] = storage.checksum(jax.tree.leaves(loaded))

    def encode(self, squares: np.ndarray) -> np.ndarray:
        apply = self._apply["precision" in self.description]
        return np.asarray(apply(self._variables, 2 * squares - 1))

    def boxes(self) -> np.ndarray:
        return np.vstack([[0, 0, 1, 1], super().boxes()])
