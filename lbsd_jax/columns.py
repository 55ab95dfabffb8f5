"""Tables as flat arrays: one array per column, with text as arrays of Python strings."""

import collections
import hashlib
import itertools
import json
import zipfile
import zlib
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from jaxtyping import Int

from lbsd_jax.errors import UserError, some
from lbsd_jax.io import storage
from lbsd_jax.io.cells import column_name, id_text

Columns = dict[str, np.ndarray]
EXTRA = "column:"  # Marks a column of the user's own, kept for breaking scores down.
ALIASES = {
    "image_id": ("image", "image_name", "img_id", "img", "file_name", "filename"),
    "question_id": ("qid",),
}


def texts(values: Iterable[Any]) -> np.ndarray:
    """Returns a column of Python objects, which are usually strings."""
    return np.fromiter(values, dtype=object)


def padded(lists: Sequence[Sequence[Any]]) -> np.ndarray:
    """Stacks lists of unequal length as [rows, longest], filled up with None."""
    lengths = np.array([len(values) for values in lists], int)
    array = np.full((len(lists), lengths.max(initial=0)), None, dtype=object)
    array[np.arange(array.shape[1]) < lengths[:, None]] = texts(itertools.chain(*lists))
    return array


def present(array: np.ndarray) -> np.ndarray:
    """Marks the cells of a padded array that hold a value."""
    return array != None  # noqa: E711  (elementwise)


def length(columns: Columns) -> int:
    return len(next(iter(columns.values())))


def take(columns: Columns, rows: np.ndarray | slice) -> Columns:
    return {name: column[rows] for name, column in columns.items()}


def _below(arrays: Sequence[np.ndarray]) -> np.ndarray:
    return np.concatenate(arrays) if arrays[0].ndim == 1 else padded([*itertools.chain(*arrays)])


def stacked(tables: Sequence[Columns]) -> Columns:
    """Puts tables one below the other, with the columns that they all have."""
    shared = [key for key in tables[0] if all(key in table for table in tables)]
    return {key: _below([table[key] for table in tables]) for key in shared}


def factorize(array: np.ndarray) -> tuple[Int[np.ndarray, "..."], list[Any]]:
    """Returns each cell's code, and the distinct values in order of first appearance."""
    cells = array.ravel().tolist()
    index = collections.defaultdict[Any, int](itertools.count().__next__)
    codes = np.fromiter(map(index.__getitem__, cells), np.int32, len(cells))
    return codes.reshape(array.shape), list(index)


def mapped(function: Callable[[Any], Any], array: np.ndarray, dtype: Any = object) -> np.ndarray:
    """Applies `function` to every cell, computing it once for each distinct value."""
    codes, values = factorize(array)
    return np.fromiter(map(function, values), dtype, len(values))[codes]


def deranged(values: np.ndarray) -> np.ndarray:
    """Replaces each value by the one before it in a random cycle, so that none stays."""
    distinct, places = np.unique(values, return_inverse=True)
    cycle = np.random.default_rng(0).permutation(len(distinct))
    return distinct[np.roll(cycle, 1)[np.argsort(cycle)]][places]


def rows_by_value(column: np.ndarray) -> dict[Any, np.ndarray]:
    """Returns the rows that hold each value, in order of first appearance."""
    codes, values = factorize(column)
    parts = np.split(np.argsort(codes, kind="stable"), np.bincount(codes).cumsum()[:-1])
    return dict(zip(values, parts, strict=True))


def rank_within(groups: Int[np.ndarray, " rows"]) -> Int[np.ndarray, " rows"]:
    """Counts, for each row, the earlier rows of its group."""
    order = np.argsort(groups, kind="stable")
    ordered = groups[order]
    ranks = np.empty(len(groups), np.int64)
    ranks[order] = np.arange(len(groups)) - np.searchsorted(ordered, ordered)
    return ranks


def column_key(split: Columns, column: str, origin: object, flag: str) -> str:
    """Returns the key under which a split keeps a column that the user names."""
    name = column_name(column)
    for key in (EXTRA + name, name, *(usual for usual in ALIASES if name in ALIASES[usual])):
        if key in split and split[key].ndim == 1:
            return key
    known = [key.removeprefix(EXTRA) for key in split if "/" not in key.removeprefix(EXTRA)]
    raise UserError(f"{flag}: {origin} has no column {column}. It has {some(known, 12)}.")


def values_of(split: Columns, column: str, origin: object, flag: str) -> np.ndarray:
    """Returns a column that the user names, with `north` and `north ` as one value."""
    return mapped(id_text, split[column_key(split, column, origin, flag)])


def _as_numbers(columns: Columns) -> Columns:
    """Turns text into codes and a JSON list, so that nothing needs pickling."""
    arrays = {}
    for name, column in columns.items():
        if column.dtype == object:
            arrays[f"codes/{name}"], values = factorize(column)
            arrays[f"values/{name}"] = np.frombuffer(json.dumps(values).encode(), np.uint8)
        else:
            arrays[f"array/{name}"] = column
    return arrays


def fingerprint(columns: Columns) -> str:
    """Returns a digest of a table's names and values."""
    state = hashlib.sha256()
    for name, array in sorted(_as_numbers(columns).items()):
        state.update(f"{name}{array.shape}".encode() + array.tobytes())
    return state.hexdigest()[:16]


def save(path: Path, columns: Columns) -> None:
    with storage.replacing(path) as file:
        arrays: dict[str, Any] = _as_numbers(columns)
        np.savez(file, **arrays)  # NumPy 2.1 would store an `allow_pickle` as one more array.


def load(path: Path) -> Columns:
    """Reads a table that `save` wrote."""
    columns = {}
    try:
        with path.open("rb") as file, np.load(file) as arrays:
            for key in arrays:
                kind, name = key.split("/", 1)
                if kind == "codes":
                    values = json.loads(arrays[f"values/{name}"].tobytes())
                    columns[name] = texts(values)[arrays[key]]
                elif kind == "array":
                    columns[name] = arrays[key]
    except (OSError, ValueError, KeyError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        raise storage.Damaged(path, error) from error
    return columns
