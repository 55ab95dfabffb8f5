"""The table of sources that a store can be filled from, and the choice among them."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from lbsd_jax.data import store
from lbsd_jax.data.features import hdf5, importing, objects, per_image, photographs, tsv
from lbsd_jax.data.features.importing import Check, Job
from lbsd_jax.data.request import FeatureOptions
from lbsd_jax.errors import UserError
from lbsd_jax.io import embedded, files
from lbsd_jax.io.paths import local

Find = Callable[[list[files.Source], Job], Mapping[files.Source, Any]]
Add = Callable[[list[Any], Job], None]

# In turn, each `find` is given the files that are left, and returns those that it takes, each with
# what its `add` needs to store it. Only sources with the same `add` can share a store.
SOURCES: Sequence[tuple[str, Find, Add]] = (
    ("photographs", photographs.find, photographs.extract),
    ("feature files", hdf5.find, importing.add_files),
    ("feature files", per_image.find, importing.add_files),
    ("feature files", tsv.find, importing.add_files),
    ("annotated objects", objects.find, objects.add),
)


def _names(roots: Sequence[Path]) -> dict[files.Source, str]:
    """Names each file by its path below the folder, or within the archive, that the user gave."""
    names = {}
    for root in roots:
        folder = root if root.is_dir() else root.parent
        for source in embedded.walk(root):
            names[source] = source.member or source.path.relative_to(folder).as_posix()
    return names


def _add(job: Job) -> None:
    taken: dict[files.Source, Any] = {}
    kinds: dict[Add, str] = {}
    for kind, find, add in SOURCES:
        if recognised := find([source for source in job.names if source not in taken], job):
            taken |= recognised
            kinds.setdefault(add, f"{kind} ({next(iter(recognised))})")
    if not kinds:
        raise UserError(
            f"{', '.join(map(str, job.roots))}: no photographs or features here. Known layouts are "
            "bottom-up TSV, HDF5, folders of .npz, .npy, .bin or .pth files, and COCO's "
            "instances_*.json."
        )
    if len(kinds) > 1:
        raise UserError(
            f"There are both {' and '.join(kinds.values())}. A store holds one kind: give only "
            "one. To draw attention on photographs, give them to `lbsd report --images`."
        )
    (add,) = kinds
    add([taken[source] for source in job.names if source in taken], job)


def fill_store(
    paths: Sequence[str], out: Path, options: FeatureOptions, check: Check | None = None
) -> store.FeatureStore:
    """Fills the store `out` from other stores and from files, continuing any earlier call."""
    roots = []
    for root in map(local, paths):
        if store.is_store(root):
            importing.add_store(store.FeatureStore(root), out)
        else:
            roots.append(root)
    if roots:
        _add(Job(roots, _names(roots), out, options, check))
    return store.FeatureStore(out)
