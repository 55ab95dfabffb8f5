"""The published layouts of questions: how each is recognised, and which column is which."""

import collections
import dataclasses
import itertools
import re
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

from lbsd_jax import columns, console
from lbsd_jax.data.questions import answers
from lbsd_jax.io import parquet
from lbsd_jax.io.cells import Record, cell_text, column_name, field, id_text, unprinted
from lbsd_jax.io.tables import Table
from lbsd_jax.scoring.wording import without_image_mark, without_instruction

_CONVERSATIONS = ("conversations", "conversation", "messages")
_ASKS, _ANSWERS = ("human", "user"), ("gpt", "assistant", "model")
_THEIRS = {"user": "question", "assistant": "answer", "qa_id": "question_id"}
_BASE64 = re.compile(r"[A-Za-z0-9+/=]{65,}")
_TRUTH = re.compile(r"(gt|gold|true|ground_truth)_answers?|ground_truth|gt")
_POPE = re.compile(r"Is there an? (.+) in the iman?ge\?")  # The files have that slip.
_HALLUSION_INDEX = re.compile(r"V[DS](_[a-z\d]+){5}")
_GQA_FIELDS = {
    "question_type": "types.detailed",
    "structure": "types.structural",
    "subject": "types.semantic",
    "global_group": "groups.global",
    "local_group": "groups.local",
}
_GQA_BULK = ("annotations", "entailed", "equivalent", "full_answer", "semantic", "semantic_str")


def _unnested(table: Table, asked: Callable[..., list[Record]], *lists: str) -> Table:
    """Returns a row for each question that `asked` finds in a record and its cells of `lists`."""
    records = []
    for index, (place, record) in enumerate(table.records):
        try:
            questions = asked(record, *(unprinted(record.pop(name, None)) for name in lists))
        except (TypeError, ValueError, AttributeError):
            names = " and ".join(table.origins.get(name, name) for name in lists)
            raise table.error(index, f"{names} should list its questions. Mend that.") from None
        records += [(place, record | question) for question in questions]
    if not records:
        raise table.error(0, "no row has a question. Is it the right file?")
    return dataclasses.replace(table, records=records)


def _best_of(weights: Any) -> Any:
    """Returns the answers with the highest weight, if they are an object from answer to weight."""
    weights = unprinted(weights)
    if not (isinstance(weights, dict) and all(type(w) in (int, float) for w in weights.values())):
        return weights
    return [answer for answer, weight in weights.items() if weight == max(weights.values())]


def _paired(record: Record, questions: list[Any], answers: list[Any]) -> list[Record]:
    return [{"question": q, "answer": _best_of(a)} for q, a in zip(questions, answers, strict=True)]


def _from_lists(table: Table) -> Table | None:
    are_lists = isinstance(unprinted(table.cells("questions")[0]), list)
    return _unnested(table, _paired, "questions", "answers") if are_lists else None


def _from_lxmert(table: Table) -> Table:
    """Both lists are kept under each source's name. Sentences without answers are captions."""

    def asked(record: Record, sentences: Any, labels: Record) -> list[Record]:
        sources = (_paired(record, sentences.get(name), labels[name]) for name in labels)
        return list(itertools.chain(*sources))

    return _unnested(table, asked, "sentf", "labelf")


def _objects(record: Record, cell: list[Record] | None) -> list[Record]:
    folded = ({column_name(key): value for key, value in item.items()} for item in cell or ())
    return [{_THEIRS.get(key, key): value for key, value in item.items()} for item in folded]


def _from_objects(table: Table) -> Table | None:
    """Some column lists the questions as objects, as Visual Genome's `qas` does."""
    for name in table.names:
        match next(filter(None, map(unprinted, table.cells(name))), None):
            case [dict(first), *_] if "question" in _objects({}, [first])[0]:
                return _unnested(table, _objects, name)
    return None


def _parts(turn: Record) -> list[Record]:
    content = turn.get("value", turn.get("content"))
    items = content if isinstance(content, list) else [content]
    return [item if isinstance(item, dict) else {"text": item} for item in items]


def _image(record: Record, turns: list[Record]) -> Any:
    images = record.get("image_id") or record.get("images")
    parts = (part for turn in turns for part in _parts(turn))
    shown = (part for part in parts if part.get("type") in ("image", "image_url"))
    images = images or [p.get("image") or p.get("image_url") or p.get("url") for p in shown]
    image = images[0] if isinstance(images, list) and images else images
    return image.get("url", image) if isinstance(image, dict) else image


def _exchanges(turns: list[Record]) -> Iterator[Record]:
    """A question and its picture may be two messages in a row."""
    asked: list[str] = []
    for turn in turns:
        speaker = cell_text(turn.get("from", turn.get("role"))).lower()
        texts = (cell_text(part.get("text")) for part in _parts(turn))
        text = without_image_mark("\n".join(texts))
        if speaker in _ASKS:
            asked.append(text)
        elif speaker in _ANSWERS and asked:
            yield {"question": "\n".join(asked), "answer": text}
            asked = []
    if asked:
        yield {"question": "\n".join(asked), "answer": None}


def _turns(record: Record, turns: list[Record]) -> list[Record]:
    """The id of a longer conversation gains the turn's number."""
    if image := _image(record, turns):
        record["image_id"] = image
    record.pop("images", None)
    key = id_text(record.get("question_id", record.pop("id", None)))
    exchanges = [*_exchanges(turns)]
    for number, exchange in enumerate(exchanges if key else (), 1):
        exchange["question_id"] = f"{key}-{number}" if len(exchanges) > 1 else key
    return exchanges


def _from_conversations(table: Table) -> Table | None:
    lists = (name for name in table.names if name in _CONVERSATIONS)
    path = table.origins.get("question", "") if "question" in table.names else next(lists, "")
    column, _, turn = path.partition(".")
    if column not in _CONVERSATIONS:
        return None
    if turn:  # --columns has chosen it.
        if any(len(list(_exchanges(unprinted(turns)))) > 1 for turns in table.cells(column)):
            console.warn(f"{table.source}: only {path} is read. Without --columns, every turn is.")
        return table.setting(question=map(without_image_mark, table.texts("question")))
    table = _unnested(table, _turns, "question" if "question" in table.names else column)
    if len(set(table.texts("question_id"))) < len(table.records):
        for _, record in table.records:  # LLaVA's own id is the image's, and may come again.
            record.pop("question_id", None)
    return table


class Layout(NamedTuple):
    """One way to lay questions out. A table can be in several, as a tool's log of POPE is."""

    name: str
    has: str = ""  # The columns that such a table has,
    lacks: str = ""  # and one that it does not have.
    columns: Mapping[str, str] = {}  # Our names and its own, for the columns that are missing.
    # Does what renaming cannot. It returns None if the cells show that the layout is another.
    convert: Callable[[Table], Table | None] = lambda table: table
    scored: Callable[[Table], list[bool]] | None = None  # If its benchmark leaves rows out.


def _from_pictures(table: Table) -> Table | None:
    """Without ids, pictures go by their paths, or by digests if those do not tell them apart."""
    by_column = {}
    for name in ("picture", "image_id", *table.names):
        if parquet.picture_in(next(filter(None, cells := table.cells(name)), None), table.source):
            by_column[name] = cells
    if not by_column:
        return None
    rows = zip(*by_column.values(), strict=True)
    counts = (sum(len(c) if isinstance(c, list) else bool(c) for c in row) for row in rows)
    if several := sum(count > 1 for count in counts):
        console.warn(f"{table.source}: {several:,} rows have several pictures. The first is used.")
    column, cells = next(iter(by_column.items()))
    pictures = [parquet.picture_in(cell, table.source) for cell in cells]
    if "image_id" in table.names and column != "image_id":
        return table.setting(picture=pictures)
    named = [(p.get("path") or "", p.digest) if p else ("", "") for p in pictures]
    uses = collections.Counter(path for path, _ in set(named))
    ids = [path if path and uses[path] == 1 else digest or path for path, digest in named]
    return table.setting(picture=pictures, image_id=ids)


def _inner(table: Table, column: str, key: str) -> Table | None:
    """The column's cells are objects, each with its value under `key`."""
    if not isinstance(field(table.records[0][1], f"{column}.{key}"), str):
        return None
    return table.setting(**{column: [field(cell, key) for cell in table.cells(column)]})


def _from_lmms_eval(table: Table) -> Table:
    """A log has the prompt as `input` and the truth as `target`, and may have the whole `doc`."""
    records = []
    for (place, record), number in zip(table.records, table.required("doc_id"), strict=True):
        doc = record["doc"] if isinstance(record.get("doc"), dict) else {}
        doc = {column_name(name): cell for name, cell in doc.items()}
        if not any(map(answers.COLUMN.fullmatch, (*doc, *table.chosen))):
            logged = [cell for cell in record.values() if isinstance(cell, dict)]
            truths = (cell.get(name) for cell in logged for name in ("ground_truth", "answer"))
            doc["answer"] = record.get("target") or next(filter(None, truths), record.get("target"))
        chosen = {name: record.get(name) for name in table.chosen}
        ours = {"question_id": number, "input": record.get("input")}
        records.append((place, ours | doc | chosen | {"doc_id": number}))
    return dataclasses.replace(table, records=records)


def _from_weights(table: Table) -> Table:
    return table.setting(answer=map(_best_of, table.cells("label")))


def _from_prompts(table: Table) -> Table:
    prompts = [without_image_mark(text) for text in table.texts("question")]
    return table.setting(prompt=prompts, question=map(without_instruction, prompts))


def _from_vlmevalkit(table: Table) -> Table | None:
    """Its `image` is a whole picture, or the `index` of the row that holds the picture."""
    names = set(table.names)
    encoded = [r for _, r in table.records if _BASE64.fullmatch(cell_text(r.get("image_id"))[:200])]
    has_its_columns = encoded or names & {"image_path", "prediction"} or {"a", "b"} <= names
    if names & {"image_id", "question_id"} and not has_its_columns:
        return None  # pandas writes a column `index` too, which is no id.
    for record in encoded:
        record["image_id"] = id_text(record["index"])
    table = table.taking({"image_id": "image_path"} if "image_path" in names else {})
    return table.taking({} if "question_id" in names else {"question_id": "index"})


def _with_truth(table: Table) -> Table | None:
    """Beside a column such as `gt_answer`, a column `answer` is a model's."""
    names = list(filter(_TRUTH.fullmatch, table.names))
    if len(names) != 1 or answers.chosen_in(table):
        return None
    return table.taking({"answer": names[0]}, answers.columns_in(table))


def _from_aokvqa(table: Table) -> Table:
    """Its main score is the multiple-choice one."""
    rows = zip(table.cells("choices"), table.cells("correct_choice_idx"), strict=True)
    options = [field(listed, id_text(place)) for listed, place in rows]
    return table if answers.chosen_in(table) else table.setting(answer=options)


def _is_true(table: Table, column: str) -> list[bool]:
    return [text.lower() in ("true", "1") for text in table.texts(column)]


def _scored_in_aokvqa(table: Table) -> list[bool]:
    is_direct = table.origins.get("answers") == "direct_answers"
    return [not (is_direct and is_hard) for is_hard in _is_true(table, "difficult_direct_answer")]


def _from_hallusions_index(table: Table) -> Table | None:
    """VLMEvalKit has the set, the figure and the question in its index."""
    ids = table.texts("question_id")
    if not all(map(_HALLUSION_INDEX.fullmatch, ids)):
        return None
    sets, figures, questions = zip(*(key.split("_")[3:6] for key in ids), strict=True)
    table = table.setting(set_id=sets, figure_id=figures, original_question_id=questions)
    return table.setting(subcategory=table.cells("l2_category"))


def _from_hallusion(table: Table) -> Table:
    """Its own file has 1 for yes."""
    if "original_question_id" not in table.names:
        table = table.setting(original_question_id=table.cells("question_id"))
    return table.setting(answer=[{"1": "yes", "0": "no"}.get(a, a) for a in table.texts("answer")])


def _from_pope(table: Table) -> Table | None:
    """A question's type is its object, whose prior is what a model could lean on."""
    column = "answer" if "answer" in table.names else "label"
    if set(map(str.lower, table.texts(column))) != {"yes", "no"}:
        return None
    objects = [match[1] if match else "" for match in map(_POPE.match, table.texts("question"))]
    if objects.count("") > len(objects) / 10:
        return None
    table = table.taking({"answer": column})
    return table if "question_type" in table.names else table.setting(question_type=objects)


def _from_gqa(table: Table) -> Table | None:
    if not field(table.records[0][1], "types.structural"):
        return None
    table = table.taking({k: path for k, path in _GQA_FIELDS.items() if k not in table.chosen})
    for (_, record), name in itertools.product(table.records, _GQA_BULK):
        record.pop(name, None)
    # The types whose answer is no end in C, and so give it away.
    types = [re.sub(r"R?C[a-z]?$", "", name) for name in table.texts("question_type")]
    return table if "question_type" in table.chosen else table.setting(question_type=types)


def _with_distinct_ids(table: Table) -> Table | None:
    """Numbers the questions that share an id, if their text or their image tells them apart."""
    ids = columns.texts(map(id_text, table.cells("question_id")))
    if len(set(ids)) == len(ids) or not all(ids):
        return None
    telling = ("question", "image_id", "subcategory", "set_id", "figure_id")
    if len(set(zip(ids, *map(table.texts, telling), strict=True))) < len(ids):
        return None
    ranks = columns.rank_within(columns.factorize(ids)[0]) + 1
    return table.setting(original_question_id=ids, question_id=map("{}#{}".format, ids, ranks))


LAYOUTS = (
    Layout("conversations", convert=_from_conversations),
    Layout("LXMERT", "sentf labelf", convert=_from_lxmert),
    Layout("LXMERT's VQA", "sent label", "question", {"question": "sent"}, _from_weights),
    Layout("lists", "questions answers", lacks="question", convert=_from_lists),
    Layout("listed objects", lacks="question", convert=_from_objects),
    Layout("pictures", convert=_from_pictures),
    Layout("paths", "image_id", convert=lambda table: _inner(table, "image_id", "path")),
    Layout("lmms-eval", "doc_id filtered_resps", convert=_from_lmms_eval),
    Layout("prompts", "input", "question", {"question": "input"}, _from_prompts),
    Layout("prompts", "prompt", "question", {"question": "prompt"}, _from_prompts),
    Layout("prompts", "text image_id", "question", {"question": "text"}, _from_prompts),  # LLaVA.
    Layout("records", "question", convert=lambda table: _inner(table, "question", "question")),
    Layout("VLMEvalKit", "index", convert=_from_vlmevalkit),
    Layout("SLAKE", "img_name", columns={"image_id": "img_name"}),
    Layout("image paths", "image_path", columns={"image_id": "image_path"}),
    Layout("truth", convert=_with_truth),
    Layout("A-OKVQA", "correct_choice_idx", convert=_from_aokvqa, scored=_scored_in_aokvqa),
    Layout("HallusionBench's index", "question_id", "set_id", convert=_from_hallusions_index),
    Layout("HallusionBench", "answer subcategory set_id figure_id", convert=_from_hallusion),
    Layout("POPE", "question", convert=_from_pope),
    Layout("GQA", "is_balanced", convert=_from_gqa, scored=lambda t: _is_true(t, "is_balanced")),
    Layout("shared ids", "question_id", convert=_with_distinct_ids),
)


def as_ours(table: Table) -> tuple[Table, list[Layout]]:
    """Returns a table under our names, and the layouts that it was found to be in."""
    fitting: list[Layout] = []
    for layout in LAYOUTS:
        names = set(table.names) - {""}
        if names >= set(layout.has.split()) and layout.lacks not in names:
            missing = {name: column for name, column in layout.columns.items() if name not in names}
            if converted := layout.convert(table.taking(missing)):
                table, fitting = converted, [*fitting, layout]
    return table, fitting
