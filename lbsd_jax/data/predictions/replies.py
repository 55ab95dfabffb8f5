"""Anyone's file of predictions, as it was written: its ids, answers, prompts and marks."""

import dataclasses
import re
from collections.abc import Collection, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float

from lbsd_jax import columns
from lbsd_jax.columns import EXTRA, Columns
from lbsd_jax.errors import UserError
from lbsd_jax.io.cells import Record, Renames, cell_text, composed, field, id_text, unprinted
from lbsd_jax.io.tables import File, Table, read_table

_SURE = ("mark", "hit", "eval_score", "is_correct", "true_false")
_DOUBTFUL = ("score", "correct")  # Either could be a confidence, or the truth.
_NO_METRIC = re.compile(
    r"doc(_id)?|target|arguments|(filtered_)?resps|\w+_hash|input(_\w+)?|metrics|\w*token\w*"
    r"|\w*(cer|wer|distance|error|time|loss|perplexity)"
)
_WORDS = {"true": 1.0, "false": 0.0}
ROW = "row"  # As a key: the ids count the annotations' rows, from 0.
_JOINS = ("question_id", "doc_id", "index", "custom_id")
_IDS = ("qid", "id", "pair_id")
_PROMPTS = ("question", "question.question", "doc.question", "prompt", "input")
_IMAGES = ("image_id", "image", "image_path", "filename")
# Where a batch job has the reply: OpenAI's two interfaces, and Anthropic's.
_IN_BATCH = (
    "response.body.choices.0.message.content",
    "response.body.output.content.text",
    "result.message.content.text",
)
# A column of the first kind is a model's. One of the others may be, or may hold the truth.
_PREDICTED = re.compile(
    r"(\w+_)?pred(s|ict|icted|ictions?)?(_(ans|answers?|text|label))?|model_(answer|output|response)"
    r"|filtered_resps|multiple_choice"
)
_WRITTEN = re.compile(
    r"(\w+_)?(output|response|result|completion|generation|answer)s?|text|generated(_\w+)?"
)
ANSWER = re.compile(r"answers?|(gold_)?label")
# As in our own and POPE's files.
_TRUTH_BESIDE_ANSWER = re.compile(r"\w*label|answers|(gt|true|gold|full|multiple_choice)_\w+")
_ONE_TEXT = re.compile(r"""\[\s*(['"])((?!\1).)*\1\s*\]""", re.DOTALL)


class Marks(NamedTuple):
    values: Float[np.ndarray, " rows"]  # From 0 to 1, or NaN.
    column: str = ""
    doubtful: bool = False  # Whether only the replies can show that these are marks.


def _as_mark(cell: Any) -> float:
    if isinstance(cell, dict):  # lmms-eval's metrics that are averaged in their own way.
        cell = cell.get("score")
    text = cell_text(cell).strip().lower()
    try:
        mark = _WORDS[text] if text in _WORDS else float(text.replace(",", "."))
    except ValueError:
        return np.nan
    return mark if 0 <= mark <= 1 else np.nan


def _first_metric(record: Record) -> tuple[str, float]:
    """lmms-eval logs a task's main metric first. In MME, that differs from row to row."""
    for name, cell in record.items():
        is_metric = not (_NO_METRIC.fullmatch(name) or isinstance(cell, str))
        if is_metric and not np.isnan(mark := _as_mark(cell)):
            return name, mark
    return "", np.nan


def marks_in(table: Table) -> Marks:
    """Returns a table's marks. Without any, every value is NaN."""
    for name in (name for name in (*_SURE, *_DOUBTFUL) if name in table.names):
        values = np.array([_as_mark(cell) for cell in table.cells(name)])
        unread = np.isnan(values) & [bool(text.strip()) for text in table.texts(name)]
        if name in table.chosen and unread.any():
            row = int(unread.argmax())
            raise table.error(row, "the mark is not from 0 to 1. Name another column of marks.")
        has_fractions = np.any((values > 0) & (values < 1))
        # VLMEvalKit's judges give part marks, and log their reasons.
        is_confidence = name in _DOUBTFUL and has_fractions and "log" not in table.names
        if not (unread.any() or is_confidence or np.isnan(values).all()):
            return Marks(values, table.origins.get(name, name), name in _DOUBTFUL)
    if {"doc_id", "filtered_resps"} <= set(table.names):
        names, marks = zip(*(_first_metric(record) for _, record in table.records), strict=True)
        if all(names):
            return Marks(np.array(marks), " and ".join(dict.fromkeys(names)))
    return Marks(np.full(len(table.records), np.nan))


@dataclasses.dataclass(frozen=True)
class Replies:
    """One way to read a file, or a part of one."""

    origin: str
    # `id`, `answer` and `place`; `prompt`, `image` and `target`, or ""; `p_yes` and `mark`, or NaN.
    rows: Columns
    key: str = "question_id"  # The annotations' column that the ids mean.
    doubtful: bool = False  # Whether only the prompts can show that they mean it.
    split: str = ""  # Its name, or a path that may have the name in it.
    rivals: tuple[str, ...] = ()  # Other columns of text, in case the answers only copy the truth.
    guessed: str = ""  # The answers' column, if its name may also be the truth's.
    column: str = ""  # The answers' column.
    marks: Marks | None = None  # Where the column `mark` came from.
    is_the_truth: bool = False  # Whether its answers' column was also read as the true answers.


def replies_of(origin: object, ids: np.ndarray, answers: np.ndarray) -> Replies:
    rows = {"id": columns.texts(ids), "answer": columns.texts(answers)}
    places = columns.texts(f"{origin}, question {key}" for key in ids)
    rows |= {name: np.full(len(ids), "", object) for name in ("prompt", "image", "target")}
    rows |= {name: np.full(len(ids), np.nan) for name in ("p_yes", "mark")}
    return Replies(str(origin), rows | {"place": places})


def _is_numeric(table: Table, column: str) -> bool:
    return all(re.fullmatch(r"[\d.e-]*", text) for text in table.texts(column))


def either(origin: object, names: Sequence[str]) -> UserError:
    """Returns the error for a file in which several columns could hold the predictions."""
    flags = " or ".join(f"--columns=prediction={name}" for name in names[:6])
    rivals = " or ".join(names[:6])
    return UserError(f"{origin}: {rivals} could be the prediction. Choose with {flags}.")


def _written_by_a_model(names: Collection[str], has_truth: bool) -> list[str]:
    """Returns the columns that may be a model's, of those whose names do not say so."""
    written = [name for name in names if ANSWER.fullmatch(name) or _WRITTEN.fullmatch(name)]
    truths = set(filter(_TRUTH_BESIDE_ANSWER.fullmatch, names))
    if has_truth and not truths:  # Then `answer` is the truth, unless there is nothing else.
        return [name for name in written if not ANSWER.fullmatch(name)] or written
    return [name for name in written if name not in truths or not (has_truth or "answer" in names)]


def _choose(table: Table, for_truth: Collection[str], has_truth: bool, marks: Marks) -> str:
    """Returns the column of predictions. `for_truth` has what --columns took as true answers."""
    if "prediction" in table.chosen:
        return "prediction"
    for name, origin in table.chosen.items():
        if ANSWER.fullmatch(name) and origin not in for_truth:
            return name
    # By the file's own names, since a choice that was meant for the annotations settles nothing.
    names = {table.origins.get(name, name.removeprefix("original_")): name for name in table.names}
    for name in names.keys() & set(for_truth):
        is_truth = ANSWER.fullmatch(name) or _TRUTH_BESIDE_ANSWER.fullmatch(name)
        if not is_truth and (_PREDICTED.fullmatch(name) or _WRITTEN.fullmatch(name)):
            raise UserError(
                f"Both files have a column {name}, so it could be the truth or the prediction. "
                f"Name the model's as --columns=prediction={name}."
            )
    written, likely = _written_by_a_model(names, has_truth), [*filter(_PREDICTED.fullmatch, names)]
    if "prediction" in likely:  # Others, such as `full_prediction`, are what it was taken from.
        likely = [name for name in likely if not name.startswith(("full_", "raw_", "parsed_"))]
    if likely and not marks.column and all(_is_numeric(table, names[name]) for name in likely):
        # It may be a class's number.
        likely += [name for name in written if not _is_numeric(table, names[name])]
    likely = likely or written or [name for name in names if name in for_truth]
    cells = [table.cells(names[name]) for name in likely]
    if not likely or any(other != cells[0] for other in cells[1:]):
        others = [name for name in names if names[name] != "question_id"]
        raise either(table.source, likely or others or ["YOUR_NAME"])
    return names[likely[0]]


def _answers(table: Table, column: str) -> list[str]:
    cells = table.cells(column)
    # Only a whole column is taken for printed lists: a model may write anything in one cell.
    if all(isinstance(unprinted(cell), list) or not cell_text(cell) for cell in cells):
        cells = list(map(unprinted, cells))
    answers = []
    for index, written in enumerate(cells):
        is_printed = isinstance(written, str) and _ONE_TEXT.fullmatch(written)
        cell = unprinted(written) if is_printed else written
        if isinstance(cell, list) and len(cell) < 2:  # Tools wrap a lone reply in a list.
            cell = cell[0] if cell else None
        if isinstance(cell, list | dict):
            parts = ["0"]
            if isinstance(cell, dict):
                parts = [key for key in cell if isinstance(cell[key], str)] or ["FIELD"]
            flag = f"--columns=prediction={table.origins.get(column, column)}.{parts[0]}"
            message = f"the prediction is not one text. Name the part that is, as in {flag}."
            raise table.error(index, message)
        answers.append(composed(cell_text(cell)))
    return answers


def _probabilities(table: Table) -> np.ndarray:
    """Returns the column `p_yes`, with NaN for an empty cell."""
    values = np.full(len(table.records), np.nan)
    for index, text in enumerate(table.texts("p_yes")):
        try:
            values[index] = float(text.replace(",", ".").strip() or "nan")
        except ValueError:
            values[index] = -1
        if values[index] < 0 or values[index] > 1 + 1e-6:
            raise table.error(index, f"p_yes is {text[:40]!r}. Give a probability from 0 to 1.")
    return values


def _texts_in(cell: Any) -> list[str]:
    if isinstance(cell, list):
        return [text for item in cell for text in _texts_in(item)]
    return [cell] if isinstance(cell, str) else []


def _from_batch(table: Table) -> Table:
    """A batch's replies come in any order, each under its `custom_id`. A failed one has none."""
    if "question_id" not in table.names or table.origins.get("question_id") == "id":
        table = table.taking({"question_id": "custom_id"})
    is_nested = dict in map(type, table.cells("response") + table.cells("result"))
    if not is_nested or "prediction" in table.chosen:
        return table
    parts = ([field(record, path) for path in _IN_BATCH] for _, record in table.records)
    return table.setting(prediction=["".join(_texts_in(part)) for part in parts])


def _full_columns(table: Table, paths: Sequence[str]) -> Iterator[tuple[str, list[str]]]:
    """Yields each of these columns or nested fields that has a text in every row."""
    for path in paths:
        if field(table.records[0][1], path) is not None:
            cells = [field(record, path) for _, record in table.records]
            if all(isinstance(cell, str | int | float) for cell in cells):
                yield path, list(map(cell_text, cells))


class _Key(NamedTuple):
    """What could join a file's rows to questions."""

    column: str
    means: str  # The annotations' key.
    ids: list[str]
    doubtful: bool = False


def _keys(table: Table, has_truth: bool) -> list[_Key]:
    numbers = list(map(str, range(len(table.records))))
    if has_truth:
        return [_Key("each row itself", ROW, numbers)]
    if all(re.fullmatch(r"\d+", text) for text in table.texts("doc_id")):
        table.records.sort(key=lambda row: int(cell_text(row[1]["doc_id"])))
    if "question_id" in table.names:
        origin, ids = table.origins.get("question_id", "question_id"), table.required("question_id")
        keys = [_Key(origin, EXTRA + origin, ids, origin in ("index", "doc.id", "doc_id"))]
        if origin == "custom_id":  # As "request-17", for the question 17.
            keys.append(keys[0]._replace(ids=[re.sub(r"^[A-Za-z]+[-_]", "", key) for key in ids]))
        return keys
    if "doc_id" in table.names:  # lmms-eval numbers the rows. Some versions also keep their ids.
        paths = [*(f"{name}.question_id" for name in table.names), "doc.id"]
        inner = [
            _Key(path, EXTRA + path.partition(".")[2], ids, doubtful=path == "doc.id")
            for path, ids in _full_columns(table, paths)
        ]
        ids = table.required("doc_id")
        return inner + [_Key("doc_id", key, ids, doubtful=True) for key in (ROW, EXTRA + "doc_id")]
    if "index" in table.names:
        ids = table.required("index")
        return [_Key("index", key, ids, doubtful=True) for key in (EXTRA + "index", ROW)]
    if "question" not in table.names:  # As POPE's answers have.
        raise table.missing(["question_id"])
    return [_Key("the order of lines", ROW, numbers, doubtful=True)]


def read(
    path: File, renames: Renames, for_truth: Collection[str], *, has_truth: bool = False
) -> list[Replies]:
    """Returns each way in which a file may be meant.

    `for_truth` is from `truth_columns`. A file that `has_truth` is also the annotations.
    """
    aliases = {"question_id": (*_IDS, *renames.columns_for("pair_id"))}
    if not has_truth:
        renames = renames.with_places_for("question_id", "prediction", "p_yes", "mark")
    table = read_table(path, marks=_JOINS, aliases=aliases, renames=renames)
    if "custom_id" in table.names:
        table = _from_batch(table)
    keys, marks = _keys(table, has_truth), marks_in(table)
    column = _choose(table, for_truth, has_truth, marks)
    origin = table.origins.get(column, column.removeprefix("original_"))
    origins = {"question_id": keys[0].column, "prediction": origin}
    dataclasses.replace(table, origins=origins, chosen={}).announce(*origins)
    places = [f"{table.source}, {table.unit} {place}" for place, _ in table.records]
    texts = {"answer": _answers(table, column), "place": places}
    for name, paths in (("prompt", _PROMPTS), ("image", _IMAGES), ("target", ["target"])):
        _, texts[name] = next(_full_columns(table, paths), ("", [""] * len(places)))
    if has_truth:  # There is no join to check.
        texts["prompt"] = [""] * len(places)
    rows = {name: columns.texts(cells) for name, cells in texts.items()}
    rows |= {"p_yes": _probabilities(table), "mark": marks.values}
    known = (column, "question_id", "question", "image_id")
    rivals = tuple(n for n in table.names if n not in known and not _is_numeric(table, n))
    others = (name for name in table.names if name != column)
    has_other_truth = bool(for_truth) or any(map(_TRUTH_BESIDE_ANSWER.fullmatch, others))
    guessed = column if ANSWER.fullmatch(column) and column not in table.chosen else ""
    return [
        Replies(
            str(table.source),
            rows | {"id": columns.texts(map(id_text, key.ids))},
            key.means,
            key.doubtful,
            split=str(table.source),
            rivals=rivals,
            guessed=guessed,
            column=origin,
            marks=marks if marks.column else None,
            is_the_truth=has_truth and bool(ANSWER.fullmatch(origin)) and not has_other_truth,
        )
        for key in keys
    ]


def check_truth_is_apart(readings: Sequence[Replies]) -> None:
    """Refuses a lone file whose one column of answers would be scored against itself."""
    if readings[0].is_the_truth:
        raise UserError(
            f"{readings[0].origin} has only one column of answers. Give the true ones with "
            "--annotations=FILE."
        )


def truth_columns(renames: Renames) -> set[str]:
    """Returns what --columns has taken as true answers. Ask before reading any prediction."""
    return {origin for name, origin in renames.used if ANSWER.fullmatch(name)}
