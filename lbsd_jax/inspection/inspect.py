"""`inspect` and `lbsd inspect`: a data set's shortcuts and leaks, without its pictures."""

import collections
import dataclasses
import json
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from lbsd_jax import columns
from lbsd_jax.analysis.statistics import Interval, wilson
from lbsd_jax.benchmarks.annotations import benchmark_of
from lbsd_jax.columns import Columns
from lbsd_jax.config import parse_value
from lbsd_jax.data.overlap import Leak
from lbsd_jax.data.questions import reader
from lbsd_jax.errors import UserError
from lbsd_jax.inspection.shortcuts import NEAR_CHANCE, Shortcuts, measure
from lbsd_jax.io import files
from lbsd_jax.io.cells import Renames
from lbsd_jax.io.paths import local
from lbsd_jax.io.tables import is_file
from lbsd_jax.report import folder, output
from lbsd_jax.report.formats import Linked, Table, as_bullets, as_csv, shown
from lbsd_jax.scoring.vqa import official_id

FIXED_NAMES = ("index.html", "inspect.json", "questions.csv", "tables.md", "tables.tex")
Results = Mapping[str, Any]
Sentences = Iterator[str | Linked]
_EASY_SHOWN, _LONGEST = 300, 160
_FLAGS = {
    "wording_in_train": "occur word for word in training",
    "image_in_train": "are about a picture that training has",
    "repeated": "are asked of the same picture more than once",
    "conflicting": "are asked of the same picture more than once, with different answers",
}


def _in_short(results: Results) -> Sentences:
    """Says whether the test leaks, which questions need no picture, and which are hard."""
    total, sizes = results["questions"]["test"], results["subsets"]
    if "leak" in results:
        leak = Leak(*(results["leak"][name] for name in Leak._fields))
        verdict = "The test leaks" if leak.is_real else "No leak shows"
        clean = f"The {sizes['clean']:,} that resemble none are in"
        yield Linked(f"{verdict}: {leak} {clean}", "subsets/clean.json")
    elif results["questions"]["train"]:
        yield "Leaks were not checked: name both tables' pictures with --columns=image_id=NAME."
    else:
        yield "Leaks were not checked: that needs the training questions, as --train."
    yield Linked(
        f"{sizes['easy']:,} of the {total:,} test questions need no picture: a blind model, which "
        "reads only the question, gets them right, by a shortcut or by luck. They are in",
        "subsets/easy.json",
    )
    yield Linked(
        f"The hard subset, the {sizes['hard']:,} questions that the blind model gets wrong, is in",
        "subsets/hard.json",
    )


def _surest_first(rules: list[Results]) -> list[Results]:
    """Sorts rules by the least share that they can be trusted to get right."""
    lows = [wilson(100 * rule["right"] / rule["matched"], rule["matched"]).low for rule in rules]
    return [rules[place] for place in np.argsort(-np.array(lows), kind="stable")]


def _without_an_image(results: Results) -> Sentences:
    model, has_train = results["blind_model"], results["questions"]["train"]
    score = shown(Interval(model["value"], model["low"], model["high"]), 1)
    source = "the training questions" if has_train else "other images' questions"
    yield f"A blind model scores {score}. It learned from {source}, by {model['name']}."
    chance = f", and an even guess {shown(results['chance'], 1)}" if results["chance"] else ""
    yield f"Each question type's commonest answer scores {shown(results['prior'], 1)}{chance}."
    for rule in _surest_first(results["rules"])[:3]:
        words, is_opening = rule["pattern"].removeprefix("^ "), rule["pattern"].startswith("^ ")
        sentence = (
            f"Of the {rule['matched']:,} {'training' if has_train else 'test'} questions "
            f"{'that open with' if is_opening else 'with'} “{words}”, {rule['right']:,} are "
            f"answered “{rule['answer']}”."
        )
        if has_train and (on_test := rule["matched_on_test"]):
            sentence += f" In test, {rule['right_on_test']:,} of {on_test:,} are."
        yield sentence
    if options := results["options"]:
        clue = max(options["clues"], key=options["clues"].get)
        yield (
            f"On the multiple-choice questions, {clue} alone score {options['clues'][clue]:.1f}, "
            f"where chance is {options['chance']:.1f}."
        )


def _overlap(results: Results) -> Sentences:
    total = results["questions"]["test"]
    if results["flags"].get("image_in_train"):
        copying = results["copying"]
        on_clean = shown(copying["clean"], 1)
        clean = f", and {on_clean} on the clean subset" if on_clean else ""
        yield (
            "Copying the answer of the most similar training question about the same picture "
            f"scores {shown(copying['test'], 1)} on test{clean}."
        )
    for flag, meaning in _FLAGS.items():
        if count := results["flags"].get(flag):
            yield f"{count:,} of the {total:,} test questions ({count / total:.1%}) {meaning}."
    if results["priors_differ"]:
        yield (
            f"The answers' priors differ between training and test by {results['prior_shift']:.0f} "
            "points, as if that share of each question type had moved from one answer to another."
        )
    elif results["questions"]["train"]:
        yield "No difference shows between the priors of training and those of test."


def _more_files(results: Results) -> Sentences:
    sizes = results["subsets"]
    yield "Give any subset to “lbsd score” or “lbsd audit” as --subset=FILE."
    yield Linked(
        f"The {sizes['counterexamples']:,} questions that rules match, and all get wrong, are in",
        "subsets/counterexamples.json",
    )
    for last in results.get("pruning", [])[-1:]:
        outcome = "near" if last["blind"] <= last["chance"] + NEAR_CHANCE else "still above"
        yield Linked(
            f"Refitted after pruning, a blind model scores {last['blind']:.1f}, {outcome} chance. "
            f"The {sizes['pruned']:,} questions that stay are in",
            "subsets/pruned.json",
        )
    if learned := results["learned_types"]:
        text = (
            f"Question types that were learned from the words raise the prior by "
            f"{learned['gain']:.1f} points, on {learned['questions']:,} held-out questions. To "
            "train against that prior, give “lbsd prepare custom” the tables in typed/, such as"
        )
        yield Linked(text, "typed/test.jsonl")
    yield Linked("Each question, with its guesses and flags, is in", "questions.csv")
    yield Linked("All figures are in", "inspect.json")


def findings(results: Results) -> dict[str, list[str | Linked]]:
    parts = {"In short": _in_short, "Without an image": _without_an_image}
    parts |= {"Repeats and shifts": _overlap, "More files": _more_files}
    return {heading: listed for heading, part in parts.items() if (listed := [*part(results)])}


def _easy_table(measured: Shortcuts, test: Columns) -> Table | None:
    easy = measured.subsets["easy"]
    easy = easy[np.argsort(-measured.questions["blind_confidence"][easy], kind="stable")]
    answers = measured.questions["blind_answer"][easy]
    asked = collections.Counter(zip(test["question"][easy], answers, strict=True))
    rows = [
        [question[:_LONGEST], answer, shown(count, 0)]
        for (question, answer), count in asked.most_common(_EASY_SHOWN)
    ]
    header = ["question", "blind model's answer", "times right"]
    note = f"At most {_EASY_SHOWN} wordings: the commonest first, and then the surest."
    return Table("easy", "Questions that need no picture", note, header, rows, 2) if rows else None


def _rules_table(results: Results) -> Table | None:
    splits = {"training": "", "test": "_on_test"} if results["questions"]["train"] else {"test": ""}
    header, rows = ["words", "answer", "example"], []
    header += [f"{figure} in {name}" for name in splits for figure in ("questions", "right")]
    for rule in _surest_first(results["rules"]):
        rows.append([rule["pattern"], rule["answer"], rule["examples"][0][:_LONGEST]])
        for end in splits.values():
            matched, right = rule[f"matched{end}"], rule[f"right{end}"]
            rows[-1] += [shown(matched, 0), shown(100 * right / matched if matched else None, 1)]
    note = (
        "The surest first. In the words, ^ is the question's start and ... is any words. "
        "Right is in percent."
    )
    return Table("rules", "Rules from words to answers", note, header, rows, 3) if rows else None


def _options_table(options: Results) -> Table:
    rows = [[clue, shown(score, 1)] for clue, score in options["clues"].items()]
    rows += [[f"always {k}", shown(share, 1)] for k, share in options["true_letters"].items()]
    note = f"In percent, cross-validated by image. Chance is {options['chance']:.1f}."
    return Table("options", "What the options give away", note, ["clue", "score"], rows)


def _types_table(results: Results) -> Table:
    rows = []
    for entry in results["question_types"]:
        train, test = entry.get("train", {}), entry["test"]
        labels = [entry["question_type"], train.get("answer", ""), test["answer"]]
        figures = [shown(value, 1) for value in (train.get("share"), test["share"], entry["blind"])]
        rows.append([*labels, shown(entry["questions"], 0), *figures])
    header = ["question type", "in training", "in test", "questions"]
    header += ["share in training", "share in test", "blind model"]
    note = "Each type's commonest answer, with its share and the blind model's score in percent."
    table = Table("by-question_type", "Priors by question type", note, header, rows, 3)
    return table.without_empty_columns()


def _questions_csv(measured: Shortcuts, test: Columns) -> str:
    table = {"question_id": columns.mapped(output.without_folders, test["question_id"])}
    table |= {name: test[name] for name in ("question", "answer", "question_type")}
    for name, column in measured.questions.items():
        table[name] = column if column.dtype == object else columns.mapped("{:.4g}".format, column)
    return as_csv(Table("", "", "", list(table), list(zip(*table.values(), strict=True))))


def _files(measured: Shortcuts, test: Columns, subsets: Mapping[str, list]) -> output.Files:
    results, page = measured.results, output.Page("inspection")
    options = _options_table(results["options"]) if results["options"] else None
    shortcuts = [_easy_table(measured, test), _rules_table(results), options]
    page.add_section(
        introduction=f"{len(test['question']):,} test questions. Scores: {results['metric']}.",
        findings=findings(results),
        parts={"Shortcuts": shortcuts, "Priors": [_types_table(results)]},
    )
    page.add_file("inspect.json", json.dumps(results, indent=1, ensure_ascii=False) + "\n")
    page.add_file("questions.csv", _questions_csv(measured, test))
    for name, ids in subsets.items():
        page.add_file(f"subsets/{name}.json", json.dumps(ids, ensure_ascii=False) + "\n")
    return page.files()


_FEWEST_QUESTIONS = 10  # Fewer could not be cross-validated.


@dataclasses.dataclass(frozen=True, repr=False)
class Inspection:
    """The contents of inspect.json, each subset's question ids, and the page, if written."""

    results: dict[str, Any]
    subsets: dict[str, list[int | str]]
    page: Path | None

    def __repr__(self) -> str:
        text = as_bullets(findings(self.results))
        return f"{text}\n\nPage: {self.page}" if self.page else text


def _read(name: str, source: Any, renames: Renames) -> reader.Questions:
    is_several = isinstance(source, list | tuple) and source and all(map(is_file, source))
    tables, prefix = source if is_several else [source], "train-" if name == "train" else ""
    read = reader.read_questions(tables, renames, needs=("question", "answer"), id_prefix=prefix)
    scored = read.scored()
    if len(scored.rows) < _FEWEST_QUESTIONS:
        raise UserError(f"--{name} has under {_FEWEST_QUESTIONS} questions. Give more.")
    return scored


def _with_pictures(name: str, questions: reader.Questions) -> Columns:
    """Returns a split's columns. Questions with a blank image id are not about one picture."""
    split = {**questions.with_options()}
    ids = split.pop("image_id", "")
    if np.any(ids != ""):
        split["image_id"] = np.where(ids == "", f"?{name}-" + split["question_id"], ids)
    return split


def inspect(
    *,
    test: Any,
    train: Any = None,
    out: str | Path | None = None,
    prune: bool = False,
    columns: str | Sequence[str] = (),
    encoding: str | None = None,
) -> Inspection:
    """Tells whether a test leaks, and which of its questions need no picture.

    Args:
        test: A file or DataFrame of questions with their answers, or a list of two files: the
            questions and their annotations.
        train: The training questions, likewise. Without them, test is cross-validated by image.
        out: The folder for the page, inspect.json, questions.csv and the subsets.
        prune: Whether to also drop questions until a blind model is near chance.
        columns: Your column names, as in "question=Frage,answer=label.text".
        encoding: That of text files which are not UTF-8, such as cp1251.
    """
    renames = Renames(parse_value("columns", columns, tuple[str, ...]))
    renames.check_ours(reader.NAMES, others=True)
    if out:
        folder.check_free(local(out), FIXED_NAMES, "inspect")
    with files.encoding(encoding):
        read = {} if train is None else {"train": _read("train", train, renames)}
        read["test"] = _read("test", test, renames)
    renames.check_used()
    splits = {name: _with_pictures(name, questions) for name, questions in read.items()}
    stated = reader.fill_question_types(splits) == "as given"
    scorer = benchmark_of(read["test"]).scorer("current", official=read["test"].official)
    test = splits["test"]
    measured = measure(test, splits.get("train"), scorer, types_are_stated=stated, prune=prune)
    ids = test["question_id"]
    subsets = {name: [*map(official_id, ids[rows])] for name, rows in measured.subsets.items()}
    if out:
        written = _files(measured, test, subsets)
        for name in read.keys() & measured.learned_types:
            types = measured.learned_types[name]
            lines = read[name].as_json_lines(local(out) / "typed", question_type=types)
            written[f"typed/{name}.jsonl"] = output.encoded("".join(lines))
        folder.write(local(out), written, "inspect")
    return Inspection(measured.results, subsets, local(out) / "index.html" if out else None)
