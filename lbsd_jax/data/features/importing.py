"""Streams ready-made features into a store, and refuses early whatever would fail late."""

import collections
import contextlib
import shutil
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from lbsd_jax import console
from lbsd_jax.data import store
from lbsd_jax.data.image_ids import ImageIndex
from lbsd_jax.data.request import Axes, FeatureOptions
from lbsd_jax.data.store import Image, Origin
from lbsd_jax.errors import UserError, some
from lbsd_jax.io import files

# Three extractions by one detector, which differ, by what their published files are called.
_EXTRACTIONS = {
    "Anderson et al.": "faster_rcnn_genome_36.tsv",
    "LXMERT": "_obj36.tsv",
    "LIP6": "2018-04-27_bottom-up-attention_fixed_36",
}
Check = Callable[[ImageIndex], object]  # May refuse the images that a store would hold, early.


class Job(NamedTuple):
    """One request to fill a store."""

    roots: list[Path]  # The files, folders and archives that the user named.
    names: dict[files.Source, str]  # Every file in them, with its path below its root.
    out: Path
    options: FeatureOptions
    check: Check | None


class Row(NamedTuple):
    """An image in a file. Decoding waits, so that a resumed import skips rows cheaply."""

    number: int | None  # None in a file that holds one image.
    decode: Callable[[], Image]


class FeatureFile(NamedTuple):
    """A file that has been recognised, and not yet read."""

    origin: Origin
    rows: Callable[[], Iterable[Row]]
    stored_bytes: int = 0  # About how much it will take in a store.
    names: list[str] | None = None  # Of its images, if they are known without reading all of it.


def origin_of(
    source: files.Source, companion: files.Source | None = None, axes: Axes | None = None
) -> Origin:
    """Returns a file's place. Its stamp also covers any file of its ids or boxes, and --axes."""
    stamp = source.stamp() + (companion.stamp() if companion else [])
    if axes:
        stamp.append(zlib.crc32(axes.encode()))
    return Origin(str(source.path.resolve() / (source.member or "")), stamp)


def check_space(folder: Path, needed: int) -> None:
    free = shutil.disk_usage(folder).free
    if needed > free:
        raise UserError(
            f"{folder} needs about {needed / 1e9:.1f} GB more, and its disk has {free / 1e9:.1f} "
            "GB free. Free some space, or choose another --out."
        )


def check_images(writer: store.StoreWriter, coming: Iterable[tuple[str, str]], job: Job) -> None:
    """Runs the job's check on the stored images and the coming ones, each a name and a path."""
    if job.check:
        new = {name: {"name": name, "source": path, "row": None} for name, path in coming}
        job.check(store.index_of(list((writer.entries | new).values())))


@contextlib.contextmanager
def skipping_bad_rows(job: Job) -> Iterator[None]:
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
                    with skipping_bad_rows(job):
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


def add_files(
    feature_files: Sequence[FeatureFile], job: Job, extractor: dict[str, Any] = store.IMPORTED
) -> None:
    """Adds whatever the store lacks of these files."""
    paths = [file.origin.source for file in feature_files]
    with store.appending(job.out, extractor | _extraction(paths, job.out)) as writer:
        _extraction([*paths, *(entry["source"] for entry in writer.entries.values())], job.out)
        todo = [file for file in feature_files if writer.rows_done(file.origin) is not None]
        coming = [(name, file.origin.source) for file in todo for name in file.names or ()]
        if all(file.names for file in todo):
            check_images(writer, coming, job)
        # Namesakes go first, so that a collision is refused before the long work.
        counts = collections.Counter([*writer.entries, *(name for name, _ in coming)])
        todo.sort(key=lambda file: all(counts[name] == 1 for name in file.names or ()))
        stored = writer.bytes_from(file.origin for file in todo)
        check_space(job.out, sum(file.stored_bytes for file in todo) - stored)
        _add_rows(writer, todo, job)


def add_store(other: store.FeatureStore, out: Path) -> None:
    """Copies another store's images, each still under the file that it first came from."""
    with store.appending(out, other.extractor) as writer:
        origins = [store.Origin(entry["source"], entry["stamp"]) for entry in other.entries]
        check_space(out, 2 * other.size * int(other.counts.sum()) - writer.bytes_from(origins))
        for row, origin in enumerate(console.progress("copying", iterable=origins, unit=" images")):
            rows_done, number = writer.rows_done(origin), other.entries[row]["row"]
            if rows_done is not None and (number is None or number > rows_done):
                writer.add(other.image(row), origin, number)
