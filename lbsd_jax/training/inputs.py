"""Fingerprints of what a run reads beside its data: the user's code, and pretrained weights."""

import functools
from pathlib import Path
from typing import Any

from lbsd_jax.config import Config
from lbsd_jax.io import files, hub, storage
from lbsd_jax.io.paths import local
from lbsd_jax.training.backbones.base import BACKBONES
from lbsd_jax.training.methods import METHODS
from lbsd_jax.training.recipes import earlier_start
from lbsd_jax.training.runs.folder import RunFolder
from lbsd_jax.training.runs.identity import RunIdentity

_SKIP_THOUGHTS = ("dictionary.txt", "utable.npy", "uni_skip.npz")
_REVISION = "the encoder's revision"
_ENCODER = ("config.json", "*.safetensors", "*.bin", "vocab.txt", "tokenizer.json", "spiece.model")


def planned_identity(config: Config) -> RunIdentity:
    """Returns a run's identity, as far as it is known without its data and its teacher."""
    inputs: dict[str, Any] = {}
    inputs |= METHODS.fingerprints(config.students) | BACKBONES.fingerprints([config.backbone])
    inputs["hints"] = storage.file_digest(files.single(config.hints).path) if config.hints else None
    inputs["skip-thought weights"] = True if config.skip_thoughts else None
    users_methods = set(config.students + config.train_teacher).difference(METHODS.built_in)
    defaults = METHODS.options(sorted(users_methods), {})
    return RunIdentity(config, inputs, None, defaults, weights_fingerprint(config))


def encoder_revision(config: Config, teacher: RunFolder | None) -> dict[str, str]:
    """Keeps a hub encoder at the commit that a run, its row or its teacher began with.

    Returns that commit as an input, unless the earlier run has none: its seeds must still pool.
    """
    if not config.encoder or local(config.encoder).is_dir():
        return {}
    earlier = earlier_start(config, config.backbone) or teacher
    if earlier and earlier.config.encoder == config.encoder:
        began_with = earlier.record["made_by"][0].get("encoder", "")
        if commit := began_with.partition("@")[2]:
            hub.pin(config.encoder, commit)
        return {_REVISION: commit} if _REVISION in earlier.identity.inputs else {}
    hub.model_config(config.encoder)
    return {_REVISION: hub.pinned(config.encoder).partition("@")[2]}


def used_imports(config: Config) -> tuple[str, ...]:
    """Returns those of the imported files that define the run's methods or its backbone."""
    used = METHODS.files(config.students + config.train_teacher)
    used |= BACKBONES.files([config.backbone])
    return tuple(path for path in dict.fromkeys(config.imports) if path in used)


@functools.cache
def _digest(path: Path, size: int, changed: int) -> str:
    """Returns a file's digest. A study asks for each run, so it is read once until it changes."""
    return storage.file_digest(path)


def weights_fingerprint(config: Config) -> str | None:
    """Returns a fingerprint of the pretrained weights that the run takes from a folder, if any."""
    digests = []
    for folder, patterns in ((config.skip_thoughts, _SKIP_THOUGHTS), (config.encoder, _ENCODER)):
        if not folder:
            continue
        for path in sorted(path for pattern in patterns for path in local(folder).glob(pattern)):
            status = path.stat()
            digests.append(_digest(path.absolute(), status.st_size, status.st_ctime_ns))
    return storage.digest(digests) if digests else None
