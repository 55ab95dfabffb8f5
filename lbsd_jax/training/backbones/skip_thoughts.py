"""Reading the published skip-thought weights, from which S-MRL's question encoder starts."""

import math
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from jaxtyping import Float

from lbsd_jax.io import files, pickles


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
