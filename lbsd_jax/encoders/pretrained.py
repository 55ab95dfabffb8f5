"""Reading published PyTorch weights into our parameter trees."""

import math
from collections.abc import Mapping

import numpy as np
from flax import traverse_util

from lbsd_jax.core.models.backbone import Params
from lbsd_jax.errors import UserError


class PretrainedWeights:
    """A model's weights by their published names, with or without the model's prefix."""

    def __init__(self, model: str, weights: Mapping[str, np.ndarray], prefix: str) -> None:
        self._model = model
        self._weights = {}
        for name, value in weights.items():
            name = name.replace(".gamma", ".weight").replace(".beta", ".bias")  # In older BERTs.
            self._weights[name.removeprefix(prefix)] = value

    def __contains__(self, name: str) -> bool:
        return name in self._weights

    def __getitem__(self, name: str) -> np.ndarray:
        if name not in self._weights:
            raise UserError(
                f"The weights of {self._model} have no {name}, so they do not fit this model. "
                "Check that its config.json and model.safetensors belong together."
            )
        return self._weights[name]

    def linear(self, name: str) -> Params:
        """Returns a dense layer, or a convolution over whole patches as one."""
        weight = self[f"{name}.weight"]
        if weight.ndim > 2:
            weight = weight.reshape(len(weight), math.prod(weight.shape[1:]))
        return {"kernel": weight.T, "bias": self[f"{name}.bias"]}

    def linears(self, prefix: str, **published_names: str) -> Params:
        """Returns several dense layers, each under its keyword."""
        return {key: self.linear(f"{prefix}.{name}") for key, name in published_names.items()}

    def norm(self, name: str) -> Params:
        return {"scale": self[f"{name}.weight"], "bias": self[f"{name}.bias"]}


def overlay(params: Params, loaded: Params, origin: str) -> Params:
    """Returns `params` with the loaded arrays in their places, refusing any of another shape."""
    flat = traverse_util.flatten_dict(params, sep="/")
    for name, value in traverse_util.flatten_dict(loaded, sep="/").items():
        if value.shape != flat[name].shape:
            raise UserError(
                f"The weights of {origin} do not fit the model: {name} is {list(value.shape)}, "
                f"and the model needs {list(flat[name].shape)}. Use the sizes they were made with."
            )
        flat[name] = np.asarray(value, flat[name].dtype)
    return traverse_util.unflatten_dict(flat, sep="/")
