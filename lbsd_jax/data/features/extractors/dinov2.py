"""DINOv2's patch tokens, averaged over each cell of the grid."""

import jax
import numpy as np

from lbsd_jax.core.models.products import frozen_network
from lbsd_jax.data.features.extractors.base import DEFAULT_MODEL, EXTRACTORS, Extractor
from lbsd_jax.encoders import dinov2
from lbsd_jax.encoders.pretrained import PretrainedWeights, overlay
from lbsd_jax.errors import UserError
from lbsd_jax.io import hub, storage

_IMAGENET_MEAN = np.array([0.485, 0.456, 0.406], np.float32)
_IMAGENET_STD = np.array([0.229, 0.224, 0.225], np.float32)


@EXTRACTORS.register("dinov2")
class Dinov2(Extractor):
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
        network, blank = dinov2.Dinov2(config), np.zeros((1, pixels, pixels, 3), np.float32)
        shapes = jax.eval_shape(network.init, jax.random.key(0), blank)["params"]
        weights = PretrainedWeights(model, hub.model_weights(model), "dinov2.")
        loaded = dinov2.dinov2_params(weights, config)
        self._params = jax.device_put(overlay(shapes, loaded, model))
        self._apply = frozen_network(lambda params, x: network.apply({"params": params}, x))
        self.size = config["hidden_size"]
        self.batch_size = 8 if jax.default_backend() == "cpu" else 64
        self.description["weights"] = storage.checksum(jax.tree.leaves(loaded))

    def encode(self, squares: np.ndarray) -> np.ndarray:
        tokens = np.asarray(self._apply(self._params, (squares - _IMAGENET_MEAN) / _IMAGENET_STD))
        cell = round((tokens.shape[1] - 1) ** 0.5) // self.grid
        cells = tokens[:, 1:].reshape(-1, self.grid, cell, self.grid, cell, self.size)
        return cells.mean(axis=(2, 4)).reshape(-1, self.grid**2, self.size)
