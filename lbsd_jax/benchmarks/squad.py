"""SQuAD 1.1 (Rajpurkar et al., 2016) with position bias, on the schedule of Ko et al. (2020).

Its files are nested as published, or have a row for each question.
"""

import bisect
import functools
import itertools
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

import numpy as np

from lbsd_jax import columns, console
from lbsd_jax.benchmarks.base import BENCHMARKS, Benchmark, Request, Sources
from lbsd_jax.columns import Columns
from lbsd_jax.data.prepared import Dataset
from lbsd_jax.errors import UserError, some
from lbsd_jax.io import files, id_lists, limits
from lbsd_jax.io.cells import CUT_LIST, Renames, cell_text, id_text, unprinted
from lbsd_jax.io.download import GITHUB, Remote
from lbsd_jax.io.tables import File, read_table
from lbsd_jax.scoring.text import in_sentence

_SITE = ["https://rajpurkar.github.io/SQuAD-explorer/dataset"]
_KO = f"{GITHUB}/dmis-lab/position-bias/9ec305423c4ec7e4d8e3bbec1886144c4c0b32bb/dataset/squad"
_FILES = [Remote("train-v1.1.json", _SITE, 30e6, 100e6), Remote("dev-v1.1.json", _SITE, 5e6, 15e6)]
_FIRST_SENTENCE_IDS = Remote("valid_1st.p", [_KO], 0.4e6)
NAMES = ("question_id", "title", "context", "question", "answers", "answer", "answer_start")
_ALIASES = {
    "question_id": ("id", "qid"),
    "answers": ("answers.text",),
    "answer_start": ("answers.answer_start",),
}
_WORD = re.compile(r"[^ \t\r\n\u202f]+")
_BREAK = re.compile(r"""(\w*)[.!?]["'\u201d\u2019)\]]*(?=\s+["'\u201c\u2018(\[]?(\w))""")
_ABBREVIATIONS = frozenset(
    "Mr Mrs Ms Dr Prof St Mt Ft Jr Sr Gen Gov Sen Rep Rev Lt Col Capt Sgt No Vol Inc Co Corp Bros "
    "vs v c ca approx pp p Jan Feb Aug Sept Oct Nov Dec".split()
)


class Words(NamedTuple):
    spans: list[tuple[int, int]]  # Each word's characters.
    sentences: list[int]  # Each word's sentence, from 0.

    def at(self, character: int) -> int:
        """Returns the word at a character; white space belongs to the word before it."""
        return max(bisect.bisect_right(self.spans, character, key=lambda span: span[0]) - 1, 0)


def sentence_ends(context: str) -> list[int]:
    """Returns each sentence's last character: a closing mark before a capital or a digit."""
    ends = []
    for match in _BREAK.finditer(context):
        word, following = match.groups()
        is_initial = len(word) == 1 and word.isupper()
        abbreviated = (is_initial or word in _ABBREVIATIONS) and match[0].endswith(".")
        if (following.isupper() or following.isdigit()) and not abbreviated:
            ends.append(match.end() - 1)
    return ends


@functools.lru_cache(maxsize=64)  # A paragraph's questions come together.
def words_of(context: str) -> Words:
    spans, ends = [match.span() for match in _WORD.finditer(context)], sentence_ends(context)
    return Words(spans, [bisect.bisect_left(ends, start) for start, _ in spans])


def answer_sentences(context: str, start: int, text: str) -> tuple[int, int]:
    """Returns the sentences, from 0, in which an answer starts and ends."""
    words = words_of(context)
    return words.sentences[words.at(start)], words.sentences[words.at(start + len(text) - 1)]


def _field(record: Any, name: str, kind: type, place: str) -> Any:
    """Returns a record's field, which must be of this type and not blank."""
    value = record.get(name) if isinstance(record, dict) else None
    if kind is int and re.fullmatch(r"[0-9]{1,9}", id_text(value)):
        value = int(id_text(value))
    if not isinstance(value, kind) or (isinstance(value, str) and not value.strip()):
        raise UserError(
            f"{place}: `{name}` is missing or empty, or of another type than SQuAD's. Mend it."
        )
    return cell_text(value) if kind is str else value


def _as_list(cell: Any) -> list[Any]:
    if cell in (None, ""):
        return []
    return cell if isinstance(cell, list) else [cell]


def _answer_records(row: Mapping[str, Any], place: str) -> Iterator[dict[str, Any]]:
    """Yields SQuAD's records from such records, Hugging Face's two lists, or plain texts."""
    cell = row.get("answers", row.get("answer"))
    if "answers" in row or re.search("['\"]", str(cell)):
        cell = unprinted(cell)
    if isinstance(cell, str) and CUT_LIST.match(cell):
        raise UserError(f"{place}: the list {cell[:60]} is cut short or damaged. Mend it.")
    if "answers" in row and isinstance(cell, str) and cell:
        cell = cell.split("|")
    if not isinstance(cell, dict):
        cell = {"text": cell, "answer_start": unprinted(row.get("answer_start"))}
    texts, starts = _as_list(cell.get("text")), _as_list(cell.get("answer_start"))
    for text, start in itertools.zip_longest(texts, starts):
        yield text if isinstance(text, dict) else {"text": cell_text(text), "answer_start": start}


def _answers(row: Mapping[str, Any], context: str | None, place: str) -> list[tuple[int, str]]:
    """Returns each answer's start and text, earliest first. Without a context, starts are 0."""
    if cell_text(row.get("is_impossible")).lower() in ("true", "1"):
        raise UserError(f"{place} is unanswerable, as in SQuAD 2.0. Use SQuAD 1.1.")
    records = list(_answer_records(row, place))
    if context is None:
        return [(0, _field(record, "text", str, place)) for record in records[: limits.ANSWERS]]
    answers = []
    for record in records:
        start, text = _field(record, "answer_start", int, place), _field(record, "text", str, place)
        if start < 0 or context[start : start + len(text)] != text:
            hint = f"it occurs at {context.find(text)}" if text in context else "it does not occur"
            raise UserError(
                f"{place}: the answer {text[:60]!r} is not at answer_start {start}; {hint}. "
                "Offsets count characters, not bytes. Mend it, or remove the question."
            )
        answers.append((start, text))
    if len(answers) > limits.ANSWERS:
        raise UserError(f"{place} has over {limits.ANSWERS} answers. Keep fewer.")
    return sorted(answers, key=lambda answer: answer[0])


class _Question(NamedTuple):
    question_id: str
    title: str
    group: str  # Its paragraph, whose questions are resampled together.
    context: str
    question: str
    answers: list[tuple[int, str]]


def _unnested(source: File, content: Any) -> Any:
    """Returns a row for each question of a nested file, and any other content as it is."""
    articles = content.get("data") if isinstance(content, dict) else content
    if not isinstance(articles, list):
        return content
    if not any(isinstance(article, dict) and "paragraphs" in article for article in articles):
        return content
    rows = []
    for i, article in enumerate(articles, 1):
        paragraphs = _field(article, "paragraphs", list, f"{source}, article {i}")
        for j, paragraph in enumerate(paragraphs, 1):
            questions = _field(paragraph, "qas", list, f"{source}, article {i}, paragraph {j}")
            shared = {"title": article.get("title"), **paragraph, "qas": f"{i}.{j}"}  # Its group.
            rows += [shared | row if isinstance(row, dict) else row for row in questions]
    return rows


def _questions(path: File, renames: Renames | None, offsets: bool) -> Iterator[_Question]:
    required = ["question_id", "context", "question"] if offsets else ["question_id"]
    options: Any = {"renames": renames, "unnest": functools.partial(_unnested, path)}
    table = read_table(path, required, aliases=_ALIASES, verbatim=True, **options)
    if table.chosen.keys() & {"answer", "answers"}:  # The one that --columns chose hides the other.
        table = table.taking({}, {"answer", "answers"} - table.chosen.keys())
    table.announce(*NAMES)
    paragraphs: dict[str, int] = {}
    for key, (_, row) in zip(table.ids("question_id"), table.records, strict=True):
        place = f"{table.source}, question {key}"
        if offsets:
            context, question = (_field(row, name, str, place) for name in ("context", "question"))
        else:
            context, question = cell_text(row.get("context")), cell_text(row.get("question"))
        group = cell_text(row.get("qas") or paragraphs.setdefault(context, len(paragraphs)))
        answers = _answers(row, context if offsets else None, place)
        main_answer = cell_text(row.get("answer"))
        if main_answer and "answers" in row and main_answer not in (text for _, text in answers):
            raise UserError(
                f"{place}: answer and answers differ. Choose with --columns=answer=answer or "
                "--columns=answers=answers."
            )
        yield _Question(key, cell_text(row.get("title")), group, context, question, answers)


def read_split(source: File, renames: Renames | None = None, *, offsets: bool = True) -> Columns:
    """Reads a file's questions, and with `offsets`, where in the context each answer lies."""
    rows = list(_questions(source, renames, offsets))
    *texts, answers = zip(*rows, strict=True)
    split = dict(zip(_Question._fields[:-1], map(columns.texts, texts), strict=True))
    if not any(answers):
        return split
    if lacking := [row.question_id for row in rows if not row.answers]:
        raise UserError(f"{source}: questions {some(lacking)} have no answer. Answer all, or none.")
    split["answers"] = columns.padded([[text for _, text in row.answers] for row in rows])
    split["answer"] = split["answers"][:, 0].copy()
    if not offsets:
        return split
    split["answer_starts"], split["sentences"] = np.full((2, *split["answers"].shape), -1, np.int32)
    for i, row in enumerate(rows):
        for j, (start, text) in enumerate(row.answers):
            first, last = answer_sentences(row.context, start, text)
            split["answer_starts"][i, j] = start
            split["sentences"][i, j] = first + 1 if first == last else 0  # 0 if it spans several.
    return split


def _official_file(folders: list[Path], split: str) -> files.Source:
    """Returns the training file or the dev file, preferring that of version 1.1."""
    present = [source for folder in folders for source in files.walk(folder)]
    named = [source for source in present if re.fullmatch(rf"{split}\b.*\.json", source.name)]
    named = [source for source in named if "v1.1" in source.name] or named
    if len(named) != 1:
        raise UserError(
            f"{some(folders)} should hold one {split}-v1.1.json, and holds "
            f"{some(named) or 'none'}. Name the files with --train and --test."
        )
    return named[0]


@BENCHMARKS.register("squad")
class SquadV1(Benchmark):
    task, roles = "squad", ("dev_id", "dev_ood")
    headline = "f1"
    asks = ("context", "question")
    tfds_name = "squad_v1"  # TFDS's catalogue has a `squad`.
    options: ClassVar = {"source", "train", "test", "first_sentence_ids", "columns"}
    columns = NAMES
    fields = "question_id title context question answers[] answer_starts# sentences#"
    recipe: ClassVar = {
        "backbone": "bert",
        "optimizer": "adam",
        "learning_rate": 3e-5,
        "schedule": "linear",
        "clip_norm": 1.0,
        "epochs": 2,
        "batch_size": 12,
        "max_length": 384,
        "doc_stride": 128,
        "answer_sentence": 1,
    }

    def downloads(self, request: Request) -> list[Remote]:
        if request.source or (request.train and request.test):
            return []
        is_official_dev = not (request.test or request.first_sentence_ids)
        return [*_FILES, _FIRST_SENTENCE_IDS] if is_official_dev else _FILES

    def find(self, request: Request) -> Sources:
        sources = request.tables(1, train=request.train, dev=request.test)
        if len(sources) < 2:
            folders = request.folders(_FILES)
            sources = {
                split: sources.get(split) or [_official_file(folders, split)]
                for split in ("train", "dev")
            }
        ids = request.first_sentence_ids
        if _FIRST_SENTENCE_IDS in self.downloads(request):
            ids = str(request.fetch(_FIRST_SENTENCE_IDS))
        return sources | request.named_files(first_sentence_ids=ids)

    def read(self, request: Request, sources: Sources) -> Dataset:
        """Reads both splits, and marks the dev questions that a first-sentence list names."""
        (train_file,), (dev_file,) = sources["train"], sources["dev"]
        train, dev = (read_split(file, request.renames) for file in (train_file, dev_file))
        request.renames.check_used()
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
        return Dataset(self.name, {"train": train, "dev": dev}, {})

    def describe(self, dataset: Dataset) -> str:
        """Returns a table of each split's size, and of how many answers lie in sentence k."""
        rows = [["", "questions", "paragraphs", "k=1", "k=2", "k=3", "k=4", "k>=5"]]
        for name, split in dataset.splits.items():
            sentence_numbers = split["sentences"][:, 0] if "sentences" in split else np.zeros(0)
            counts = [len(split["question"]), len(set(split["group"]))]
            counts += [in_sentence(sentence_numbers, k).sum() for k in range(1, 6)]
            rows.append([name, *(f"{count:,}" for count in counts)])
        return console.table(rows)
