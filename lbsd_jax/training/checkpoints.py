"""Orbax checkpoints of plain named arrays, which fit any number of devices and hosts."""

import contextlib
import dataclasses
import logging
import shutil
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import jax
import numpy as np
import orbax.checkpoint as ocp
from jaxtyping import PyTree

from lbsd_jax import console
from lbsd_jax.core.models.backbone import Params
from lbsd_jax.errors import LbsdError, UserError, is_out_of_memory
from lbsd_jax.io import storage
from lbsd_jax.io.paths import plainly_named
from lbsd_jax.training import heap
from lbsd_jax.training.runs.folder import RunFolder
from lbsd_jax.training.spec import as_params

FORMAT = 1
_OUTDATED = ".outdated"
Arrays = dict[str, np.ndarray]

# Orbax logs fifty lines a save, and tracebacks for what we report in one line.
logging.getLogger("absl").addFilter(lambda record: "orbax" not in record.pathname)


@dataclasses.dataclass
class Progress:
    """How far training has come."""

    step: int = 0
    history: list[dict[str, float]] = dataclasses.field(default_factory=list)  # A line an epoch.
    sums: dict[str, float] = dataclasses.field(default_factory=dict)  # Of the epoch under way.
    best: dict[str, float] | None = None  # The selected `step`, with its `epoch` and `score`.


def _name(path: Any) -> str:
    return jax.tree_util.keystr(path, simple=True, separator=":")


def named(tree: PyTree) -> Arrays:
    """Returns a tree's arrays by their paths. On a CPU they are views, which Orbax will copy."""
    return {_name(path): np.asarray(leaf) for path, leaf in jax.tree.leaves_with_path(tree)}


def checksum(arrays: Mapping[str, np.ndarray]) -> int:
    return storage.checksum(arrays[name] for name in sorted(arrays))


def fill(template: PyTree, arrays: Mapping[str, np.ndarray]) -> PyTree:
    """Puts named arrays into the structure of `template`."""
    return jax.tree.map_with_path(lambda path, _: arrays[_name(path)], template)


def _only_this_host() -> Any:
    """Returns options under which Orbax waits for no other host, since one writes everything."""
    host = jax.process_index()
    return ocp.options.MultiprocessingOptions(
        primary_host=host, active_processes={host}, barrier_sync_key_prefix=f"host{host}"
    )


def saved_steps(folder: Path) -> list[int]:
    """Returns the saved steps in order, damaged ones too, which Orbax's own list can pass over."""
    return sorted(int(path.name) for path in folder.glob("*") if path.name.isdigit())


def read(folder: Path, step: int, *items: str) -> tuple[Progress, list[Arrays]]:
    """Reads a step's progress and the named items, `params` or `optimizer`, checking each."""
    options = {"multiprocessing_options": _only_this_host()}
    try:
        meta = ocp.JsonCheckpointHandler(**options).restore(folder / f"{step}/meta")
        if meta["format"] > FORMAT:
            raise UserError(f"{folder} has checkpoints of a later release. Upgrade lbsd-jax.")
        reader = ocp.Checkpointer(ocp.PyTreeCheckpointHandler(**options), **options)
        with plainly_named(folder) as plain, reader:
            restored = {item: reader.restore(plain / f"{step}/{item}") for item in items}
        if any(checksum(arrays) != meta["checksums"][item] for item, arrays in restored.items()):
            raise ValueError("a checksum differs")
        return Progress(**meta["progress"]), list(restored.values())
    except Exception as error:  # Orbax and TensorStore raise many kinds.
        if isinstance(error, UserError) or is_out_of_memory(error):
            raise
        raise storage.Damaged(
            folder / str(step), "it is not the checkpoint that was saved"
        ) from error


def read_newest(folder: Path, *items: str) -> tuple[Progress, list[Arrays]] | None:
    """Reads the newest checkpoint that is whole, or returns None if none was ever saved."""
    steps = saved_steps(folder)
    for step in reversed(steps):
        try:
            return read(folder, step, *items)
        except storage.Damaged:
            if step != steps[0]:
                console.warn(
                    f"The checkpoint {folder / str(step)} is damaged; using the one before it."
                )
    if steps:
        raise UserError(
            f"Every checkpoint in {folder} is damaged. Restore the folder from a copy, or "
            f"{RunFolder(folder.parent).how_to_repeat}."
        )
    return None


def read_selected(folder: Path) -> tuple[Progress, tuple[Params, ...]]:
    """Returns the newest progress, and the students' parameters at the step that it selects."""
    if (newest := read_newest(folder, "params")) is None:
        run = RunFolder(folder.parent)
        raise UserError(
            f"{run} has no checkpoint. Restore {folder} from a copy, or {run.how_to_repeat}."
            if run.finished
            else f"{run} has no checkpoint yet. Run its command again to train it."
        )
    progress, (params,) = newest
    if progress.best and progress.best["step"] != progress.step:
        _, (params,) = read(folder, int(progress.best["step"]), "params")
    return progress, as_params(params)


def _discard(folder: Path) -> None:
    """Empties files before it deletes them: on Google Drive, deleted ones keep their space."""
    for step in folder.glob("*"):
        for path in step.rglob("*"):
            if path.is_file() and path.lstat().st_nlink == 1 and not path.is_symlink():
                path.write_bytes(b"")  # Unless it is also someone's copy.
        shutil.rmtree(step)


class Saver(ocp.checkpoint_managers.PreservationPolicy):
    """Saves in the background. It keeps the two newest steps and those that they select."""

    def __init__(self, folder: Path, progress: Progress) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        for step in saved_steps(folder):
            if step > progress.step:  # Unreadable, but not ours to destroy.
                aside = len(list(folder.glob("damaged-*")))
                (folder / str(step)).rename(folder / f"damaged-{aside}-step-{step}")
        _discard(folder / _OUTDATED)
        self._folder, self._saved = folder, progress.step
        self._selected = [progress.best["step"]] if progress.best else []
        options = ocp.CheckpointManagerOptions(
            preservation_policy=self,
            cleanup_tmp_directories=True,
            todelete_subdir=_OUTDATED,
            create=False,
            multiprocessing_options=_only_this_host(),
        )
        self._link = contextlib.ExitStack()
        plain = self._link.enter_context(plainly_named(folder))
        self._manager = ocp.CheckpointManager(plain, options=options)

    def should_preserve(self, checkpoints: Any, *, context: Any) -> list[bool]:
        steps = [checkpoint.step for checkpoint in checkpoints]
        return [step in (*sorted(steps)[-2:], *self._selected) for step in steps]

    def save(self, progress: Progress, params: PyTree, optimizer: PyTree) -> None:
        """Starts to save a step. Raises `FloatingPointError` if a weight is not finite."""
        if progress.step == self._saved:
            return
        items = {"params": named(params), "optimizer": named(optimizer)}
        if not all(np.isfinite(array).all() for array in items["params"].values()):
            raise FloatingPointError
        if progress.best:
            self._selected = [*self._selected[-1:], progress.best["step"]]
        meta = {"format": FORMAT, "progress": dataclasses.asdict(progress)}
        meta["checksums"] = {name: checksum(arrays) for name, arrays in items.items()}
        args = {name: ocp.args.PyTreeSave(arrays) for name, arrays in items.items()}
        size = sum(array.nbytes for arrays in items.values() for array in arrays.values())
        with self._reporting():
            self._manager.wait_until_finished()
            _discard(self._folder / _OUTDATED)
            storage.require_space(self._folder, size)
            composite = ocp.args.Composite(meta=ocp.args.JsonSave(meta), **args)
            # Orbax's copies must not lie beside the last step's scratch memory, or the next one's.
            if is_large := heap.is_large_on_cpu(items):
                heap.return_freed_memory()
            self._manager.save(progress.step, args=composite, force=True)
            if is_large:
                self._manager.wait_until_finished()
                heap.return_freed_memory()
        self._saved = progress.step

    def close(self) -> None:
        with self._link, self._reporting():
            self._manager.close()
            _discard(self._folder / _OUTDATED)
            shutil.rmtree(self._folder / _OUTDATED, ignore_errors=True)

    @contextlib.contextmanager
    def _reporting(self) -> Iterator[None]:
        try:
            yield
        except (OSError, ValueError) as error:  # TensorStore reports a full disk as a ValueError.
            cause = getattr(error, "strerror", None) or str(error).partition(" [")[0][-200:]
            raise LbsdError(
                f"A checkpoint could not be written in {self._folder} ({cause}). The last one is "
                "whole: free some disk space, and run the same command again."
            ) from error
