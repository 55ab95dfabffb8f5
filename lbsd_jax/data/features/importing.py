"""Streams ready-made features into a store, and refuses early whatever would fail late."""

import collections
import contextlib
import shutil
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from lbsd_jax import console
from lbsd_jax.data import store
from lbsd_jax.data.features.base import FeatureFile, Job
from lbsd_jax.errors import UserError, some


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


def add_files(
    feature_files: Sequence[FeatureFile], job: Job, extractor: dict[str, Any] = store.IMPORTED
) -> None:
    """Adds whatever the store lacks of these files."""
    with store.appending(job.out, extractor) as writer:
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
