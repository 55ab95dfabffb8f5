"""The refusal of a table that lacks a column, with the --columns that would most likely mend it."""

import re
import shlex
from collections.abc import Collection, Sequence

from lbsd_jax.data.image_ids import PHOTO_SUFFIXES
from lbsd_jax.data.questions import answers
from lbsd_jax.io.tables import Table

_SAMPLE = 200  # Rows.
_TAKEN = re.compile(
    rf"question(_id|_type)?|image_id|answer_type|{answers.COLUMN.pattern}|.*(pred|response|output).*"
)
_HINTS = {
    "question": re.compile(r"quer|quest|prompt|caption|sent|statement|instruct|text|^q$"),
    "answer": re.compile(r"ans|label|truth|target|gold|gt|solution|correct|^a$"),
    "image_id": re.compile(r"im(a?g)|fig|pic|photo|file|scan|frame|chart|path|url"),
    "question_id": re.compile(r"(^|_)(u?u?id|idx|index|key|no|number)$"),
}


def _merit(name: str, column: str, texts: Sequence[str], place: int) -> tuple[float, ...]:
    """Says how well a column suits one of our names. The first figure is 0 if nothing shows it."""
    is_named = bool(_HINTS[name].search(column))
    if name == "question":
        asks = sum(text.rstrip().endswith(("?", "\uff1f", "\u061f")) for text in texts) / len(texts)
        return 2 * asks + is_named, sum(text.count(" ") + len(text) / 100 for text in texts)
    if name == "image_id":
        return is_named + texts[0].lower().endswith(PHOTO_SUFFIXES), -place
    if name == "question_id":
        return is_named, len(set(texts)), -place
    return is_named, len(set(texts)) > 1, place  # An answer comes last.


def _likely_columns(table: Table, absent: Collection[str]) -> dict[str, str]:
    """Returns a free column for each absent name, and for the image if one shows itself."""
    sample = table.having([True] * _SAMPLE)
    free = [name for name in table.names if not _TAKEN.fullmatch(name) and any(sample.texts(name))]
    likely: dict[str, str] = {}
    for name in ("question", "question_id", "image_id", "answer"):
        if name in table.names or not free or name not in (*absent, "image_id"):
            continue
        merits = {c: _merit(name, c, sample.texts(c), place) for place, c in enumerate(free)}
        best = max(free, key=merits.__getitem__)
        is_first_of_bare_rows = best == "1" and len(free) > 1
        if name in absent or merits[best][0] or is_first_of_bare_rows:
            likely[name] = best
            free.remove(best)
    return likely


def require(*needs: tuple[Table, Collection[str]]) -> None:
    """Refuses the first table that lacks one of its columns, with one --columns for all tables."""
    lacking = []
    for table, names in needs:
        has = {*table.names, "answer" if answers.columns_in(table) else ""}
        if absent := [name for name in names if name not in has]:
            lacking.append((table, absent))
    if not lacking:
        return
    (table, names), pairs, examples = lacking[0], [], {}
    for other, wanted in lacking:
        for name, column in _likely_columns(other, wanted).items():
            # A name with a comma or an equals sign cannot be typed in --columns, but its place can.
            typed = str(other.names.index(column) + 1) if re.search("[,=]", column) else column
            pairs.append(f"{name}={typed}")
            examples[name] = other.texts(column)[0][:40]
    remedy = f"Add it, or name yours as in --columns={names[0]}=YOUR_NAME"
    if examples.keys() >= set(names):
        kept = ["=".join(pair) for pair in table.header.renames.pairs if pair[0] not in examples]
        flag = shlex.quote("--columns=" + ",".join(dict.fromkeys(kept + pairs)))
        first = ", ".join(f"the {name} {text!r}" for name, text in examples.items())
        remedy = f"If the first row has {first}, give {flag}"
    if len(needs) == 1 and "question_id" in table.names and names in (["question"], ["answer"]):
        remedy = f"If questions and answers are in two files, give both. {remedy}"
    raise table.missing(names, remedy)
