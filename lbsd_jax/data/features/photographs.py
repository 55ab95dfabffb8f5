"""Photographs, which an extractor turns into regions."""

from lbsd_jax import console
from lbsd_jax.data import store
from lbsd_jax.data.features import importing
from lbsd_jax.data.features.extractors.base import extractor_for
from lbsd_jax.data.features.importing import Job, origin_of
from lbsd_jax.data.pictures import is_photo
from lbsd_jax.errors import UserError
from lbsd_jax.io import files, photos
from lbsd_jax.io.embedded import Embedded

_PHOTOS_PER_COMMIT = 128


def find(sources: list[files.Source], job: Job) -> dict[files.Source, files.Source]:
    return {source: source for source in sources if is_photo(source)}


def extract(sources: list[files.Source], job: Job) -> None:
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
