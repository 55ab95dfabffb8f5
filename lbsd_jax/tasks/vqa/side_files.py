"""Published files that single methods need: CSS's hints and S-MRL's skip-thought weights."""

import math
import zipfile
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from jaxtyping import Float

from lbsd_jax.errors import UserError, some
from lbsd_jax.io import files, json_files, pickles


def read_hints(
    path: str, question_ids: np.ndarray, regions: int
) -> Float[np.ndarray, "questions regions"]:
    """Reads each question's relevance scores, one for each region."""
    source = files.single(path)
    listed = json_files.read_json(source)
    keys = question_ids.tolist()
    if missing := [key for key in keys if not isinstance(listed, dict) or key not in listed]:
        raise UserError(
            f"{source} has no hints for {len(missing):,} training questions ({some(missing)}). "
            "Give this data set's hint file, or leave out --hints."
        )
    hints = np.empty((len(keys), regions), np.float32)
    for row, key in zip(hints, keys, strict=True):
        try:
            row[:] = np.array(listed[key], np.float32).reshape(regions)
        except (ValueError, TypeError, OverflowError):
            row[:] = np.nan
        if not np.isfinite(row).all():
            raise UserError(
                f"{source}, question {key}: expected {regions} finite scores, one for each region. "
                "Use the features that the hints were made for, or leave out --hints."
            )
    return hints


def _word_table(folder: Path, words: Sequence[str]) -> Float[np.ndarray, "words size"]:
    names = files.read_text(files.single(folder / "dictionary.txt")).split("\n")
    rows = {name.strip(): row for row, name in enumerate(names)}
    source = files.single(folder / "utable.npy")
    with files.opened(source) as stream:
        table = pickles.read_npy(stream, source, math.inf)
    try:
        picked = (pickles.plain(table[rows.get(word, rows["UNK"])]) for word in words)
        return np.stack([np.asarray(vector, np.float32).ravel() for vector in picked])
    except (KeyError, IndexError, ValueError, TypeError) as error:
        raise UserError(
            f"{source} does not have a vector for each line of dictionary.txt, UNK among them. "
            "Download both again."
        ) from error


def read_skip_thoughts(path: str, words: Sequence[str]) -> dict:
    """Returns the embedding of `words` and the uni-skip GRU, as S-MRL's parameters."""
    folder = Path(path)
    weights = files.single(folder / "uni_skip.npz").path
    try:
        with weights.open("rb") as file, np.load(file) as arrays:
            # The reset and update gates come side by side, and the candidate apart.
            input_kernel, state_kernel, bias = (
                np.stack([*np.split(arrays[f"encoder_{k}"], 2, axis=-1), arrays[f"encoder_{k}x"]])
                for k in "WUb"
            )
    except (KeyError, ValueError, EOFError, TypeError, zipfile.BadZipFile) as error:
        raise UserError(
            f"{weights} is not the uni-skip model ({error}). Download it again."
        ) from error
    gru = {"input_kernel": input_kernel, "state_kernel": state_kernel, "bias": bias.ravel()}
    return {"embedding": _word_table(folder, words), "gru": gru}
