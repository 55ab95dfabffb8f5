"""Anyone's file of predictions, matched to the true answers question by question."""

import collections
import dataclasses
import re
from collections.abc import Collection, Sequence

import numpy as np
from jaxtyping import Bool

from lbsd_jax import columns, console
from lbsd_jax.errors import UserError, some
from lbsd_jax.io.cells import cell_text, composed, id_text, unprinted
from lbsd_jax.io.headers import Renames
from lbsd_jax.io.tables import File, Table, read_table

_IDS = {"question_id": ("qid", "id", "pair_id")}
# A column of the first kind is a model's. One of the others may be, or may hold the truth.
_PREDICTED = re.compile(
    r"(model_)?pred(ict(ed|ions?))?(_(answer|text|label))?|model_(answer|output)"
)
_WRITTEN = re.compile(r"text|outputs?|responses?|completion|generation|generated(_\w+)?")
_ANSWER = re.compile(r"answers?|(gold_)?label")
_FAULTS = {
    "missing": "count as wrong",
    "extra": "are left out",
    "repeated": "count once",
}


@dataclasses.dataclass(frozen=True)
class Predictions:
    answers: np.ndarray  # In the order of the true answers.
    missing: Bool[np.ndarray, " questions"]
    unread: list[str]  # The file's other columns.


def _choose(table: Table, for_truth: Collection[str]) -> str:
    """Returns the column of predictions. `for_truth` has what --columns took as true answers."""
    if "prediction" in table.chosen:
        return "prediction"
    for ours, theirs in table.chosen.items():
        if _ANSWER.fullmatch(ours) and theirs not in for_truth:
            return ours
    # By the file's own names, since a choice that was meant for the annotations settles nothing.
    own = {table.origins.get(n, n.removeprefix("original_")): n for n in table.names}
    for name in own.keys() & set(for_truth):
        if _PREDICTED.fullmatch(name) or _WRITTEN.fullmatch(name):
            raise UserError(
                f"Both files have a column {name}, so it could be the truth or the prediction. "
                f"Name the model's as --columns=prediction={name}."
            )
    found = list(filter(_PREDICTED.fullmatch, own))
    found = found or [n for n in own if _ANSWER.fullmatch(n) or _WRITTEN.fullmatch(n)]
    found = found or [name for name in own if name in for_truth]
    if not found or any(table.cells(own[n]) != table.cells(own[found[0]]) for n in found[1:]):
        cause = (
            f"{' and '.join(found)} could each be" if found else f"none of {some([*own], 12)} is"
        )
        raise UserError(
            f"{table.source}: {cause} the prediction. "
            f"Name it, as in --columns=prediction={(found or [*own])[-1]}."
        )
    return own[found[0]]


def _answers(table: Table, column: str) -> list[str]:
    cells = table.cells(column)
    # Only a whole column is taken for printed lists: a model may write anything in one cell.
    if all(isinstance(unprinted(cell), list) or not cell_text(cell) for cell in cells):
        cells = list(map(unprinted, cells))
    cells = [(c or [None])[0] if isinstance(c, list) and len(c) < 2 else c for c in cells]
    for index, cell in enumerate(cells):
        if isinstance(cell, list | dict):
            name, inner = (
                table.origins.get(column, column),
                [*cell][:1] if isinstance(cell, dict) else [0],
            )
            raise table.error(
                index,
                "the prediction is not one text. Name the part that is, as in "
                f"--columns=prediction={'.'.join(map(str, [name, *inner]))}.",
            )
    return [composed(cell_text(cell)) for cell in cells]


def _check_ids(table: Table, ids: list[str], wanted: Sequence[str], allow: Collection[str]) -> None:
    known, seen = set(wanted), collections.Counter(ids)
    faults = {
        "missing": [key for key in wanted if key not in seen],
        "extra": [key for key in seen if key not in known],
        "repeated": [key for key, count in seen.items() for _ in range(count - 1)],
    }
    found = {kind: f"{len(keys):,} {kind} ({some(keys)})" for kind, keys in faults.items() if keys}
    counted = (
        f"{table.source} does not match the annotations. Question ids: {'; '.join(found.values())}."
    )
    if known.isdisjoint(seen):
        raise UserError(f"{counted} Give the files of one split, or name the ids with --columns.")
    if found.keys() - set(allow):
        effects = ", and ".join(f"{kind} ones {_FAULTS[kind]}" for kind in found)
        raise UserError(f"{counted} With --allow={','.join(found)}, {effects}.")
    for kind, count in found.items():
        console.warn(f"Predictions: {count}. They {_FAULTS[kind]}.")


def read(
    path: File, wanted: Sequence[str], renames: Renames, allow: Collection[str]
) -> Predictions:
    """Reads the predictions for the question ids `wanted`, after their annotations."""
    for_truth = {theirs for ours, theirs in renames.used if _ANSWER.fullmatch(ours)}
    named = tuple(theirs for ours, theirs in renames.pairs if ours == "pair_id")
    aliases = {"question_id": (*_IDS["question_id"], *named)}
    table = read_table(path, ["question_id"], aliases=aliases, renames=renames)
    renames.check_used()
    column = _choose(table, for_truth)
    origins = {
        **table.origins,
        "prediction": table.origins.get(column, column.removeprefix("original_")),
    }
    dataclasses.replace(table, origins=origins, chosen={}).announce("question_id", "prediction")
    ids, given = [id_text(key) for key in table.required("question_id")], dict[str, str]()
    for index, (key, answer) in enumerate(zip(ids, _answers(table, column), strict=True)):
        if given.setdefault(key, answer) != answer:
            raise table.error(
                index, f"question {key} is repeated, with {given[key]!r} and {answer!r}. Keep one."
            )
    _check_ids(table, ids, wanted, allow)
    if blank := [key for key in wanted if not given.get(key, "missing").strip()]:
        console.warn(f"Predictions: {len(blank):,} blank ({some(blank)}). They count as wrong.")
    return Predictions(
        columns.texts(given.get(key, "") for key in wanted),
        np.array([key not in given for key in wanted]),
        [n for n in table.names if n not in (column, "question_id", "question", "image_id")],
    )
