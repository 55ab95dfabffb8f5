"""Word vectors in GloVe's or fastText's text format."""

from collections.abc import Container
from pathlib import Path

import numpy as np

from lbsd_jax.errors import UserError
from lbsd_jax.io import files
from lbsd_jax.io.download import Remote

_SERVERS = "https://huggingface.co/stanfordnlp/glove/resolve/main", "https://nlp.stanford.edu/data"
GLOVE = Remote("glove.6B.zip", _SERVERS, 862e6, 30e6)
_GLOVE_MEMBER = "glove.6B.300d.txt"


def locate(path: str | Path) -> files.Source:
    """Returns the file of vectors; of the official archive's four, the 300-wide one."""
    official = [source for source in files.walk(path) if source.name == _GLOVE_MEMBER]
    return official[0] if official else files.single(path)


def read_vectors(source: files.Source, wanted: Container[str]) -> dict[str, np.ndarray]:
    """Returns the wanted words that the file has, as `word` and `vector`."""
    vectors: dict[str, np.ndarray] = {}
    size = 0
    for number, line in files.stream_lines(source):
        line = line.rstrip().replace("\t", " ")
        if not size and line.count(" ") == 1 and line.replace(" ", "").isdigit():
            continue  # fastText's header.
        size = size or line.count(" ")
        word, _, numbers = line.partition(" ")
        try:
            if not size or line.count(" ") < size:
                raise ValueError
            # A line with more spaces is a phrase, as in GloVe 840B, and no word of ours.
            if word in wanted and line.count(" ") == size:
                with np.errstate(over="ignore"):
                    vectors.setdefault(word, np.array(numbers.split(" "), float).astype(np.float32))
                if not np.isfinite(vectors[word]).all():
                    raise ValueError
        except ValueError:
            raise UserError(
                f"{source}, line {number}: expected a word and {size or 'its'} finite numbers. "
                "Download the vectors again."
            ) from None
    if not vectors:
        raise UserError(f"{source} has none of the data's words. Is it the right file?")
    return {"word": np.array([*vectors], object), "vector": np.stack(list(vectors.values()))}
