"""S-MRL, as Cadene et al. (2019) train it, from the published skip-thought weights."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import ClassVar

import numpy as np
from jaxtyping import Float

from lbsd_jax import console
from lbsd_jax.config import Recipe, VqaSettings
from lbsd_jax.core.models.backbone import Backbone, Params
from lbsd_jax.core.models.smrl import SMRL
from lbsd_jax.data.prepared import Dataset
from lbsd_jax.data.vocabulary import SPECIAL_WORDS
from lbsd_jax.io import files, pickles
from lbsd_jax.training.backbones.base import BACKBONES, BackboneSpec
from lbsd_jax.training.tasks.vqa import Vqa
from lbsd_jax.training.tasks.vqa_words import Words


def _word_table(folder: Path, words: Sequence[str]) -> Float[np.ndarray, "words size"]:
    """Returns each word's published vector, or that of `UNK` for a word without one."""
    names = files.read_text(files.single(folder / "dictionary.txt")).split("\n")
    rows = {name.strip(): row for row, name in enumerate(names)}
    source = files.single(folder / "utable.npy")
    with files.opened(source) as stream:
        table = pickles.read_npy(stream, source, math.inf)
    with files.decoding(source, "Download it and dictionary.txt again"):
        picked = (pickles.plain(table[rows.get(word, rows["UNK"])]) for word in words)
        return np.stack([np.asarray(vector, np.float32).ravel() for vector in picked])


def read_skip_thoughts(path: str, words: Sequence[str]) -> dict:
    """Returns the embedding of `words` and the uni-skip GRU, as S-MRL's parameters."""
    folder = Path(path)
    weights = files.single(folder / "uni_skip.npz").path
    gru = {}
    with files.decoding(weights), weights.open("rb") as file, np.load(file) as arrays:
        for name, symbol in (("input_kernel", "W"), ("state_kernel", "U"), ("bias", "b")):
            # The reset and update gates come side by side, and the candidate apart.
            reset, update = np.split(arrays[f"encoder_{symbol}"], 2, axis=-1)
            gru[name] = np.stack([reset, update, arrays[f"encoder_{symbol}x"]])
    gru["bias"] = gru["bias"].ravel()
    return {"embedding": _word_table(folder, words), "gru": gru}


# Under this joint size each chunk of the fusion is one number, whose norm passes no gradient.
_NARROWEST = 44


@BACKBONES.register("smrl")
class SmrlSpec(BackboneSpec):
    tasks = (Vqa,)
    text = Words()
    recipe: ClassVar = {
        "objective": "softmax",
        "optimizer": "adam",
        "learning_rate": 6e-4,
        "schedule": "smrl",
        "epochs": 22,
        "batch_size": 256,
        "question_size": 2400,
        "joint_size": 2048,
        "word_size": 620,
        "tokenizer": "mcb",
        "max_words": 25,
        "min_answer_count": 1,
        "max_answers": 3000,
        "sample_targets": True,
    }

    def build(self, task: Vqa) -> Backbone:
        sizes = task.settings.word_size, task.settings.question_size, task.settings.joint_size
        return SMRL(task.words, task.classes, *sizes)

    def suited_to(self, settings: VqaSettings, dataset: Dataset) -> Recipe:
        return {"question_size": 2400, "word_size": 620} if settings.skip_thoughts else {}

    def pretrained(self, task: Vqa, dataset: Dataset) -> Params:
        if task.settings.joint_size < _NARROWEST:
            console.warn(
                "At this size S-MRL cannot learn its fusion or its question encoder. Give a "
                f"--joint_size of {_NARROWEST} or more."
            )
        if folder := task.settings.skip_thoughts:
            return read_skip_thoughts(folder, [*SPECIAL_WORDS, *task.vocabulary.words])
        console.say("S-MRL's words and GRU start at random: --skip_thoughts was not given.")
        return {}
