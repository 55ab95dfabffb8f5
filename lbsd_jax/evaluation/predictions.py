"""Anyone's file of predictions, matched to the true answers question by question."""

import collections
import dataclasses
import re
from collections.abc import Collection, Sequence

import numpy as np
from jaxtyping import Bool

from lbsd_jax import columns, console
from lbsd_jax.columns import EXTRA, Columns
from lbsd_jax.errors import UserError, some
from lbsd_jax.io.cells import cell_text, composed, id_text, unprinted
from lbsd_jax.io.headers import Renames
from lbsd_jax.io.tables import File, Table, read_table

_IDS = {"question_id": ("qid", "id", "pair_id")}
# A column of the first kind is a model's. One of the others may be, or may hold the truth.
_PREDICTED = re.compile(
    r"(\w+_)?pred(s|icted|ictions?)?(_(ans|answers?|text|label))?|model_(answer|output|response)"
)
_WRITTEN = re.compile(
    r"(\w+_)?(output|response|result|completion|generation|answer)s?|text|generated(_\w+)?"
)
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


def _is_numeric(table: Table, column: str) -> bool:
    return all(re.fullmatch(r"[\d.e-]*", text) for text in table.texts(column))


def _either(table: Table, names: Sequence[str]) -> UserError:
    flags = " or ".join(f"--columns=prediction={name}" for name in names[:6])
    return UserError(
        f"{table.source}: {' or '.join(names[:6])} could be the prediction. Choose with {flags}."
    )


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
        if not _ANSWER.fullmatch(name) and (_PREDICTED.fullmatch(name) or _WRITTEN.fullmatch(name)):
            raise UserError(
                f"Both files have a column {name}, so it could be the truth or the prediction. "
                f"Name the model's as --columns=prediction={name}."
            )
    usual = [name for name in own if _ANSWER.fullmatch(name) or _WRITTEN.fullmatch(name)]
    if "answer" in own:  # Then these are the truth, as in our own and POPE's files.
        usual = [
            n
            for n in usual
            if not re.match(r"(\w*label|answers|(gt|true|gold|full|multiple_choice)_\w+)$", n)
        ]
    found = list(filter(_PREDICTED.fullmatch, own))
    if all(_is_numeric(table, own[name]) for name in found):  # It may be a class's number.
        found += [n for n in usual if n not in found and not (found and _is_numeric(table, own[n]))]
    found = found or [name for name in own if name in for_truth]
    if not found or any(table.cells(own[n]) != table.cells(own[found[0]]) for n in found[1:]):
        raise _either(table, found or [n for n in own if own[n] != "question_id"] or ["YOUR_NAME"])
    return own[found[0]]


def _answers(table: Table, column: str) -> list[str]:
    cells = table.cells(column)
    # Only a whole column is taken for printed lists: a model may write anything in one cell.
    if all(isinstance(unprinted(cell), list) or not cell_text(cell) for cell in cells):
        cells = list(map(unprinted, cells))
    single = re.compile(r"""\[\s*(['"])((?!\1).)*\1\s*\]""", re.DOTALL)
    cells = [unprinted(c) if isinstance(c, str) and single.fullmatch(c) else c for c in cells]
    cells = [(c or [None])[0] if isinstance(c, list) and len(c) < 2 else c for c in cells]
    for index, cell in enumerate(cells):
        if isinstance(cell, list | dict):
            inner = (
                [k for k, v in cell.items() if isinstance(v, str)]
                if isinstance(cell, dict)
                else [0]
            )
            path = f"{table.origins.get(column, column)}.{(inner or ['FIELD'])[0]}"
            raise table.error(
                index,
                f"the prediction is not one text. Name the part that is, as in "
                f"--columns=prediction={path}.",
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
    if faults["extra"] == ["0"] and faults["missing"] == [str(len(wanted))]:
        raise UserError(
            f"{counted} One file counts from 0 and the other from 1. Name the annotations' own ids "
            "with --columns=question_id=NAME; an object's keys are called key."
        )
    if known.isdisjoint(seen):
        raise UserError(f"{counted} Give the files of one split, or name the ids with --columns.")
    if found.keys() - set(allow):
        effects = ", and ".join(f"{kind} ones {_FAULTS[kind]}" for kind in found)
        raise UserError(f"{counted} With --allow={','.join(found)}, {effects}.")
    for kind, count in found.items():
        console.warn(f"Predictions: {count}. They {_FAULTS[kind]}.")


def _check_copy(table: Table, column: str, given: Predictions, truth: Columns) -> None:
    """The truth under the name `answer`, beside a column of unknown name, would score 100."""
    pairs = zip(given.answers[~given.missing], truth["answer"][~given.missing], strict=True)
    if any(said.lower().split() != true.lower().split() for said, true in pairs):
        return
    known = (column, "question_id", "question", "image_id")
    others = [name for name in table.names if name not in known and not _is_numeric(table, name)]
    new = [name for name in others if name not in truth and EXTRA + name not in truth]
    if new and _ANSWER.fullmatch(column) and column not in table.chosen:
        raise _either(table, [*new, column])
    if others:
        console.warn(
            "Every prediction is the true answer. If the model's are in another column "
            f"({some(others, 12)}), name it with --columns=prediction=NAME."
        )


def read(path: File, truth: Columns, renames: Renames, allow: Collection[str]) -> Predictions:
    """Reads a prediction for each question of `truth`, which was read with the same `renames`."""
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
    # Where both files have a column `id`, that joins them.
    key = EXTRA + table.origins.get("question_id", "question_id")
    wanted = columns.mapped(id_text, truth.get(key, truth["question_id"])).tolist()
    if len(set(wanted)) < len(wanted):
        wanted = truth["question_id"].tolist()
    _check_ids(table, ids, wanted, allow)
    if blank := [key for key in wanted if not given.get(key, "missing").strip()]:
        console.warn(f"Predictions: {len(blank):,} blank ({some(blank)}). They count as wrong.")
    answers = columns.texts(given.get(key, "") for key in wanted)
    found = Predictions(answers, np.array([key not in given for key in wanted]))
    _check_copy(table, column, found, truth)
    return found
