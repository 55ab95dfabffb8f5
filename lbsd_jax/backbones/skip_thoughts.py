"""Reading the published skip-thought weights (Kiros et al., 2015), from which S-MRL starts."""

import math
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from jaxtyping import Float

from lbsd_jax.io import files, pickles


def _word_table(folder: Path, words: Sequence[str]) -> Float[np.ndarray, "words size"]:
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
    with files.decoding(weights), weights.open("rb") as file, np.load(file) as arrays:
        # The reset and update gates come side by side, and the candidate apart.
        input_kernel, state_kernel, bias = (
            np.stack([*np.split(arrays[f"encoder_{k}"], 2, axis=-1), arrays[f"encoder_{k}x"]])
            for k in "WUb"
        )
    gru = {"input_kernel": input_kernel, "state_kernel": state_kernel, "bias": bias.ravel()}
    return {"embedding": _word_table(folder, words), "gru": gru}
