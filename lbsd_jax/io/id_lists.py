"""What benchmarks publish by question id: lists of ids in their many forms, and CSS's hints."""

import contextlib
import io
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from jaxtyping import Float

from lbsd_jax.errors import UserError, some
from lbsd_jax.io import files, json_files, pickles
from lbsd_jax.io.cells import id_text
from lbsd_jax.io.tables import read_table

_LIST_KEYS = ("questions", "annotations", "bias")  # Ko et al. list first-sentence ids as `bias`.


def ids_of(listed: Any) -> list[str]:
    """Returns the ids in a list, in records, or among the keys of an object, but no blanks."""
    if isinstance(listed, dict) and "question_id" not in listed:
        keys = [key for key in _LIST_KEYS if key in listed]
        listed = listed[keys[0]] if keys else list(listed)
    items = listed if isinstance(listed, list) else [listed]
    cells = (item.get("question_id") if isinstance(item, dict) else item for item in items)
    return [key for key in map(id_text, cells) if key]


def read_ids(source: files.Source) -> list[str]:
    """Reads ids from JSON, JSON Lines or a table, or one a line. Ko et al.'s are pickled."""
    if source.suffix in (".p", ".pkl"):
        stream = io.BytesIO(files.read_bytes(source))
        return ids_of(pickles.Unpickler(stream, source).read_value())
    text = files.read_text(source)
    first_line = text.partition("\n")[0].strip()
    is_table = "question_id" in re.split(r'[,;\t"]', first_line) and first_line != "question_id"
    if text.lstrip().startswith(("[", "{")):
        values = [value for _, value in json_files.values(source, text)]
        ids = ids_of(values[0] if len(values) == 1 else values)
    elif is_table:
        ids = ids_of(read_table(source, ["question_id"]).cells("question_id"))
    else:  # Bare ids, perhaps under a header.
        ids = [key for key in ids_of(re.split(r'[\r\n,"]+', text)) if key != "question_id"]
    if not ids:
        raise UserError(f"{source} lists no question ids. Give a JSON list, or one id a line.")
    return ids


def _named_lists(argument: str) -> dict[str, list[str]]:
    """Reads `NAME=FILE`, a file named after its list, or a JSON object of lists by name."""
    name, _, path = ("", "", argument) if Path(argument).exists() else argument.rpartition("=")
    source = files.single(path)
    if files.read_text(source).lstrip().startswith("{") and not name:
        with contextlib.suppress(UserError):  # Then it is JSON Lines.
            lists = json_files.read_json(source)
            if all(isinstance(ids, list) for ids in lists.values()):
                return {name: ids_of(ids) for name, ids in lists.items()}
    return {name or source.name.partition(".")[0]: read_ids(source)}


def subsets(arguments: Sequence[str], ids: Sequence[str], origin: object) -> dict[str, np.ndarray]:
    """Returns, for each list that --subset gives, its places among `ids`."""
    rows, by_name = {key: row for row, key in enumerate(ids)}, {}
    for argument in map(str, arguments):
        for name, listed in _named_lists(argument).items():
            unknown = [key for key in listed if key not in rows]
            if unknown or not listed:
                raise UserError(
                    f"--subset={argument}: of {name}'s ids, {len(unknown):,} are not in "
                    f"{origin} ({some(unknown)}). Give the ids of this split."
                )
            by_name[name] = np.unique([rows[key] for key in listed])
    return by_name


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
