"""Pretrained models' files, from a local folder or the Hugging Face hub."""

import logging
from pathlib import Path
from typing import Any

import numpy as np

from lbsd_jax.errors import UserError
from lbsd_jax.io import files, json_files, torch_files


def model_file(model: str, name: str) -> Path:
    """Returns one file of a model, downloading it the first time."""
    folder = Path(model).expanduser()
    if folder.is_dir():
        if not (folder / name).is_file():
            raise UserError(
                f"{folder} has no {name}. Save the model and its tokeniser there with "
                "`save_pretrained`, in safetensors form."
            )
        return folder / name
    import huggingface_hub

    logging.getLogger("huggingface_hub").setLevel(logging.ERROR)
    try:
        path = huggingface_hub.try_to_load_from_cache(model, name)
        return Path(path if isinstance(path, str) else huggingface_hub.hf_hub_download(model, name))
    except Exception as error:  # The hub's client has many, from several HTTP libraries.
        raise UserError(
            f"{model} is not a folder, and its {name} could not be fetched from the Hugging Face "
            f"hub ({type(error).__name__}). Check the name, or give a folder that holds the model."
        ) from error


def lacks_locally(model: str, name: str) -> bool:
    """Tells whether the model is a folder without this file."""
    return Path(model).expanduser().is_dir() and not Path(model, name).expanduser().is_file()


def model_config(model: str) -> dict[str, Any]:
    path = model_file(model, "config.json")
    config = json_files.read_json(files.Source(path))
    if not isinstance(config, dict):
        raise UserError(f"{path} is not a model's configuration. Download the model again.")
    return config


def model_weights(model: str, only: str = "") -> dict[str, np.ndarray]:
    """Returns, as float32, the weights whose published names contain `only`."""
    try:
        path = model_file(model, "model.safetensors")
    except UserError as absent:
        try:  # Older models were published only in PyTorch's own format.
            path = model_file(model, "pytorch_model.bin")
        except UserError:
            raise absent from None
        with files.decoding(path):
            tensors = torch_files.read_pth(path.read_bytes(), path).items()
            return {name: np.array(x, np.float32) for name, x in tensors if only in name}
    import safetensors  # It reads bfloat16 since `torch_files` has taught NumPy that type.

    with files.decoding(path), safetensors.safe_open(path, "numpy") as file:
        names = [name for name in file.offset_keys() if only in name]
        return {name: np.asarray(file.get_tensor(name), np.float32) for name in names}
