"""Questions with their answers, from a user's table or from an official pair of files."""

import dataclasses
import itertools
import sys
from collections.abc import Mapping, Sequence

import numpy as np

from lbsd_jax import columns, console
from lbsd_jax.columns import EXTRA, Columns
from lbsd_jax.data.questions import answers, conversations, layouts
from lbsd_jax.errors import UserError, some
from lbsd_jax.io.cells import composed, id_text
from lbsd_jax.io.headers import MissingColumn, Renames, column_name
from lbsd_jax.io.tables import File, Table, read_table
from lbsd_jax.scoring import votes, wording

ALIASES = {
    "image_id": ("image", "image_name", "img_id", "img", "file_name", "filename"),
    "question_id": ("qid",),
    "question": conversations.COLUMNS,
}
_OURS = ("question_id", "image_id", "question", "question_type", "answer_type", "split_group")
NAMES = (*_OURS, "answer", "answers", "multiple_choice_answer")
_ROW = "/row"  # A record's place in its table before any was left out.
_FEW_UNANSWERED = 0.1


@dataclasses.dataclass(frozen=True)
class Questions:
    """One split. Unanswered questions have no `answer`, `answers` or `answer_type` column."""

    columns: Columns
    official: bool  # Whether the answers are VQA's own, and so follow its normalisation.
    origin: str


def _table(path: File, required: Sequence[str], renames: Renames | None) -> Table:
    table = read_table(path, required, aliases=ALIASES, renames=renames)
    table = answers.with_chosen(conversations.as_questions(table))
    if all(isinstance(cell, dict) and "path" in cell for cell in table.cells("image_id")):
        for _, record in table.records:  # A picture, as Hugging Face stores one.
            record["image_id"] = record["image_id"]["path"]
    return table


def _announce(table: Table) -> None:
    table.announce(*_OURS, *filter(answers.COLUMN.fullmatch, table.names))


def _optional_columns(table: Table) -> Columns:
    """Returns the question types, any groups, and the columns that only the user has a use for."""
    split = {"question_type": columns.texts(map(wording.fold_answer, table.texts("question_type")))}
    if "split_group" in table.names:
        split["group"] = columns.texts(map(id_text, table.required("split_group")))
    for name in table.names:
        if name not in (*_OURS, _ROW) and not answers.COLUMN.fullmatch(name):
            split[EXTRA + name] = columns.texts(map(sys.intern, table.texts(name)))
    return split


def _one_line(text: str) -> str:
    return composed(" ".join(text.split()))


def question_ids(table: Table, prefix: str = "") -> np.ndarray:
    if "question_id" in table.names:
        return columns.texts(table.ids("question_id"))
    rows = (record.get(_ROW, row) for row, (_, record) in enumerate(table.records))
    return columns.texts(f"{prefix}{row + 1}" for row in rows)


def _question_columns(table: Table, id_prefix: str = "") -> Columns:
    return {
        "question_id": question_ids(table, id_prefix),
        "image_id": columns.texts(map(id_text, table.required("image_id"))),
        "question": columns.texts(map(_one_line, table.required("question"))),
    }


def _is_official(table: Table, split: Columns) -> bool:
    """Tells whether a table names a main answer, or has ten votes and no questions, as VQA's do."""
    has_ten = "answers" in split and votes.are_ten_votes(split["answers"])
    return "multiple_choice_answer" in table.names or (has_ten and "question" not in table.names)


def _joined(first: File, second: File, renames: Renames | None) -> Questions:
    """Joins a file of questions to a file of annotations, given in either order."""
    tables = [_table(path, ["question_id"], renames) for path in (first, second)]
    for table in tables:
        _announce(table)
    asked, annotated = sorted(tables, key=lambda table: "question" not in table.names)
    if "question" not in asked.names or not any(map(answers.COLUMN.fullmatch, annotated.names)):
        raise UserError(
            f"{asked.source} and {annotated.source} are not a file of questions and a file of "
            "their annotations. Give such a pair, or one table that holds both."
        )
    split = _question_columns(asked)
    rows = {key: row for row, key in enumerate(annotated.ids("question_id"))}
    order = np.array([rows.pop(key, -1) for key in split["question_id"]])
    if (order < 0).any():
        lacking = split["question_id"][order < 0].tolist()
        raise UserError(
            f"{annotated.source} has no annotation for {len(lacking):,} questions of "
            f"{asked.source} (ids {some(lacking)}). Give the two files of one split."
        )
    if rows:
        raise UserError(
            f"{asked.source} has no question for {len(rows):,} annotations of {annotated.source} "
            f"(ids {some(list(rows))}). Give the two files of one split."
        )
    truth = columns.take(answers.answer_columns(annotated) | _optional_columns(annotated), order)
    if "question_type" not in annotated.names:
        del truth["question_type"]
    split |= _optional_columns(asked) | truth
    return Questions(split, _is_official(annotated, truth), str(asked.source))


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
    return columns.mapped(id_text, split[column_key(split, column, origin, flag)])


def mark_groups(split: Columns, column: str, origin: object) -> None:
    """Takes a column as the groups, such as patients, that are never taken apart."""
    groups = values_of(split, column, origin, "--group")
    if (groups == "").any():
        lacking = split["question_id"][groups == ""].tolist()
        raise UserError(f"{origin}: questions {some(lacking)} have no {column}. Fill it in.")
    split["group"] = groups


def questions_of(table: Table, id_prefix: str = "") -> Questions:
    split = _question_columns(table, id_prefix) | _optional_columns(table)
    split |= answers.answer_columns(table)
    return Questions(split, _is_official(table, split), str(table.source))


def read_question_table(path: File, renames: Renames | None = None) -> Table:
    try:
        table = _table(path, ["image_id", "question"], renames)
    except MissingColumn as error:
        try:  # A chat may name its image within a turn.
            table = _table(path, ["question"], renames)
        except MissingColumn:
            raise error from None
        if "image_id" not in table.names:
            raise
    _announce(table)
    return without_unanswered(table)


def row_numbers(table: Table) -> list[int]:
    """Returns each row's number in the whole table. The first call fixes them."""
    return [record.setdefault(_ROW, row) for row, (_, record) in enumerate(table.records)]


def without_unanswered(table: Table) -> Table:
    """Leaves out a few rows with no true answer, as published files have. Ids stay as they were."""
    is_blank = answers.blank_rows(table)
    if not 0 < sum(is_blank) <= _FEW_UNANSWERED * len(is_blank):
        return table
    places = [place for place, _ in itertools.compress(table.records, is_blank)]
    console.warn(
        f"{table.source}: {len(places):,} questions have no answer, and are left out "
        f"({table.unit} {some(places)})."
    )
    row_numbers(table)
    return table.having(not blank for blank in is_blank)


def read_questions(
    paths: Sequence[File], renames: Renames | None = None, *, id_prefix: str = ""
) -> Questions:
    """Reads one split. Without ids of their own, questions are `id_prefix` and their number."""
    if len(paths) == 2:
        return _joined(paths[0], paths[1], renames)
    if len(paths) != 1:
        raise UserError(
            f"A split is one table, or a file of questions and a file of annotations; "
            f"{len(paths)} files were given."
        )
    return questions_of(read_question_table(paths[0], renames), id_prefix)


def read_loosely(path: File, renames: Renames | None = None, *, numbered: bool = False) -> Table:
    """Reads any tool's table that has ids or images; with `numbered`, questions alone will do."""
    attempts = [["question_id"], ["image_id", "question"], ["index", "question"], ["doc_id"]]
    if numbered:
        attempts += [["question"], ["prediction"], ["response"]]
    errors = []
    for required in attempts:
        try:
            return layouts.as_ours(_table(path, required, renames))
        except MissingColumn as error:
            errors.append(error.with_traceback(None))  # Its frames hold the whole table.
    raise errors[0]


def loose_columns(table: Table) -> Columns:
    """Returns whichever of its columns a table has, but for the answers."""
    _announce(table)
    split = {"question_id": question_ids(table)}
    if "image_id" in table.names:
        split["image_id"] = columns.texts(map(id_text, table.cells("image_id")))
    if "question" in table.names:
        split["question"] = columns.texts(map(_one_line, table.texts("question")))
    return split | _optional_columns(table)


def annotations_of(table: Table, *, answered: bool = True) -> Questions:
    split = loose_columns(table) | answers.answer_columns(table)
    if answered and "answers" not in split:
        names = [table.origins.get(name, name) for name in table.names if name[:1] != "/"]
        raise UserError(
            f"{table.source} has no answers to score against. Give the annotations, or name "
            f"their column with --columns=answer=YOUR_NAME; it has {some(names, 12)}."
        )
    return Questions(split, _is_official(table, split), str(table.source))


def check_answered(train: Questions) -> None:
    if "answers" not in train.columns:
        raise UserError(
            f"{train.origin} has no answers. Add a column `answer` or `answers`, map one with "
            "--columns=answer=YOUR_NAME, or give the annotations as a second file."
        )


def check_ids_apart(splits: Mapping[str, Questions]) -> None:
    taken = set(splits["train"].columns["question_id"].tolist())
    for name, split in splits.items():
        shared = [key for key in split.columns["question_id"].tolist() if key in taken]
        if shared and name != "train":
            raise UserError(
                f"{len(shared):,} question ids are in both {splits['train'].origin} and "
                f"{split.origin} ({some(shared)}). Keep each question on one side or, if they "
                "differ, give each an id of its own."
            )


def read_splits(sources: Mapping[str, Sequence[File]], renames: Renames) -> dict[str, Questions]:
    """Reads every split, refusing unanswered training questions and ids on both sides."""
    splits = {
        name: read_questions(paths, renames, id_prefix="train-" if name == "train" else "")
        for name, paths in sources.items()
    }
    renames.check_used()
    check_answered(splits["train"])
    check_ids_apart(splits)
    return splits


def fill_question_types(splits: Mapping[str, Columns]) -> str:
    """Derives the question types that the files do not state, and says how."""
    if all((split["question_type"] != "").all() for split in splits.values()):
        return "as given"
    first = splits.get("train") or next(iter(splits.values()))
    official = columns.mapped(wording.official_question_type, first["question"])
    fits = np.mean(official != wording.NO_TYPE) >= 0.8  # VQA itself reaches 0.9.
    derive = wording.official_question_type if fits else wording.opening_words
    for split in splits.values():
        blank = split["question_type"] == ""
        split["question_type"][blank] = columns.mapped(derive, split["question"][blank])
    return "derived from " + ("the official prefixes" if fits else "the first two words")
