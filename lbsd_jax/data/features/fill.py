"""Streams photographs or ready-made features into a store, and refuses early what would fail."""

import collections
import contextlib
import shutil
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from lbsd_jax import console
from lbsd_jax.data import store
from lbsd_jax.data.features import layouts, objects
from lbsd_jax.data.features.extractors.base import extractor_for
from lbsd_jax.data.features.layouts import Check, FeatureFile, Job, origin_of
from lbsd_jax.data.pictures import is_photo, read_photo
from lbsd_jax.data.request import FeatureOptions
from lbsd_jax.errors import UserError, some
from lbsd_jax.io import files, parquet
from lbsd_jax.io.parquet import Embedded
from lbsd_jax.io.paths import local

_PHOTOS_PER_COMMIT = 128
# Three extractions by one detector, which differ, by what their published files are called.
_EXTRACTIONS = {
    "Anderson et al.": "faster_rcnn_genome_36.tsv",
    "LXMERT": "_obj36.tsv",
    "LIP6": "2018-04-27_bottom-up-attention_fixed_36",
}


def _check_space(folder: Path, needed: int) -> None:
    free = shutil.disk_usage(folder).free
    if needed > free:
        raise UserError(
            f"{folder} needs about {needed / 1e9:.1f} GB more, and its disk has {free / 1e9:.1f} "
            "GB free. Free some space, or choose another --out."
        )


def _check_images(writer: store.StoreWriter, coming: Iterable[tuple[str, str]], job: Job) -> None:
    """Runs the job's check on the stored images and the coming ones, each a name and a path."""
    if job.check:
        new = {name: {"name": name, "source": path, "row": None} for name, path in coming}
        job.check(store.index_of(list((writer.entries | new).values())))


@contextlib.contextmanager
def _skipping_bad_rows(job: Job) -> Iterator[None]:
    """Turns a user's error inside into a warning, if --skip_bad_rows was given."""
    try:
        yield
    except UserError as error:
        if not job.options.skip_bad_rows:
            raise
        console.warn(f"Skipped. {error}")


def _add_rows(writer: store.StoreWriter, todo: Sequence[FeatureFile], job: Job) -> None:
    """Adds the rows that the store lacks, and warns of boxes that could not be used."""
    without_boxes = collections.defaultdict(list)
    with console.progress("importing", unit=" images") as bar:
        for file in todo:
            rows_done, has_several = writer.rows_done(file.origin) or 0, False
            for row in file.rows():
                has_several = row.number is not None
                if row.number is None or row.number > rows_done:
                    with _skipping_bad_rows(job):
                        image = row.decode()
                        writer.add(image, file.origin, row.number)
                        if image.boxes_lost:
                            without_boxes[image.boxes_lost].append(image.name)
                bar.update()
            if has_several:
                writer.finish(file.origin)
    for cause, names in without_boxes.items():
        console.warn(
            f"The boxes of {len(names):,} images are left out ({some(names)}): {cause}. "
            "Only pictures of attention need them."
        )


def _extraction(paths: Iterable[str], out: Path) -> dict[str, str]:
    """Returns whose published features these files are, as `source`, and refuses a mixture."""
    names = sorted({name for path in paths for name, mark in _EXTRACTIONS.items() if mark in path})
    if len(names) > 1:
        raise UserError(
            f"{out} would mix the features of {' and '.join(names)}, which were extracted apart. "
            "Give each a store of its own."
        )
    return {"source": names[0]} if names else {}


def _add_files(feature_files: Sequence[FeatureFile], job: Job, extractor: dict[str, Any]) -> None:
    """Adds whatever the store lacks of these files."""
    paths = [file.origin.source for file in feature_files]
    with store.appending(job.out, extractor | _extraction(paths, job.out)) as writer:
        _extraction([*paths, *(entry["source"] for entry in writer.entries.values())], job.out)
        todo = [file for file in feature_files if writer.rows_done(file.origin) is not None]
        coming = [(name, file.origin.source) for file in todo for name in file.names or ()]
        if all(file.names for file in todo):
            _check_images(writer, coming, job)
        # Namesakes go first, so that a collision is refused before the long work.
        counts = collections.Counter([*writer.entries, *(name for name, _ in coming)])
        todo.sort(key=lambda file: all(counts[name] == 1 for name in file.names or ()))
        stored = writer.bytes_from(file.origin for file in todo)
        _check_space(job.out, sum(file.stored_bytes for file in todo) - stored)
        _add_rows(writer, todo, job)


def _add_store(other: store.FeatureStore, out: Path) -> None:
    """Copies another store's images, each still under the file that it first came from."""
    with store.appending(out, other.extractor) as writer:
        origins = [store.Origin(entry["source"], entry["stamp"]) for entry in other.entries]
        _check_space(out, 2 * other.size * int(other.counts.sum()) - writer.bytes_from(origins))
        for row, origin in enumerate(console.progress("copying", iterable=origins, unit=" images")):
            rows_done, number = writer.rows_done(origin), other.entries[row]["row"]
            if rows_done is not None and (number is None or number > rows_done):
                writer.add(other.image(row), origin, number)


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
        _check_images(writer, [(name, origins[name].source) for name in todo], job)
        todo.sort(key=lambda name: name not in writer.entries)  # A collision is refused early.
        _check_space(job.out, len(todo) * len(extractor.boxes()) * extractor.size * 2)
        total, done = len(by_name), len(by_name) - len(todo)
        with console.progress("extracting", total=total, initial=done, unit=" images") as bar:
            for start in range(0, len(todo), extractor.batch_size):
                batch, squares = todo[start : start + extractor.batch_size], {}
                for name in batch:
                    with _skipping_bad_rows(job):
                        squares[name] = extractor.square(read_photo(by_name[name]))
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
        for source in parquet.walk(root):
            names[source] = source.member or source.path.relative_to(folder).as_posix()
    return names


def _add(job: Job) -> None:
    photographs = [source for source in job.names if is_photo(source)]
    others = [source for source in job.names if not is_photo(source)]
    ready = {source: file for source in others if (file := layouts.feature_file(source, job))}
    annotated = objects.find([source for source in others if source not in ready], job)
    present = {"photographs": photographs, "feature files": list(ready)}
    present["annotated objects"] = [file.source for file in annotated]
    kinds = [f"{kind} ({sources[0]})" for kind, sources in present.items() if sources]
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
        _extract(photographs, job)
    elif ready:
        _add_files(list(ready.values()), job, store.IMPORTED)
    else:
        feature_files, encoding = objects.to_import(annotated, job)
        _add_files(feature_files, job, encoding)


def fill_store(
    paths: Sequence[str], out: Path, options: FeatureOptions, check: Check | None = None
) -> store.FeatureStore:
    """Fills the store `out` from other stores and from files, continuing any earlier call."""
    roots = []
    for root in map(local, paths):
        if store.is_store(root):
            _add_store(store.FeatureStore(root), out)
        else:
            roots.append(root)
    if roots:
        _add(Job(roots, _names(roots), out, options, check))
    return store.FeatureStore(out)
