"""An inspection's files: its page, inspect.json, questions.csv and the subsets."""

import json
from collections.abc import Iterator, Mapping
from typing import Any

from lbsd_jax import columns
from lbsd_jax.analysis.statistics import Interval
from lbsd_jax.columns import Columns
from lbsd_jax.inspection.shortcuts import NEAR_CHANCE, Shortcuts
from lbsd_jax.report import output
from lbsd_jax.report.examples import without_folders
from lbsd_jax.report.formats import Cell, Table, as_csv, shown
from lbsd_jax.scoring.vqa import official_id

FORMAT = 1
FIXED_NAMES = ("index.html", "inspect.json", "questions.csv", "tables.md", "tables.tex")
Results = Mapping[str, Any]
_FLAGS = {
    "repeats_train": "repeat a training question on the same image",
    "wording_in_train": "occur word for word in training",
    "image_in_train": "are about an image that training has",
    "repeated": "are asked of the same image more than once",
    "conflicting": "are asked of the same image more than once, with different answers",
}
_SUBSETS = {
    "hard": "that the blind model gets wrong",
    "clean": "that repeat no training question on the same image",
    "counterexamples": "that some rules match, and all of those get wrong",
    "pruned": "that stay after pruning",
}


def _in_words(pattern: str) -> str:
    return f"The opening “{pattern[2:]}”" if pattern.startswith("^ ") else f"“{pattern}”"


def _share(part: int, whole: int) -> Cell:
    return shown(100 * part / whole, 1) if whole else ""


def _without_an_image(results: Results) -> Iterator[str]:
    model = results["blind_model"]
    score = shown(Interval(model["value"], model["low"], model["high"]), 1)
    source = (
        "the training questions" if results["questions"]["train"] else "other images' questions"
    )
    yield f"A blind model scores {score}. It learned from {source}, by {model['name']}."
    yield (
        f"Each question type's commonest answer scores {results['prior']:.1f}, "
        f"and an even guess {results['chance']:.1f}."
    )
    for rule in results["rules"][:3]:
        yield (
            f"{_in_words(rule['pattern'])} is answered “{rule['answer']}” in {rule['right']:,} of "
            f"{rule['matched']:,} questions."
        )
    if options := results["options"]:
        clue = max(options["clues"], key=options["clues"].get)
        yield (
            f"On the multiple-choice questions, {clue} alone score {options['clues'][clue]:.1f}, "
            f"where chance is {options['chance']:.1f}."
        )


def _overlap(results: Results) -> Iterator[str]:
    total = results["questions"]["test"]
    for flag, meaning in _FLAGS.items():
        if (count := results["flags"].get(flag)) is not None:
            yield f"{count:,} of the {total:,} test questions ({count / total:.0%}) {meaning}."
    if results["priors_differ"] is None:
        yield "Overlap with training and a shift of the priors were not tested. Add --train."
    elif results["priors_differ"]:
        yield "The answers' priors differ between training and test."
    else:
        yield "No difference shows between the priors of training and those of test."


def _next_steps(inspection: Shortcuts) -> Iterator[str]:
    results = inspection.results
    for name, count in results["subsets"].items():
        yield f"subsets/{name}.json lists the {count:,} questions {_SUBSETS[name]}."
    if rounds := results.get("pruning"):
        last = rounds[-1]
        outcome = "near" if last["blind"] <= last["chance"] + NEAR_CHANCE else "still above"
        yield f"Refitted on those, a blind model scores {last['blind']:.1f}, {outcome} chance."
    yield "Give a subset to `lbsd score` or `lbsd audit` as --subset=FILE."
    if inspection.learned_types:
        gain, count = results["learned_types"]["gain"], results["learned_types"]["questions"]
        yield (
            f"Question types that were learned from the words raise the prior by {gain:.1f} "
            f"points, on {count:,} held-out questions. To train against that prior, give the "
            "tables in typed/ to “lbsd prepare custom”."
        )


def findings(inspection: Shortcuts) -> dict[str, list[str]]:
    """Returns sentences under their headings."""
    return {
        "Without an image": [*_without_an_image(inspection.results)],
        "Repeats and shifts": [*_overlap(inspection.results)],
        "What to do with it": [*_next_steps(inspection)],
    }


def _rules_table(results: Results) -> Table | None:
    rows = [
        [
            rule["pattern"],
            rule["answer"],
            rule["examples"][0][:80],
            f"{rule['matched']:,}",
            _share(rule["right"], rule["matched"]),
            f"{rule['matched_on_test']:,}",
            _share(rule["right_on_test"], rule["matched_on_test"]),
        ]
        for rule in results["rules"]
    ]
    header = ["words", "answer", "example", "questions", "right", "in test", "right in test"]
    if not results["questions"]["train"]:  # The rules come from test itself.
        header, *rows = (row[:-2] for row in (header, *rows))
    note = (
        "The strongest first. In the words, ^ is the question's start and ... is any words. "
        "Right is in percent."
    )
    return Table("rules", "Rules from words to answers", note, header, rows, 3) if rows else None


def _option_tables(options: Results) -> Iterator[Table]:
    if options:
        rows = [[clue, shown(score, 1)] for clue, score in options["clues"].items()]
        note = f"In percent, cross-validated by image. Chance is {options['chance']:.1f}."
        yield Table("options", "What the options give away", note, ["clue", "score"], rows)
        rows = [[letter, shown(share, 1)] for letter, share in options["true_letters"].items()]
        yield Table("letters", "The true option", "In percent.", ["letter", "share"], rows)


def _types_table(results: Results) -> Table:
    rows = []
    for entry in results["question_types"]:
        train, test = entry.get("train", {}), entry["test"]
        labels = [entry["question_type"], train.get("answer", ""), test["answer"]]
        figures = [shown(value, 1) for value in (train.get("share"), test["share"], entry["blind"])]
        rows.append([*labels, f"{entry['questions']:,}", *figures])
    header = ["question type", "in training", "in test", "questions"]
    header += ["share in training", "share in test", "blind model"]
    note = "Each type's commonest answer, with its share and the blind model's score in percent."
    table = Table("by-question_type", "Priors by question type", note, header, rows, 3)
    return table.without_empty_columns()


def _questions_csv(inspection: Shortcuts, test: Columns) -> str:
    table = {"question_id": columns.mapped(without_folders, test["question_id"])}
    table |= {name: test[name] for name in ("question", "answer", "question_type")}
    for name, column in inspection.questions.items():
        table[name] = column if column.dtype == object else columns.mapped("{:.4g}".format, column)
    rows = [list(row) for row in zip(*table.values(), strict=True)]
    return as_csv(Table("", "", "", list(table), rows, labels=len(table)))


def _typed_table(split: Columns, types: Any) -> str:
    """Returns a split as JSON Lines for `lbsd prepare`, with the learned question types."""
    names = [name for name in ("question_id", "image_id", "question") if name in split]
    lines = []
    for row, question_type in enumerate(types):
        record = {name: split[name][row] for name in names} | {"question_type": question_type}
        record["answers"] = [answer for answer in split["answers"][row] if answer is not None]
        if "group" in split:
            record["split_group"] = split["group"][row]
        lines.append(json.dumps(record, ensure_ascii=False) + "\n")
    return "".join(lines)


def files_of(inspection: Shortcuts, splits: Mapping[str, Columns]) -> output.Files:
    """Returns an inspection's files, by their paths."""
    results, test, page = inspection.results, splits["test"], output.Page("inspection")
    page.add_section(
        introduction=f"{results['questions']['test']:,} questions. Scores: {results['metric']}.",
        findings=findings(inspection),
        parts={
            "Shortcuts": [_rules_table(results), *_option_tables(results["options"])],
            "Priors": [_types_table(results)],
        },
    )
    stored = json.dumps({"format": FORMAT, **results}, indent=1, ensure_ascii=False)
    page.add_file("inspect.json", stored + "\n")
    page.add_file("questions.csv", _questions_csv(inspection, test))
    for name, rows in inspection.subsets.items():
        ids = [official_id(key) for key in test["question_id"][rows]]
        page.add_file(f"subsets/{name}.json", json.dumps(ids, ensure_ascii=False) + "\n")
    for name, types in inspection.learned_types.items():
        page.add_file(f"typed/{name}.jsonl", _typed_table(splits[name], types))
    return page.files()
