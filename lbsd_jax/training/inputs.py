"""Fingerprints of what a run reads beside its data: the user's code, and pretrained weights."""

import functools
from pathlib import Path

from lbsd_jax.backbones.base import BACKBONES
from lbsd_jax.config import Config
from lbsd_jax.io import storage
from lbsd_jax.io.paths import local
from lbsd_jax.methods.base import METHODS

_SKIP_THOUGHTS = ("dictionary.txt", "utable.npy", "uni_skip.npz")
_ENCODER = ("config.json", "*.safetensors", "*.bin", "vocab.txt", "tokenizer.json", "spiece.model")


def code_inputs(config: Config) -> dict[str, str]:
    """Returns a fingerprint of each of the run's methods and backbones that is the user's own."""
    return METHODS.fingerprints(config.students) | BACKBONES.fingerprints([config.backbone])


def used_imports(config: Config) -> tuple[str, ...]:
    """Returns those of the imported files that define the run's methods or its backbone."""
    used = METHODS.files(config.students + config.train_teacher)
    used |= BACKBONES.files([config.backbone])
    return tuple(path for path in dict.fromkeys(config.imports) if path in used)


@functools.cache
def _digest(path: Path, size: int, changed: int) -> str:
    """A study asks about the same gigabytes for each run, so they are read once until changed."""
    return storage.file_digest(path)


def weights_fingerprint(config: Config) -> str | None:
    """Returns a fingerprint of the pretrained weights that the run takes from a folder, if any."""
    digests = []
    for folder, patterns in ((config.skip_thoughts, _SKIP_THOUGHTS), (config.encoder, _ENCODER)):
        if not folder:
            continue
        for path in sorted(path for pattern in patterns for path in local(folder).glob(pattern)):
            about = path.stat()
            digests.append(_digest(path.absolute(), about.st_size, about.st_ctime_ns))
    return storage.digest(digests) if digests else None
