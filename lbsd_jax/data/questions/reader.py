"""The one reader of questions: every command gets its table from `read_questions`."""

import dataclasses
import json
import re
import shlex
import sys
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path

import numpy as np
from jaxtyping import Int

from lbsd_jax import columns, console
from lbsd_jax.columns import ALIASES, EXTRA, Columns
from lbsd_jax.data.image_ids import PHOTO_SUFFIXES
from lbsd_jax.data.pictures import inside
from lbsd_jax.data.questions import answers, layouts
from lbsd_jax.errors import UserError, some
from lbsd_jax.io.cells import Renames, cell_text, composed, id_text
from lbsd_jax.io.files import Source
from lbsd_jax.io.parquet import Picture
from lbsd_jax.io.tables import File, Table, read_table
from lbsd_jax.scoring import choices, wording

_OURS = ("question_id", "image_id", "question", "question_type", "answer_type", "split_group")
NAMES = (*_OURS, "answer", "answers", "multiple_choice_answer")
_MARKS = ("question_id", "question", "image_id", "index", "doc_id", "conversations", "messages")
_FEW = 0.1  # Of the rows. A fault in fewer is a slip, and in more it is the table's design.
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


@dataclasses.dataclass(frozen=True)
class Questions:
    """One split. Unanswered questions have no `answer`, `answers` or `answer_type` column."""

    columns: Columns
    table: Table  # The same questions, with their cells as the file has them.
    layouts: list[layouts.Layout]
    origin: str
    rows: Int[np.ndarray, " questions"]  # In the file, from 0.
    left_out: frozenset[str] = frozenset()  # The ids and the rows of the file's other questions.

    @property
    def official(self) -> bool:
        """Whether the answers are VQA's own, and so follow its normalisation."""
        return "multiple_choice_answer" in self.table.names

    @property
    def pictures(self) -> dict[str, Source]:
        return inside(self.columns)

    def is_in(self, layout: str) -> bool:
        return any(fitting.name == layout for fitting in self.layouts)

    def require(self, *names: str) -> None:
        """Refuses a table that lacks any of these columns."""
        require((self.table, names))

    def take(self, keep: Sequence[bool] | np.ndarray) -> "Questions":
        """Returns the questions for which `keep` is true."""
        keep = np.asarray(keep, bool)
        if keep.all():
            return self
        others = {*self.columns["question_id"][~keep], *map(str, self.rows[~keep])}
        kept = columns.take(self.columns, keep), self.table.having(keep)
        return Questions(*kept, self.layouts, self.origin, self.rows[keep], self.left_out | others)

    def scored(self) -> "Questions":
        """Leaves out the questions that their benchmark does not score."""
        masks = [layout.scored(self.table) for layout in self.layouts if layout.scored]
        return self.take(np.all(masks, axis=0)) if np.any(masks) else self

    def with_options(self) -> Columns:
        """Returns the columns as they are asked and scored: see `choices.with_options`."""
        split = self.columns
        if self.is_in("prompts"):
            split = split | {"prompt": split[EXTRA + "prompt"]}
        return choices.with_options(split, self.origin, self.table.texts("question"))

    def as_json_lines(self, folder: Path, **changed: np.ndarray) -> np.ndarray:
        """Returns a line for each question, with all of its cells, for a file in `folder`."""
        changed = {"question_id": self.columns["question_id"]} | changed
        if "picture" in self.columns:
            cells = self.columns["picture"]
            changed["picture"] = columns.texts(cell and cell.reference(folder) for cell in cells)
        records = (
            record | {name: cells[row] for name, cells in changed.items()}
            for row, (_, record) in enumerate(self.table.records)
        )
        return columns.texts(json.dumps(record, default=cell_text) + "\n" for record in records)

    def check_ids(self) -> None:
        """Refuses an id that is repeated by a slip, and not because ids name the images."""
        if self.is_in("shared ids"):
            stated = self.table.texts("original_question_id")
            if len(stated) - len(set(stated)) <= max(1, _FEW * len(stated)):
                self.table.taking({"question_id": "original_question_id"}).ids("question_id")


def _table(file: File, renames: Renames) -> tuple[Table, list[layouts.Layout]]:
    table = read_table(file, marks=_MARKS, aliases=ALIASES, renames=renames)
    table, fitting = layouts.as_ours(answers.with_chosen(table))
    table.announce(*_OURS, *answers.columns_in(table))
    return table, fitting


def _joined(asked: Table, annotated: Table, *, may_ask_more: bool) -> Table:
    """Returns the annotations with their questions, in the order of the file that may have more."""
    require((asked, ["question_id", "question"]), (annotated, ["question_id", "answer"]))
    asked.required("question")  # Here, the message can name its own file.
    questions = dict(zip(asked.ids("question_id"), asked.records, strict=True))
    annotations = dict(zip(annotated.ids("question_id"), annotated.records, strict=True))
    unanswered = [key for key in questions if key not in annotations]
    unasked = [key for key in annotations if key not in questions]
    if unanswered and (unasked or not may_ask_more):
        raise UserError(
            f"{annotated.source} has no annotation for {len(unanswered):,} questions of "
            f"{asked.source} (ids {some(unanswered)}). Give the two files of one split."
        )
    if unasked:
        console.warn(
            f"{asked.source} has no question for {len(unasked):,} annotations of "
            f"{annotated.source} (ids {some(unasked)}). They are left out."
        )
    keys = annotations if unanswered or (may_ask_more and not unasked) else questions
    stated = set(annotated.names) - {"image_id", "question"}
    taken = [name for name in asked.names if name not in {*stated, *answers.columns_in(asked)}]
    for key in keys:
        annotations[key][1].update((name, questions[key][1].get(name)) for name in taken)
    return dataclasses.replace(annotated, records=[annotations[key] for key in keys])


def _columns(table: Table, needs: Collection[str]) -> Columns:
    """Returns all columns but the ids and the answers."""

    def texts(name: str) -> list[str]:
        return table.required(name) if name in needs else table.texts(name)

    split = {"question_type": columns.texts(map(wording.fold_answer, texts("question_type")))}
    if "image_id" in table.names:
        split["image_id"] = columns.texts(map(id_text, texts("image_id")))
    if "question" in table.names:
        split["question"] = columns.texts(composed(" ".join(t.split())) for t in texts("question"))
    if "split_group" in table.names:
        split["group"] = columns.texts(map(id_text, table.required("split_group")))
    cells = columns.texts(table.cells("picture"))
    pictures = {"picture": cells} if any(isinstance(cell, Picture) for cell in cells) else {}
    for name in table.names:
        if name not in (*_OURS, *pictures) and not answers.COLUMN.fullmatch(name):
            split[EXTRA + name] = columns.texts(map(sys.intern, table.texts(name)))
    return split | pictures


def _answered(read: Questions) -> Questions:
    """Adds the true answers. A few rows without one, as published files have, are left out."""
    listed, table = answers.human_answers(read.table), read.table
    blank = [place for (place, _), of_row in zip(table.records, listed, strict=True) if not of_row]
    if 0 < len(blank) <= _FEW * len(listed):
        console.warn(
            f"{table.source}: {len(blank):,} questions have no answer, and are left out "
            f"({table.unit} {some(blank)})."
        )
        read, listed = read.take(list(map(bool, listed))), list(filter(None, listed))
    read.columns.update(answers.answer_columns(read.table, listed))
    return read


def read_questions(
    files: Sequence[File],
    renames: Renames | None = None,
    *,
    needs: Collection[str] = ("image_id", "question"),
    with_answers: bool = True,
    id_prefix: str = "",
    worded_in: Sequence[File] = (),
) -> Questions:
    """Reads one split.

    Args:
        files: One table, or a file of questions and a file of their annotations in either order.
        needs: Those of `image_id`, `question` and `answer` that every question must have.
        with_answers: Whether to read the answers. Without them, no row is left out.
        id_prefix: Stands before a row's number, in a table without ids.
        worded_in: Files that may have the text and the images for a table of annotations, and
            for other splits too.
    """
    if len(files) not in (1, 2):
        raise UserError(f"{len(files)} files are no split. Give a table, or questions and answers.")
    renames = renames or Renames()
    parts = [_table(file, renames) for file in files]
    table, *others = sorted((table for table, _ in parts), key=answers.are_likely_in)
    origin = str(table.source)
    if others:
        table = _joined(table, others[0], may_ask_more=False)
    elif worded_in and {"question", "image_id"} <= set(table.names):
        console.note(f"{table.source} has its own questions, so --questions is not read.")
    elif worded_in:
        ids = set(table.texts("question_id"))
        tables = (_table(file, renames) for file in worded_in)
        parts.append(max(tables, key=lambda part: len(ids & set(part[0].texts("question_id")))))
        table = _joined(parts[-1][0], table, may_ask_more=True)
    require((table, needs))
    rows = np.arange(len(table.records))
    numbers = (f"{id_prefix}{row + 1}" for row in rows)
    keys = columns.texts(table.ids("question_id") if "question_id" in table.names else numbers)
    fitting = [layout for _, of_file in parts for layout in of_file]
    read = Questions({"question_id": keys}, table, fitting, origin, rows)
    read = _answered(read) if with_answers else read
    read.columns.update(_columns(read.table, needs))
    if "answer" in needs and "answer" not in read.columns:
        raise UserError(f"{table.source} has no answers: their column is empty. Fill it in.")
    return read


def read_splits(sources: Mapping[str, Sequence[File]], renames: Renames) -> dict[str, Questions]:
    """Reads every split, refusing unanswered training questions and ids on both sides."""
    needs = ("image_id", "question", "answer")
    train = read_questions(sources["train"], renames, needs=needs, id_prefix="train-")
    splits = {k: train if k == "train" else read_questions(sources[k], renames) for k in sources}
    renames.check_used()
    taken = set(train.columns["question_id"].tolist())
    for split in splits.values():
        split.check_ids()
        shared = [key for key in split.columns["question_id"].tolist() if key in taken]
        if shared and split is not train:
            raise UserError(
                f"{len(shared):,} question ids are in both {train.origin} and {split.origin} "
                f"({some(shared)}). Keep each question on one side or, if they differ, give each "
                "an id of its own."
            )
    return splits


def mark_groups(split: Columns, column: str, origin: object) -> None:
    """Takes a column as the groups, such as patients, that are never taken apart."""
    groups = columns.values_of(split, column, origin, "--group")
    if (groups == "").any():
        lacking = split["question_id"][groups == ""].tolist()
        raise UserError(f"{origin}: questions {some(lacking)} have no {column}. Fill it in.")
    split["group"] = groups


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
