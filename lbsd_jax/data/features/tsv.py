"""Bottom-up features as TSV, in the original layout or LXMERT's."""

import base64
import collections
import contextlib
import itertools
import re
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np

from lbsd_jax.data.features.arrays import with_boxes
from lbsd_jax.data.features.importing import NOT_FEATURES, FeatureFile, Job, Row, origin_of
from lbsd_jax.data.store import Image
from lbsd_jax.errors import UserError
from lbsd_jax.io import files

# By number of columns: where the width and the height are. LXMERT has the height first.
_LAYOUTS = {6: (1, 2), 10: (2, 1)}
# An id and two sizes, then a count or LXMERT's object ids; or a header.
_ROW_START = re.compile(
    r"[^\t\n]+\t[\d.]+\t[\d.]+\t(\d+\t|(b')?[\w+/]{8})|im(age|g)_id\tim(age|g)_[wh]"
)


def recognises(start: bytes) -> bool:
    text = start.replace(b"\0", b"").decode("ascii", "ignore").replace('"', "").lstrip()
    return bool(_ROW_START.match(text))


def _floats(field: str) -> np.ndarray:
    # Writers on Python 3 often leave the b'...' of a printed bytes object.
    field = field.strip().removeprefix("b'").removesuffix("'")
    return np.frombuffer(base64.b64decode(field, validate=True), "<f4")


def _decode(source: files.Source, size: int | None, number: int, line: str) -> Image:
    """Returns a line's image. Its regions must have `size` features, if that is known."""
    fields = line.rstrip().replace('"', "").split("\t")
    place = f"{source}, row {number} (image {fields[0][:60]})"
    with files.decoding(place, "Download the file again, or pass --skip_bad_rows"):
        if len(fields) not in _LAYOUTS:
            raise ValueError(f"{len(fields)} columns instead of 6 or 10")
        if not fields[0].strip():
            raise ValueError("no image id")
        width, height = (float(fields[column]) for column in _LAYOUTS[len(fields)])
        count, boxes, values = int(fields[-3]), _floats(fields[-2]), _floats(fields[-1])
        if count < 1 or len(boxes) != 4 * count:
            raise ValueError(f"{len(boxes)} box corners for {count} regions")
        size = size or len(values) // count
        if len(values) != count * size or not size:
            raise ValueError(f"{len(values):,} numbers for {count} regions of {size}")
    about = {"boxes": boxes.reshape(count, 4), "width": width, "height": height}
    return with_boxes(fields[0].strip(), values.reshape(count, size), about)


def _usual_size(source: files.Source) -> int | None:
    """Returns the largest feature size in the first rows: a row cut in half looks whole."""
    sizes = []
    for number, line in itertools.islice(files.stream_lines(source), 5):
        with contextlib.suppress(UserError):
            sizes.append(_decode(source, None, number, line).regions.shape[1])
    return max(sizes, default=None)


def _read_ahead(lines: Iterator[tuple[int, str]]) -> Iterator[tuple[int, str]]:
    """Unpacks the next lines on another core, which takes as long as decoding these."""
    with ThreadPoolExecutor(1) as thread:
        coming = collections.deque(thread.submit(next, lines, None) for _ in range(8))
        while numbered := coming.popleft().result():
            coming.append(thread.submit(next, lines, None))
            yield numbered


def _rows(source: files.Source) -> Iterator[Row]:
    size = _usual_size(source)
    for number, line in _read_ahead(files.stream_lines(source)):
        if not line.lstrip('"').startswith(("image_id", "img_id")):
            yield Row(number, partial(_decode, source, size, number, line))


def _stored_bytes(source: files.Source) -> int:
    # Base64 spends 16 characters on three floats, which take 6 bytes as float16. Gzip does not
    # record its size, and packs these rows to about the size that they will have.
    size = files.unpacked_size(source)
    return size if source.path.suffix == ".gz" else size * 6 // 16


def find(sources: list[files.Source], job: Job) -> dict[files.Source, FeatureFile]:
    return {
        source: FeatureFile(origin_of(source), partial(_rows, source), _stored_bytes(source))
        for source in sources
        if not source.name.lower().endswith(NOT_FEATURES) and recognises(files.head(source))
    }
