"""Writes the built-in scenes as ordinary files, on which to try `lbsd audit` and `lbsd inspect`.

python -m experiments.scenes FOLDER
"""

import json
import sys

import numpy as np
from PIL import Image

from lbsd_jax import columns, console
from lbsd_jax.benchmarks import scenes
from lbsd_jax.benchmarks.scenes import Scenes
from lbsd_jax.cli import parsing
from lbsd_jax.columns import Columns
from lbsd_jax.config import Data
from lbsd_jax.data.vocabulary import SPECIAL_WORDS, learn_vocabulary
from lbsd_jax.errors import UserError
from lbsd_jax.io import storage
from lbsd_jax.io.paths import local

_COLUMNS = ("question_id", "image_id", "question", "answer")
_CLEAR_VERSION = 1  # Its shapes are free of noise, so a model that never saw them can read them.


def as_arrays() -> tuple[dict[str, np.ndarray], dict[str, np.ndarray], int]:
    """Returns train and test as batches for `lbsd_jax.core`, and the number of words."""
    dataset = Scenes("scenes").open(Data())
    store = dataset.features
    vocabulary = learn_vocabulary(dataset.splits["train"], official=False, min_answer_count=1)

    def batch(split: Columns) -> dict[str, np.ndarray]:
        targets = split["answer"][:, None] == columns.texts(vocabulary.answers)
        return {
            "words": vocabulary.encode(split["question"], 7, pad_front=True),
            "regions": store.gather(store.require(split["image_id"]), 9).astype(np.float32),
            "targets": targets.astype(np.float32),
            "types": vocabulary.type_ids(split),
        }

    words = len(SPECIAL_WORDS) + len(vocabulary.words)
    return batch(dataset.splits["train"]), batch(dataset.splits["test"]), words


def _write(argv: list[str]) -> None:
    (argument,) = parsing.read_arguments(argv or ["--help"], __doc__, {})[:1]
    folder = local(str(argument.value))
    if argument.name or len(argv) > 1 or folder.exists():
        raise UserError("Give one folder that does not exist yet, as in: experiments.scenes scenes")
    splits, pictures = scenes.generate(_CLEAR_VERSION)
    with storage.replacing_folder(folder) as draft:
        (draft / "images").mkdir()
        for name, pixels in pictures.items():
            Image.fromarray(pixels).save(draft / "images" / name)
        for name, split in splits.items():
            rows = zip(*(split[column].tolist() for column in _COLUMNS), strict=True)
            lines = [json.dumps(dict(zip(_COLUMNS, row, strict=True))) + "\n" for row in rows]
            storage.write_text(draft / f"{name}.jsonl", "".join(lines))
    console.say(f"{folder}: train.jsonl, test.jsonl, and {len(pictures):,} pictures in images/.")


if __name__ == "__main__":
    sys.exit(parsing.run(lambda: _write(sys.argv[1:])))
