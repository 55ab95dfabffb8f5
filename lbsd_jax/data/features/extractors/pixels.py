"""An extractor that needs no model: each region is its own pixels."""

import numpy as np

from lbsd_jax.data.features.extractors.base import EXTRACTORS, Extractor
from lbsd_jax.errors import UserError


@EXTRACTORS.register("pixels")
class Pixels(Extractor):
    def __init__(self, kind: str, model: str, pixels: int, grid: int) -> None:
        super().__init__(kind, model, pixels, grid)
        if pixels % grid:
            raise UserError(f"--pixels={pixels} must be a multiple of --grid={grid}.")
        self.size = 3 * (pixels // grid) ** 2

    def encode(self, squares: np.ndarray) -> np.ndarray:
        cell = self.pixels // self.grid
        cells = squares.reshape(-1, self.grid, cell, self.grid, cell, 3).swapaxes(2, 3)
        return 4 * (cells.reshape(len(squares), self.grid**2, self.size) - 0.5)
