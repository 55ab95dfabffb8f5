"""Other tools' and benchmarks' files of questions, under our names for their columns."""

import collections
import dataclasses
import re
from typing import Any

from lbsd_jax.data.questions import answers
from lbsd_jax.io.cells import cell_text, id_text, unprinted
from lbsd_jax.io.headers import column_name
from lbsd_jax.io.tables import Table
from lbsd_jax.scoring.choices import LISTS
from lbsd_jax.scoring.named_option import LETTERS, LONE_LETTER

# Under names that no column is given.
PROMPT = "/prompt"  # The question with its instruction.
LEFT_OUT = "/left out"  # Whether the benchmark does not score a row.
_TOOL = "/tool"  # The evaluation tool that wrote the file.
_DIFFICULT = "difficult_direct_answer"
_BASE64 = re.compile(r"[A-Za-z0-9+/=]{65,}")
_TRUTH = re.compile(r"(gt|gold|true|ground_truth)_answers?|ground_truth|gt")
_LETTERED = re.compile(r"(?:^|(?<=\s))\(?([A-Za-z])[).:]\s+")


def _is_encoded(cell: object) -> bool:
    return bool(_BASE64.fullmatch(cell_text(cell)[:200]))


def _with_prompt(table: Table, column: str) -> Table:
    """The column has the question, and then a line that tells the model how to answer."""
    table = table.taking({"question": column})
    for _, record in table.records:
        record[PROMPT] = cell_text(record["question"]).replace("<image>", "").strip()
        record["question"] = record[PROMPT].partition("\n")[0]
    return table.refreshed()


def _from_vlmevalkit(table: Table) -> Table:
    """Its `image` is a whole picture, or the `index` of the row that holds the picture."""
    for _, record in table.records:
        record[_TOOL] = "VLMEvalKit"
        if _is_encoded(record.get("image_id")):
            record["image_id"] = id_text(record["index"])
    origins = {"image_id": "image_path"} if "image_path" in table.names else {}
    if "question_id" not in table.names:
        origins["question_id"] = "index"
    return table.taking(origins)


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
        ours = {"question_id": record["doc_id"], "input": record.get("input"), _TOOL: "lmms-eval"}
        records.append((place, ours | doc | chosen | {"doc_id": record["doc_id"]}))
    return dataclasses.replace(table, records=records)


def _from_aokvqa(table: Table) -> Table:
    """Its main score is the multiple-choice one. The direct one leaves out difficult questions."""
    if any(map(answers.COLUMN.fullmatch, table.chosen)):
        if table.origins.get("answers") != "direct_answers":
            return table
        for text, (_, record) in zip(table.texts(_DIFFICULT), table.records, strict=True):
            record[LEFT_OUT] = text.lower() in ("true", "1")
        return table.refreshed()
    table = table.taking({"answer": "correct_choice_idx"})
    for _, record in table.records:
        if cell_text(record["answer"]).isdecimal():
            record["answer"] = f"({LETTERS[int(cell_text(record['answer']))]})"
    return table


def _from_hallusion(table: Table) -> Table:
    """Its own file has 1 for yes. VLMEvalKit's has the set, figure and question in its index."""
    for _, record in table.records:
        if "set_id" not in record:
            parts = cell_text(record["question_id"]).split("_")[3:6]
            record |= dict(
                zip(("set_id", "figure_id", "original_question_id"), parts, strict=False)
            )
            record["subcategory"] = record.get("l2_category")
        record.setdefault("original_question_id", record.get("question_id"))
        record["answer"] = {"1": "yes", "0": "no"}.get(
            cell_text(record["answer"]), record["answer"]
        )
    return table.refreshed()


def _is_hallusion(table: Table) -> bool:
    ids = table.texts("question_id")
    in_index = all(re.fullmatch(r"V[DS](_[a-z\d]+){5}", key) for key in ids)
    return "answer" in table.names and (in_index or {"set_id", "figure_id"} <= set(table.names))


def _written_options(text: str) -> tuple[str, list[str]]:
    """Takes "Which? (a) red (b) blue" apart. An option ends with its line."""
    marks: list[re.Match[str]] = []
    for mark in _LETTERED.finditer(text):
        if mark[1].upper() == "A":
            marks = [mark]  # An earlier one belonged to the question.
        elif marks and LETTERS.index(mark[1].upper()) == len(marks):
            marks.append(mark)
    if len(marks) < 2:
        return text, []
    ends = [*(mark.start() for mark in marks[1:]), len(text)]
    options = [text[mark.end() : end] for mark, end in zip(marks, ends, strict=True)]
    question = re.sub(r"\s*(?i:options|choices):\s*$", "", text[: marks[0].start()]).strip()
    return question, [option.partition("\n")[0].strip() for option in options]


def _with_written_options(table: Table) -> Table:
    """Finds the options within each question whose answer is a letter."""
    if "question" not in table.names or {"a", "option_a", "choice_a", *LISTS} & set(table.names):
        return table
    for _, record in table.records:
        if LONE_LETTER.fullmatch(cell_text(record.get("answer"))):
            question, options = _written_options(cell_text(record.get(PROMPT, record["question"])))
            if options and question:
                record |= {"question": question, "options": options}
                if PROMPT in record:
                    record[PROMPT] = question
    return table.refreshed()


def _with_truth(table: Table) -> Table:
    """Beside a column such as `gt_answer`, a column `answer` is a model's."""
    names = list(filter(_TRUTH.fullmatch, table.names))
    if len(names) != 1 or any(map(answers.COLUMN.fullmatch, table.chosen)):
        return table
    return table.taking({"answer": names[0]}, filter(answers.COLUMN.fullmatch, table.names))


def _with_distinct_ids(table: Table) -> Table:
    """Numbers the questions that share an id, if their text or their image tells them apart."""
    ids = list(map(id_text, table.cells("question_id")))
    if "question_id" not in table.names or len(set(ids)) == len(ids) or not all(ids):
        return table
    telling = ("question", "image_id", "subcategory", "set_id", "figure_id")
    if len(set(zip(ids, *map(table.texts, telling), strict=True))) < len(ids):
        return table
    seen: collections.Counter[str] = collections.Counter()
    for key, (_, record) in zip(ids, table.records, strict=True):
        seen[key] += 1
        record |= {"original_question_id": key, "question_id": f"{key}#{seen[key]}"}
    return table.refreshed()


def _unnested(cell: Any) -> Any:
    cell = unprinted(cell)
    return cell.get("question", cell) if isinstance(cell, dict) else cell


def as_ours(table: Table) -> Table:
    """Returns a table in a known layout under our names, and any other as it is."""
    if {"doc_id", "filtered_resps"} <= set(table.names):
        table = _from_lmms_eval(table)
    names = set(table.names)
    if "question" not in names:
        prompts = [
            *names & {"prompt", "input"},
            *(["text"] if {"text", "image_id"} <= names else []),
        ]
        table = _with_prompt(table, min(prompts)) if prompts else table
    elif isinstance(table.records[0][1].get("question"), dict):  # The whole source record.
        for _, record in table.records:
            record["question"] = _unnested(record["question"])
    # pandas writes an `index` too, which is no id.
    if "index" in names and (
        names & {"image_path", "prediction"}
        or {"a", "b"} <= names
        or not names & {"image_id", "question_id"}
        or any(map(_is_encoded, table.cells("image_id")))
    ):
        table = _from_vlmevalkit(table)
    if "correct_choice_idx" in names:
        table = _from_aokvqa(table)
    table = _with_truth(table)
    if _is_hallusion(table):
        table = _from_hallusion(table)
    return _with_distinct_ids(_with_written_options(table))
