"""SQuAD 1.1's files: nested as published, or with a row for each question."""

import functools
import itertools
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from lbsd_jax import columns
from lbsd_jax.columns import Columns
from lbsd_jax.data.prepared import Dataset
from lbsd_jax.errors import UserError, some
from lbsd_jax.io import files, id_lists, limits
from lbsd_jax.io.cells import CUT_LIST, cell_text, id_text, unprinted
from lbsd_jax.io.headers import Renames
from lbsd_jax.io.tables import File, read_table
from lbsd_jax.tasks.squad import sentences

URLS = [
    f"https://rajpurkar.github.io/SQuAD-explorer/dataset/{s}-v1.1.json" for s in ("train", "dev")
]
NAMES = ("question_id", "title", "context", "question", "answers", "answer", "answer_start")
_ALIASES = {
    "question_id": ("id", "qid"),
    "answers": ("answers.text",),
    "answer_start": ("answers.answer_start",),
}


def find(folders: Sequence[Any]) -> dict[str, list[files.Source]]:
    present = [source for folder in folders for source in files.walk(folder)]
    found = {}
    for split in ("train", "dev"):
        named = [s for s in present if re.fullmatch(rf"{split}\b.*\.json", s.name)]
        found[split] = [s for s in named if "v1.1" in s.name] or named
        if len(found[split]) != 1:
            raise UserError(
                f"{some(folders)} should hold one {split}-v1.1.json, and holds "
                f"{some(found[split]) or 'none'}. Name the files with --train and --test."
            )
    return found


def _field(record: Any, name: str, kind: type, place: str) -> Any:
    value = record.get(name) if isinstance(record, dict) else None
    if kind is int and re.fullmatch(r"[0-9]{1,9}", id_text(value)):
        value = int(id_text(value))
    if not isinstance(value, kind) or (isinstance(value, str) and not value.strip()):
        raise UserError(
            f"{place}: `{name}` is missing or empty, or of another type than SQuAD's. Mend it."
        )
    return cell_text(value) if kind is str else value


def _listed_answers(asked: Mapping[str, Any], place: str) -> list[dict[str, Any]]:
    """Takes records, Hugging Face's lists of texts and of starts, or plain texts."""
    cell = asked.get("answers", asked.get("answer"))
    cell = unprinted(cell) if "answers" in asked or re.search("['\"]", str(cell)) else cell
    if isinstance(cell, str) and CUT_LIST.match(cell):
        raise UserError(f"{place}: the list {cell[:60]} is cut short or damaged. Mend it.")
    if not isinstance(cell, dict):
        cell = cell.split("|") if cell and isinstance(cell, str) and "answers" in asked else cell
        cell = {"text": cell, "answer_start": unprinted(asked.get("answer_start"))}
    texts, starts = (
        own if isinstance(own, list) else [own] * (own not in (None, ""))
        for own in (cell.get("text"), cell.get("answer_start"))
    )
    pairs = itertools.zip_longest(texts, starts)
    return [
        a if isinstance(a, dict) else {"text": cell_text(a), "answer_start": s} for a, s in pairs
    ]


def _answers(asked: Mapping[str, Any], context: str | None, place: str) -> list[tuple[int, str]]:
    """Without a context, offsets are not read."""
    if cell_text(asked.get("is_impossible")).lower() in ("true", "1"):
        raise UserError(f"{place} is unanswerable, as in SQuAD 2.0. Use SQuAD 1.1.")
    listed = _listed_answers(asked, place)
    if context is None:
        return [(0, _field(answer, "text", str, place)) for answer in listed[: limits.ANSWERS]]
    found = [(_field(a, "answer_start", int, place), _field(a, "text", str, place)) for a in listed]
    for start, text in found:
        if start < 0 or context[start : start + len(text)] != text:
            real = context.find(text)
            elsewhere = f"it occurs at {real}" if real >= 0 else "it does not occur"
            raise UserError(
                f"{place}: the answer {text[:60]!r} is not at answer_start {start}; {elsewhere}. "
                "Offsets count characters, not bytes. Mend it, or remove the question."
            )
    if len(found) > limits.ANSWERS:
        raise UserError(f"{place} has over {limits.ANSWERS} answers. Keep fewer.")
    return sorted(found, key=lambda answer: answer[0])


class _Question(NamedTuple):
    question_id: str
    title: str
    group: str  # Its paragraph, whose questions are resampled together.
    context: str
    question: str
    answers: list[tuple[int, str]]


def _unnested(source: File, value: Any) -> Any:
    articles = value.get("data") if isinstance(value, dict) else value
    if not (
        isinstance(articles, list)
        and any(isinstance(a, dict) and "paragraphs" in a for a in articles)
    ):
        return value
    rows = []
    for a, article in enumerate(articles, 1):
        paragraphs = _field(article, "paragraphs", list, f"{source}, article {a}")
        for p, paragraph in enumerate(paragraphs, 1):
            listed = _field(paragraph, "qas", list, f"{source}, article {a}, paragraph {p}")
            around = {"title": article.get("title"), **paragraph, "qas": f"{a}.{p}"}
            rows += [around | asked if isinstance(asked, dict) else asked for asked in listed]
    return rows


def _questions(path: File, renames: Renames | None, offsets: bool) -> Iterator[_Question]:
    required = ["question_id", *["context", "question"] * offsets]
    options: Any = {"renames": renames, "unnest": functools.partial(_unnested, path)}
    table = read_table(path, required, aliases=_ALIASES, verbatim=True, **options)
    if table.chosen.keys() & {"answer", "answers"}:
        table = table.taking({}, {"answer", "answers"} - table.chosen.keys())
    table.announce(*NAMES)
    paragraphs: dict[str, int] = {}
    for key, (_, asked) in zip(table.ids("question_id"), table.records, strict=True):
        here = f"{table.source}, question {key}"
        context, question = (
            _field(asked, name, str, here) if offsets else cell_text(asked.get(name))
            for name in ("context", "question")
        )
        group = cell_text(asked.get("qas") or paragraphs.setdefault(context, len(paragraphs)))
        answers = _answers(asked, context if offsets else None, here)
        main = cell_text(asked.get("answer"))
        if main and "answers" in asked and main not in (text for _, text in answers):
            raise UserError(
                f"{here}: answer and answers differ. Choose with --columns=answer=answer or "
                "--columns=answers=answers."
            )
        yield _Question(key, cell_text(asked.get("title")), group, context, question, answers)


def read_split(source: File, renames: Renames | None = None, *, offsets: bool = True) -> Columns:
    """Reads questions. `sentences` has each answer's, from 1; 0 if it crosses a boundary."""
    rows = list(_questions(source, renames, offsets))
    *texts, answers = zip(*rows, strict=True)
    split = dict(zip(_Question._fields[:-1], map(columns.texts, texts), strict=True))
    if not any(answers):
        return split
    if lacking := [row.question_id for row in rows if not row.answers]:
        raise UserError(f"{source}: questions {some(lacking)} have no answer. Answer all, or none.")
    split["answers"] = columns.padded([[text for _, text in found] for found in answers])
    split["answer"] = split["answers"][:, 0].copy()
    if not offsets:
        return split
    split["answer_starts"], split["sentences"] = np.full((2, *split["answers"].shape), -1, np.int32)
    for row, (context, found) in enumerate(zip(split["context"], answers, strict=True)):
        for i, (start, text) in enumerate(found):
            first, last = sentences.answer_sentences(context, start, text)
            split["answer_starts"][row, i] = start
            split["sentences"][row, i] = first + 1 if first == last else 0
    return split


def read(sources: Mapping[str, Sequence[files.Source]], renames: Renames) -> dict[str, Columns]:
    (train_file,), (dev_file,) = sources["train"], sources["dev"]
    train, dev = read_split(train_file, renames), read_split(dev_file, renames)
    renames.check_used()
    if "answers" not in train:
        raise UserError(f"{train_file} has no answers. Give the training file.")
    if shared := sorted(set(train["question_id"]) & set(dev["question_id"])):
        raise UserError(
            f"{len(shared):,} question ids are in both {train_file} and {dev_file} "
            f"({some(shared)}). Keep each question on one side."
        )
    for source in sources.get("first_sentence_ids", ()):
        listed = set(id_lists.read_ids(source))
        dev["listed_first"] = columns.mapped(listed.__contains__, dev["question_id"], bool)
        if not dev["listed_first"].any():
            raise UserError(f"{source} lists no question of {dev_file}. Give that file's ids.")
    return {"train": train, "dev": dev}


def in_sentence(sentence_numbers: np.ndarray, k: int) -> np.ndarray:
    """Marks answers in sentence `k`. The fifth subset is the fifth sentence and later."""
    return sentence_numbers >= k if k == 5 else sentence_numbers == k


def summary(dataset: Dataset) -> list[list[str]]:
    rows = [["", "questions", "paragraphs", *(f"k={k}" for k in range(1, 5)), "k>=5"]]
    for name, split in dataset.splits.items():
        found = split["sentences"][:, 0] if "sentences" in split else np.zeros(0)
        counts = [
            len(split["question"]),
            len(set(split["group"])),
            *(in_sentence(found, k).sum() for k in range(1, 6)),
        ]
        rows.append([name, *(f"{count:,}" for count in counts)])
    return rows
