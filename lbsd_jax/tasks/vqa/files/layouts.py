"""The question files of LLaVA and VLMEvalKit, under our names for their columns."""

import re

from lbsd_jax.io.cells import cell_text, id_text
from lbsd_jax.io.tables import Table

PROMPT = "/prompt"  # The question with its instruction, under a name that no column is given.
_BASE64 = re.compile(r"[A-Za-z0-9+/=]{65,}")


def _is_encoded(cell: object) -> bool:
    return bool(_BASE64.fullmatch(cell_text(cell)[:200]))


def _from_llava(table: Table) -> Table:
    """Its `text` is the question, and then a line that tells the model how to answer."""
    table = table.taking({"question": "text"})
    for _, record in table.records:
        record[PROMPT] = cell_text(record["question"]).strip()
        record["question"] = record[PROMPT].partition("\n")[0]
    return table


def _from_vlmevalkit(table: Table) -> Table:
    """Its `image` is a whole picture, or the `index` of the row that holds the picture."""
    for _, record in table.records:
        if _is_encoded(record.get("image_id")):
            record["image_id"] = id_text(record["index"])
    origins = {"image_id": "image_path"} if "image_path" in table.names else {}
    if "question_id" not in table.names:
        origins["question_id"] = "index"
    return table.taking(origins)


def as_ours(table: Table) -> Table:
    """Returns a table in either tool's layout under our names, and any other as it is."""
    names = set(table.names)
    if {"text", "image_id"} <= names and "question" not in names:
        return _from_llava(table)
    # pandas writes an `index` too, which is no id.
    if "index" in names and (
        names & {"image_path", "prediction"}
        or {"a", "b"} <= names
        or not names & {"image_id", "question_id"}
        or any(map(_is_encoded, table.cells("image_id")))
    ):
        return _from_vlmevalkit(table)
    return table
