"""Fills a store: from photographs, through an extractor, or from any other kind of source."""

from collections.abc import Sequence
from pathlib import Path

from lbsd_jax import console
from lbsd_jax.data import store
from lbsd_jax.data.features import importing, layouts, objects
from lbsd_jax.data.features.extractors.base import extractor_for
from lbsd_jax.data.features.importing import Check, Job, origin_of
from lbsd_jax.data.pictures import is_photo
from lbsd_jax.data.request import FeatureOptions
from lbsd_jax.errors import UserError
from lbsd_jax.io import embedded, files, photos
from lbsd_jax.io.embedded import Embedded
from lbsd_jax.io.paths import local

_PHOTOS_PER_COMMIT = 128


def _extract(sources: list[files.Source], job: Job) -> None:
    """Adds the photographs that the store lacks, or that have changed."""
    by_name: dict[str, files.Source] = {}
    for source in sources:
        first = by_name.setdefault(job.names[source], source)
        if first != source and not isinstance(source, Embedded):
            raise UserError(
                f"{first} and {source} have one name. Give the folder that "
                "holds both, unpacked, so that their subfolders tell them apart."
            )
    extractor = extractor_for(job.out, job.options)
    origins = {name: origin_of(source) for name, source in by_name.items()}
    with store.appending(job.out, extractor.description) as writer:
        todo = [name for name in origins if writer.rows_done(origins[name]) is not None]
        # A table's picture is named after its bytes, so it cannot have changed.
        todo = [n for n in todo if not (n in writer.entries and isinstance(by_name[n], Embedded))]
        importing.check_images(writer, [(name, origins[name].source) for name in todo], job)
        todo.sort(key=lambda name: name not in writer.entries)  # A collision is refused early.
        importing.check_space(job.out, len(todo) * len(extractor.boxes()) * extractor.size * 2)
        total, done = len(by_name), len(by_name) - len(todo)
        with console.progress("extracting", total=total, initial=done, unit=" images") as bar:
            for start in range(0, len(todo), extractor.batch_size):
                batch, squares = todo[start : start + extractor.batch_size], {}
                for name in batch:
                    with importing.skipping_bad_rows(job):
                        squares[name] = extractor.square(photos.read_photo(by_name[name]))
                for name, regions in zip(squares, extractor(list(squares.values())), strict=True):
                    writer.add(store.Image(name, regions, extractor.boxes()), origins[name], None)
                if start % _PHOTOS_PER_COMMIT == 0:
                    writer.commit()
                bar.update(len(batch))


def _names(roots: Sequence[Path]) -> dict[files.Source, str]:
    """Names each file by its path below the folder, or within the archive, that the user gave."""
    names = {}
    for root in roots:
        folder = root if root.is_dir() else root.parent
        for source in embedded.walk(root):
            names[source] = source.member or source.path.relative_to(folder).as_posix()
    return names


def _add(job: Job) -> None:
    photographs = dict.fromkeys(filter(is_photo, job.names))
    others = [source for source in job.names if source not in photographs]
    ready = {source: file for source in others if (file := layouts.feature_file(source, job))}
    annotated = objects.find([source for source in others if source not in ready], job)
    titles = ("photographs", "feature files", "annotated objects")
    present = zip(titles, ([*photographs], [*ready], [*annotated]), strict=True)
    kinds = [f"{title} ({sources[0]})" for title, sources in present if sources]
    if not kinds:
        raise UserError(
            f"{', '.join(map(str, job.roots))}: no photographs or features here. Known layouts are "
            "bottom-up TSV, HDF5, folders of .npz, .npy, .bin or .pth files, and COCO's "
            "instances_*.json."
        )
    if len(kinds) > 1:
        raise UserError(
            f"There are both {' and '.join(kinds)}. A store holds one kind: give only "
            "one. To draw attention on photographs, give them to `lbsd report --images`."
        )
    if photographs:
        _extract(list(photographs), job)
    elif ready:
        importing.add_files(list(ready.values()), job)
    else:
        objects.add([file for file in annotated.values() if file], job)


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
