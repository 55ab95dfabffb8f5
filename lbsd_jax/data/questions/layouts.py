"""The published layouts of questions: how each is recognised, and which column is which."""

import collections
import dataclasses
import itertools
import re
from collections.abc import Callable, Mapping
from typing import NamedTuple

from lbsd_jax import console
from lbsd_jax.data.questions import answers, conversations, grouped
from lbsd_jax.io import embedded
from lbsd_jax.io.cells import cell_text, id_text
from lbsd_jax.io.headers import column_name, field
from lbsd_jax.io.tables import Table
from lbsd_jax.scoring.wording import without_instruction

_BASE64 = re.compile(r"[A-Za-z0-9+/=]{65,}")
_TRUTH = re.compile(r"(gt|gold|true|ground_truth)_answers?|ground_truth|gt")
_POPE_QUESTION = re.compile(r"Is there an? (.+) in the iman?ge\?")  # The files have that slip.
_HALLUSION_INDEX = re.compile(r"V[DS](_[a-z\d]+){5}")
_GQA_FIELDS = {
    "question_type": "types.detailed",
    "structure": "types.structural",
    "subject": "types.semantic",
    "global_group": "groups.global",
    "local_group": "groups.local",
}
_GQA_BULK = ("annotations", "entailed", "equivalent", "full_answer", "semantic", "semantic_str")


class Layout(NamedTuple):
    """One way to lay questions out. A table can be in several, as a tool's log of POPE is."""

    name: str
    has: str = ""  # The columns that such a table has,
    lacks: str = ""  # one that it does not have,
    fits: Callable[[Table], object] = lambda table: True  # and what else must hold of it.
    columns: Mapping[str, str] = {}  # Our names and its own, for the columns that are missing.
    convert: Callable[[Table], Table] = lambda table: table  # What renaming cannot do.
    scored: Callable[[Table], list[bool]] | None = None  # If its benchmark leaves rows out.


def _has_chosen_answers(table: Table) -> bool:
    return any(map(answers.COLUMN.fullmatch, table.chosen))


def _pictures_column(table: Table) -> str:
    """Returns the column that has pictures, or points to them. The images' column comes first."""
    names = ("picture", "image_id", *table.names)
    firsts = ((name, next(filter(None, table.cells(name)), None)) for name in names)
    folder = table.source.path.parent
    return next(
        (n for n, cell in firsts if embedded.first_in(embedded.referred_to(cell, folder))), ""
    )


def _from_pictures(table: Table) -> Table:
    """Without ids, pictures go by their paths, or by digests if those do not tell them apart."""
    column, folder = _pictures_column(table), table.source.path.parent
    cells = [embedded.referred_to(cell, folder) for cell in table.cells(column)]
    if several := sum(isinstance(cell, list) and len(cell) > 1 for cell in cells):
        console.warn(f"{table.source}: {several:,} rows have several pictures. The first is used.")
    pictures = list(map(embedded.first_in, cells))
    table = table.setting(picture=pictures)
    if "image_id" in table.names and column != "image_id":
        return table
    named = [(p.get("path") or "", p.digest) if p else ("", "") for p in pictures]
    counts = collections.Counter(path for path, _ in set(named))
    ids = [path if path and counts[path] == 1 else digest or path for path, digest in named]
    return table.setting(image_id=ids)


def _from_lmms_eval(table: Table) -> Table:
    """A log has the prompt as `input` and the truth as `target`, and may have the whole `doc`."""
    records = []
    for place, record in table.records:
        doc = record["doc"] if isinstance(record.get("doc"), dict) else {}
        doc = {column_name(name): cell for name, cell in doc.items()}
        if not any(map(answers.COLUMN.fullmatch, (*doc, *table.chosen))):
            logged = [cell for cell in record.values() if isinstance(cell, dict)]
            truths = (cell.get(name) for cell in logged for name in ("ground_truth", "answer"))
            doc["answer"] = record.get("target") or next(filter(None, truths), record.get("target"))
        chosen = {name: record[name] for name in table.chosen}
        ours = {"question_id": record["doc_id"], "input": record.get("input")}
        records.append((place, ours | doc | chosen | {"doc_id": record["doc_id"]}))
    return dataclasses.replace(table, records=records)


def _from_prompts(table: Table) -> Table:
    prompts = [text.replace("<image>", "").strip() for text in table.texts("question")]
    return table.setting(prompt=prompts, question=map(without_instruction, prompts))


def _is_encoded(text: str) -> bool:
    return bool(_BASE64.fullmatch(text[:200]))


def _is_vlmevalkits(table: Table) -> bool:
    """pandas writes a column `index` too, which is no id."""
    names = set(table.names)
    has_its_columns = bool(names & {"image_path", "prediction"}) or {"a", "b"} <= names
    has_other_ids = bool(names & {"image_id", "question_id"})
    return has_its_columns or not has_other_ids or any(map(_is_encoded, table.texts("image_id")))


def _from_vlmevalkit(table: Table) -> Table:
    """Its `image` is a whole picture, or the `index` of the row that holds the picture."""
    if "image_path" in table.names:
        return table.taking({"image_id": "image_path"})
    for _, record in table.records:
        if _is_encoded(cell_text(record.get("image_id"))):
            record["image_id"] = id_text(record["index"])
    return table


def _with_truth(table: Table) -> Table:
    """Beside a column such as `gt_answer`, a column `answer` is a model's."""
    names = list(filter(_TRUTH.fullmatch, table.names))
    if len(names) > 1 or _has_chosen_answers(table):
        return table
    return table.taking({"answer": names[0]}, answers.columns_in(table))


def _from_aokvqa(table: Table) -> Table:
    """Its main score is the multiple-choice one."""
    if _has_chosen_answers(table):
        return table
    rows = zip(table.cells("choices"), table.cells("correct_choice_idx"), strict=True)
    return table.setting(answer=[field(listed, id_text(place)) for listed, place in rows])


def _scored_in_aokvqa(table: Table) -> list[bool]:
    is_direct = table.origins.get("answers") == "direct_answers"
    marks = table.texts("difficult_direct_answer")
    return [not (is_direct and mark.lower() in ("true", "1")) for mark in marks]


def _from_hallusions_index(table: Table) -> Table:
    """VLMEvalKit has the set, the figure and the question in its index."""
    parts = [key.split("_")[3:6] for key in table.texts("question_id")]
    sets, figures, questions = zip(*parts, strict=True)
    table = table.setting(set_id=sets, figure_id=figures, original_question_id=questions)
    return table.setting(subcategory=table.cells("l2_category"))


def _from_hallusion(table: Table) -> Table:
    """Its own file has 1 for yes."""
    if "original_question_id" not in table.names:
        table = table.setting(original_question_id=table.cells("question_id"))
    return table.setting(answer=[{"1": "yes", "0": "no"}.get(a, a) for a in table.texts("answer")])


def _is_pope(table: Table) -> bool:
    labels = table.texts("answer" if "answer" in table.names else "label")
    if set(map(str.lower, labels)) != {"yes", "no"}:
        return False
    return sum(map(bool, map(_POPE_QUESTION.match, table.texts("question")))) >= 0.9 * len(labels)


def _from_pope(table: Table) -> Table:
    """A question's type is its object, whose prior is what a model could lean on."""
    matches = map(_POPE_QUESTION.match, table.texts("question"))
    objects = [match[1] if match else "" for match in matches]
    return table if "question_type" in table.names else table.setting(question_type=objects)


def _from_gqa(table: Table) -> Table:
    table = table.taking({k: path for k, path in _GQA_FIELDS.items() if k not in table.chosen})
    for (_, record), name in itertools.product(table.records, _GQA_BULK):
        record.pop(name, None)
    if "question_type" in table.chosen:
        return table
    # The types whose answer is no end in C, and so give it away.
    types = [re.sub(r"R?C[a-z]?$", "", name) for name in table.texts("question_type")]
    return table.setting(question_type=types)


def _shares_ids(table: Table) -> bool:
    """Tells whether questions share an id, while their text or their image tells them apart."""
    ids = list(map(id_text, table.cells("question_id")))
    if len(set(ids)) == len(ids) or not all(ids):
        return False
    telling = ("question", "image_id", "subcategory", "set_id", "figure_id")
    return len(set(zip(ids, *map(table.texts, telling), strict=True))) == len(ids)


def _with_distinct_ids(table: Table) -> Table:
    ids, numbered = list(map(id_text, table.cells("question_id"))), []
    seen: collections.Counter[str] = collections.Counter()
    for key in ids:
        seen[key] += 1
        numbered.append(f"{key}#{seen[key]}")
    return table.setting(original_question_id=ids, question_id=numbered)


def _prompts_in(column: str, beside: str = "") -> Layout:
    has, columns = f"{column} {beside}", {"question": column}
    return Layout("prompts", has, lacks="question", columns=columns, convert=_from_prompts)


LAYOUTS = (
    Layout("conversations", fits=conversations.column_of, convert=conversations.as_questions),
    Layout("LXMERT", has="sentf labelf", convert=grouped.from_lxmert),
    Layout("LXMERT's VQA", has="sent label", lacks="question", convert=grouped.from_lxmert_vqa),
    Layout("lists by image", has="questions answers", lacks="question", convert=grouped.from_lists),
    Layout(
        "records by image", lacks="question", fits=grouped.column_of, convert=grouped.from_records
    ),
    Layout("pictures", fits=_pictures_column, convert=_from_pictures),
    Layout(
        "paths as objects",
        fits=lambda table: all(
            isinstance(c, dict) and "path" in c for c in table.cells("image_id")
        ),
        convert=lambda table: table.setting(image_id=[c["path"] for c in table.cells("image_id")]),
    ),
    Layout("lmms-eval", has="doc_id filtered_resps", convert=_from_lmms_eval),
    _prompts_in("input"),
    _prompts_in("prompt"),
    _prompts_in("text", beside="image_id"),  # LLaVA's questions.
    Layout(
        "the source's whole record",
        fits=lambda table: isinstance(field(table.records[0][1], "question.question"), str),
        convert=lambda table: table.taking({"question": "question.question"}),
    ),
    Layout(
        "VLMEvalKit",
        has="index",
        fits=_is_vlmevalkits,
        columns={"question_id": "index"},
        convert=_from_vlmevalkit,
    ),
    Layout("SLAKE", has="img_name", columns={"image_id": "img_name"}),
    Layout("image paths", has="image_path", columns={"image_id": "image_path"}),
    Layout("truth", fits=lambda t: any(map(_TRUTH.fullmatch, t.names)), convert=_with_truth),
    Layout("A-OKVQA", has="correct_choice_idx", convert=_from_aokvqa, scored=_scored_in_aokvqa),
    Layout(
        "HallusionBench in VLMEvalKit",
        has="question_id",
        lacks="set_id",
        fits=lambda table: all(map(_HALLUSION_INDEX.fullmatch, table.texts("question_id"))),
        convert=_from_hallusions_index,
    ),
    Layout("HallusionBench", has="answer subcategory set_id figure_id", convert=_from_hallusion),
    Layout("POPE", has="question", fits=_is_pope, columns={"answer": "label"}, convert=_from_pope),
    Layout(
        "GQA",
        has="is_balanced",
        fits=lambda table: field(table.records[0][1], "types.structural"),
        convert=_from_gqa,
        scored=lambda table: [text.lower() in ("true", "1") for text in table.texts("is_balanced")],
    ),
    Layout("shared ids", has="question_id", fits=_shares_ids, convert=_with_distinct_ids),
)


def as_ours(table: Table) -> tuple[Table, list[Layout]]:
    """Returns a table under our names, and the layouts that it was found to be in."""
    found = []
    for layout in LAYOUTS:
        names = set(table.names) - {""}
        if names >= set(layout.has.split()) and layout.lacks not in names and layout.fits(table):
            missing = {name: column for name, column in layout.columns.items() if name not in names}
            table = layout.convert(table.taking(missing))
            found.append(layout)
    return table, found
