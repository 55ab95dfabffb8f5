"""SQuAD 1.1's files."""

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from lbsd_jax import columns
from lbsd_jax.columns import Columns
from lbsd_jax.data.prepared import Dataset
from lbsd_jax.errors import UserError, some
from lbsd_jax.io import files, id_lists, json_files, limits
from lbsd_jax.io.tables import cell_text, id_text
from lbsd_jax.tasks.squad import sentences

URLS = [
    f"https://rajpurkar.github.io/SQuAD-explorer/dataset/{s}-v1.1.json" for s in ("train", "dev")
]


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


def _answers(asked: Mapping[str, Any], context: str, place: str) -> list[tuple[int, str]]:
    if asked.get("is_impossible"):
        raise UserError(f"{place} is unanswerable, as in SQuAD 2.0. Use SQuAD 1.1.")
    listed = _field(asked, "answers", list, place) if "answers" in asked else []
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


def _questions(source: files.Source) -> Iterator[_Question]:
    articles = _field(json_files.read_json(source), "data", list, str(source))
    for a, article in enumerate(articles, 1):
        paragraphs = _field(article, "paragraphs", list, f"{source}, article {a}")
        for p, paragraph in enumerate(paragraphs, 1):
            place, title = f"{source}, article {a}, paragraph {p}", cell_text(article.get("title"))
            context = _field(paragraph, "context", str, place)
            for asked in _field(paragraph, "qas", list, place):
                key = id_text(asked.get("id")) if isinstance(asked, dict) else ""
                here = f"{source}, question {_field({'id': key}, 'id', str, place)}"
                question = _field(asked, "question", str, here)
                answers = _answers(asked, context, here)
                yield _Question(key, title, f"{a}.{p}", context, question, answers)


def read_split(source: files.Source) -> Columns:
    """Reads questions. `sentences` has each answer's, from 1; 0 if it crosses a boundary."""
    rows = list(_questions(source))
    if not rows:
        raise UserError(f"{source} has no questions. Is it the right file?")
    *texts, answers = zip(*rows, strict=True)
    split = dict(zip(_Question._fields[:-1], map(columns.texts, texts), strict=True))
    codes, _ = columns.factorize(split["question_id"])
    if repeated := split["question_id"][columns.rank_within(codes) > 0].tolist():
        raise UserError(
            f"{source}: question ids are repeated ({some(repeated)}). Give each its own."
        )
    if not any(answers):
        return split
    if lacking := [row.question_id for row in rows if not row.answers]:
        raise UserError(f"{source}: questions {some(lacking)} have no answer. Answer all, or none.")
    split["answers"] = columns.padded([[text for _, text in found] for found in answers])
    split["answer"] = split["answers"][:, 0].copy()
    split["answer_starts"], split["sentences"] = np.full((2, *split["answers"].shape), -1, np.int32)
    for row, (context, found) in enumerate(zip(split["context"], answers, strict=True)):
        for i, (start, text) in enumerate(found):
            first, last = sentences.answer_sentences(context, start, text)
            split["answer_starts"][row, i] = start
            split["sentences"][row, i] = first + 1 if first == last else 0
    return split


def read(sources: Mapping[str, Sequence[files.Source]]) -> dict[str, Columns]:
    (train_file,), (dev_file,) = sources["train"], sources["dev"]
    train, dev = read_split(train_file), read_split(dev_file)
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
