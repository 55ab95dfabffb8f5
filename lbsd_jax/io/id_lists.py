"""Lists of question ids, in the forms in which benchmarks publish them."""

import re
from typing import Any

from lbsd_jax.errors import UserError
from lbsd_jax.io import files, json_files
from lbsd_jax.io.cells import id_text
from lbsd_jax.io.tables import read_table

_LIST_KEYS = ("questions", "annotations", "bias")  # Ko et al. list first-sentence ids as `bias`.


def ids_of(listed: Any) -> list[str]:
    """Takes ids from a list, from records, or from the keys of an object."""
    if isinstance(listed, dict):
        inner = (listed[key] for key in _LIST_KEYS if key in listed)
        listed = [listed] if "question_id" in listed else next(inner, list(listed))
    items = listed if isinstance(listed, list) else [listed]
    cells = (item.get("question_id") if isinstance(item, dict) else item for item in items)
    return [key for key in map(id_text, cells) if key]


def read_ids(source: files.Source) -> list[str]:
    """Reads ids from JSON, from JSON Lines, from a table, or one a line."""
    text = files.read_text(source)
    if text.lstrip()[:1] in ("[", "{"):
        values = [value for _, value in json_files.values(source, text)]
        ids = ids_of(values[0] if len(values) == 1 else values)
    elif (
        "question_id" in re.split(r'[,;\t"]', (first := text.partition("\n")[0].strip()))
        and first != "question_id"
    ):
        ids = ids_of(read_table(source, ["question_id"]).cells("question_id"))
    else:
        ids = ids_of([c for c in re.split(r'[\r\n,"]+', text) if c.strip() != "question_id"])
    if not ids:
        raise UserError(f"{source} lists no question ids. Give a JSON list, or one id a line.")
    return ids
