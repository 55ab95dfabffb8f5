"""COCO's features by name, and the store that data sets with the same features share."""

import os
from collections.abc import Sequence
from pathlib import Path

from lbsd_jax import console
from lbsd_jax.data import store
from lbsd_jax.data.features.fill import fill_store
from lbsd_jax.data.features.layouts import Check
from lbsd_jax.data.request import Request
from lbsd_jax.errors import UserError
from lbsd_jax.io import storage
from lbsd_jax.io.download import Remote
from lbsd_jax.io.paths import local

BOTTOM_UP, PHOTOGRAPHS, OBJECTS = "bottom_up", "coco_photographs", "coco_objects"
_COCO = "http://images.cocodataset.org"
_LXMERT = [f"https://{host}.cs.unc.edu/data/lxmert_data/mscoco_imgfeat" for host in ("nlp", "nlp1")]
_LIP6 = "http://data.lip6.fr/cadene/block/coco/extract_rcnn"
# Each name's choices of files, in the order in which they are tried. A store holds only one.
FILES: dict[str, list[list[Remote]]] = {
    BOTTOM_UP: [
        [
            Remote("train2014_obj36.zip", _LXMERT, 17e9, 12.3e9),
            Remote("val2014_obj36.zip", _LXMERT, 8e9, 6e9),
        ],
        # Its size is not published. This is that of 36 x 2048 floats for each image.
        [Remote("2018-04-27_bottom-up-attention_fixed_36.tar", [_LIP6], 37e9, 18.3e9)],
    ],
    PHOTOGRAPHS: [
        [  # With room for SigLIP 2's features, which are larger than DINOv2's.
            Remote("train2014.zip", [f"{_COCO}/zips"], 13.5e9, 6.4e9),
            Remote("val2014.zip", [f"{_COCO}/zips"], 6.6e9, 3.1e9),
        ]
    ],
    OBJECTS: [[Remote("annotations_trainval2014.zip", [f"{_COCO}/annotations"], 253e6, 200e6)]],
}
_FILLED = ".filled"  # Marks a store that needs its downloads no longer.


def name_of(features: Sequence[str]) -> str | None:
    """Returns the name that --features gives, unless a file or a folder is called so."""
    for name in FILES:
        if [local(path).absolute() for path in features] == [Path.cwd() / name]:
            return None if Path(name).exists() else name
    return None


def store_folder(request: Request, sources: Sequence[Path]) -> Path:
    paths = [path.resolve() for path in sources]
    extra = [option for option in (request.axes, request.options) if option]
    options = [request.model, request.pixels, request.grid, *extra]
    tag = storage.digest([sorted(map(str, paths)), *options])
    return request.data_dir / "features" / f"{paths[0].name.partition('.')[0][:40]}-{tag[:8]}"


def _is_filled(request: Request, remotes: list[Remote]) -> bool:
    return (store_folder(request, [*map(request.download_path, remotes)]) / _FILLED).exists()


def _choices(request: Request, name: str) -> list[list[Remote]]:
    """Returns a name's choices of files, first any that is imported already, or downloaded."""

    def work_left(remotes: list[Remote]) -> tuple[bool, bool]:
        return not _is_filled(request, remotes), bool(request.lacking(remotes))

    return sorted(FILES[name], key=work_left)


def downloads(request: Request) -> list[Remote]:
    """Returns the files that the request's features are to be made from, if it names them."""
    name = name_of(request.features)
    remotes = _choices(request, name)[0] if name else []
    return [] if remotes and _is_filled(request, remotes) else remotes


def sources(request: Request) -> list[Path]:
    """Returns the paths that --features stands for, after any download."""
    name = name_of(request.features)
    if name is None:
        return [*map(local, request.features)]
    choices, failures = _choices(request, name), list[str]()
    if not (lacking := request.lacking(downloads(request))):
        return [*map(request.download_path, choices[0])]
    if not request.download:
        raise UserError(
            f"--features={name} needs {lacking[0].urls[0]}. Add --download, or get it another way "
            f"and put it at {request.download_path(lacking[0])}."
        )
    for remotes in choices:
        if failures:
            console.warn(f"{failures[-1]} Trying another extraction of {name}: {remotes[0].name}.")
        try:
            return [*map(request.fetch, remotes)]
        except UserError as error:
            failures.append(str(error))
    others = " or ".join(f"--features={other}" for other in FILES if other != name)
    raise UserError("\n".join([*failures, f"Or choose another kind of features: {others}."]))


def feature_store(request: Request, check: Check | None = None) -> store.FeatureStore:
    """Refers to a store, or fills one that data sets with the same sources share."""
    paths = sources(request)
    if len(paths) == 1 and store.is_store(paths[0]):
        return store.FeatureStore(paths[0].resolve())
    out, present = store_folder(request, paths), [path.exists() for path in paths]
    if (out / _FILLED).exists():  # Only photographs have a model that may have changed since.
        can_add = all(present) and name_of(request.features) == PHOTOGRAPHS
    else:
        can_add = any(present)
    if store.is_store(out) and not (can_add and os.access(out, os.W_OK)):
        return store.FeatureStore(out)
    features = fill_store([*map(str, paths)], out, request, check)
    if name_of(request.features):
        (out / _FILLED).touch()
    return features
