"""Pretrained models' files, from a local folder or the Hugging Face hub, as NAME[@REVISION]."""

import contextlib
import logging
import re
from pathlib import Path
from typing import Any

import numpy as np

from lbsd_jax.errors import UserError
from lbsd_jax.io import files, json_files, paths, pickles, storage

# Older models were published only in PyTorch's own format. An index names the shards.
_WEIGHTS = ["model.safetensors", "model.safetensors.index.json"]
_WEIGHTS += ["pytorch_model.bin", "pytorch_model.bin.index.json"]
_DATA_FILE = re.compile(r"\.(jsonl?|[ct]sv|txt|xlsx|parquet|gz|zip)$", re.IGNORECASE)
_commits: dict[str, str | None] = {}  # A model's first file fixes the revision of all its others.


def is_hub_name(text: str) -> bool:
    """Tells OWNER/NAME from a path, even from that of a file which is not there."""
    is_shaped = re.fullmatch(r"\w[\w.-]*/[\w.-]+(@\S+)?", text) and not _DATA_FILE.search(text)
    return bool(is_shaped) and not Path(text).parent.exists()


def _remedy(error: Exception, repository: str) -> str:
    from huggingface_hub import constants, errors

    if constants.HF_HUB_OFFLINE:
        return "HF_HUB_OFFLINE is set, and the file is not in the cache. Unset it"
    if isinstance(error, errors.GatedRepoError):
        return f"Accept the terms of {repository} on its page and log in with `hf auth login`"
    if isinstance(error, errors.RepositoryNotFoundError | errors.HFValidationError):
        return "Check the name, and log in with `hf auth login` if the model is private"
    if isinstance(error, errors.RevisionNotFoundError):
        return "Check the revision after the @"
    # Without a connection the client says that the file is not in the cache.
    is_offline = isinstance(error, errors.LocalEntryNotFoundError)
    if isinstance(error, errors.EntryNotFoundError) and not is_offline:
        return "The model has no such file. Choose another model"
    return "The hub did not answer. Check the connection and try again"


def first_file(model: str, *names: str) -> Path:
    """Returns the first of these files that a model has. The error names the first."""
    for name in names:
        with contextlib.suppress(UserError):
            return model_file(model, name)
    return model_file(model, names[0])


def model_file(model: str, name: str) -> Path:
    """Returns one file of a model, downloading it the first time."""
    folder = paths.local(model)
    if folder.is_dir():
        if not (folder / name).is_file():
            raise UserError(
                f"{folder} has no {name}. Save the model and its tokeniser there with "
                "`save_pretrained`, in safetensors form."
            )
        return folder / name
    import huggingface_hub

    logging.getLogger("huggingface_hub").setLevel(logging.ERROR)
    repository, _, wanted = model.partition("@")
    revision = _commits.get(model) or wanted or None
    try:
        # It asks the hub what a branch holds now, and goes by the cache only if nothing answers.
        path = huggingface_hub.hf_hub_download(repository, name, revision=revision)
    except Exception as error:  # The hub's client has many, from several HTTP libraries.
        raise UserError(
            f"{model} is not a folder, and its {name} could not be fetched from the Hugging Face "
            f"hub ({type(error).__name__}). {_remedy(error, repository)}, or give a folder that "
            "holds the model."
        ) from error
    pin(model, _commits.get(model) or Path(path).parent.name)  # The cache names it by its commit.
    return Path(path)


def pin(model: str, commit: str | None) -> None:
    """Makes every later file of this model come from that commit, or else from the newest one."""
    _commits[model] = commit


def pinned(model: str) -> str:
    """Returns a name that will always give the files that this one has given."""
    return f"{model.partition('@')[0]}@{_commits[model]}" if _commits.get(model) else model


def model_config(model: str) -> dict[str, Any]:
    path = model_file(model, "config.json")
    config = json_files.read_json(files.Source(path))
    if not isinstance(config, dict):
        raise UserError(f"{path} is not a model's configuration. Download the model again.")
    return config


def _weight_files(model: str, only: str) -> list[Path]:
    path = first_file(model, *_WEIGHTS)
    if path.suffix != ".json":
        return [path]
    index = json_files.read_json(files.Source(path))
    with files.decoding(path):
        shards = {Path(shard).name for name, shard in index["weight_map"].items() if only in name}
    return [model_file(model, shard) for shard in sorted(shards)]


def fingerprint(model: str) -> str:
    """Returns a digest of a model's configuration and of all its weights, wherever they lie."""
    weights = [storage.file_digest(path) for path in _weight_files(model, "")]
    return storage.digest([model_config(model), weights])


def stamp(model: str) -> str:
    """Returns a quick digest that changes when a model's folder does. The hub's files never do."""
    folder = paths.local(model).absolute()
    sources = [files.Source(path) for path in sorted(folder.glob("*")) if path.is_file()]
    return storage.digest([[str(source), *source.stamp()] for source in sources])


def model_weights(model: str, only: str = "") -> dict[str, np.ndarray]:
    """Returns, as float32, the weights whose published names contain `only`."""
    import ml_dtypes  # noqa: F401  # It gives NumPy bfloat16.
    import safetensors

    weights: dict[str, np.ndarray] = {}
    for path in _weight_files(model, only):
        with files.decoding(path):
            if path.suffix == ".bin":
                tensors = pickles.read_pth(path.read_bytes(), path).items()
                weights |= {name: np.array(t, np.float32) for name, t in tensors if only in name}
                continue
            with safetensors.safe_open(path, "numpy") as file:
                names = [name for name in file.offset_keys() if only in name]
                weights |= {name: np.asarray(file.get_tensor(name), np.float32) for name in names}
    return weights
