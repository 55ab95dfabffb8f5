"""Scores by any column, the worst groups, and what the rule `extracted` changed."""

import collections
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from lbsd_jax import columns
from lbsd_jax.analysis import statistics
from lbsd_jax.analysis.diagnosis import beside_the_prior, rows_by_value
from lbsd_jax.analysis.models import GRADES, Model
from lbsd_jax.columns import Columns
from lbsd_jax.scoring.outcomes import DEBIASED, WRITTEN, Share

MOST_GROUPS = 100  # Of one column.
_WORST, _LARGE, _CHANGES = 3, 20, 8
_LONGEST = 160  # Characters of a reply that an example keeps: the last, which hold its answer.
HasPhoto = Callable[[str], bool] | None


class Group(NamedTuple):
    column: str
    value: str
    rows: np.ndarray


def _groups_of(grouping: Columns) -> list[Group]:
    """Returns the largest groups of each column, largest first."""
    groups = []
    for column, cells in grouping.items():
        largest = sorted(rows_by_value(cells).items(), key=lambda group: -len(group[1]))
        groups += [Group(column, value, rows) for value, rows in largest[:MOST_GROUPS]]
    return groups


def _scores_by_group(model: Model, split: str, groups: Sequence[Group]) -> list[dict[str, Any]]:
    """Returns each group's score by each rule, with the bounds of the extracted one."""
    grades, questions = model.grades(split), model.first(split).questions
    rules = {rule: grade for rule, grade in GRADES.items() if grade in grades}
    right, sides = model.is_right(split), {}
    if "is_common" in questions:
        answered, is_common = model.answered(split), questions["is_common"]
        answers, truths, prior = beside_the_prior(model, split)
        sides = {"common": (right, is_common & answered), "rare": (right, ~is_common & answered)}
        sides["wrongly_prior"] = (answers == prior) & (answers != truths), answered
    by_group = []
    for _, _, rows in groups:
        scores = {rule: Share(grades[grade][:, rows]).percent for rule, grade in rules.items()}
        for side, (holds, members) in sides.items():
            if members[rows].any():
                scores[side] = Share(holds[:, rows], members[rows]).percent
        clusters = np.unique(questions["cluster"][rows], return_inverse=True)[1]
        score = statistics.interval(Share(grades["extracted"][:, rows]), clusters)
        by_group.append(scores | {"margin": score.margin, "low": score.low, "high": score.high})
    return by_group


def _example(model: Model, split: str, row: int, right: bool) -> dict[str, Any]:
    """Returns what an example shows of a question, with the first seed's answer."""
    questions, answers, *_ = model.first(split)
    keys = ("question_id", "image_id", "question")
    example = {key: questions[key][row] if key in questions else "" for key in keys}
    answer = answers.get((WRITTEN, model.name), answers[DEBIASED, model.name])[row][-_LONGEST:]
    verdict = {"answer": answer, "truth": questions["answer"][row], "right": right}
    return {"model": model.label, **example, **verdict}


def _examples(
    model: Model, split: str, groups: Sequence[Group], has_photo: HasPhoto
) -> Iterator[list[dict[str, Any]]]:
    """Yields three wrong answers of each group and a right one, with photographs if any."""
    right, images = model.is_right(split)[0], model.first(split).questions.get("image_id")
    shown = np.zeros(len(right), bool)
    if has_photo and images is not None:
        shown = columns.mapped(has_photo, images, bool)
    for group in groups:
        rows = np.random.default_rng(0).permutation(group.rows)
        rows = rows[np.argsort(~shown[rows], kind="stable")]
        chosen = [*rows[~right[rows]][:3], *rows[right[rows]][:1]]
        yield [_example(model, split, row, bool(right[row])) for row in chosen]


def is_large(size: int, total: int) -> bool:
    """Tells whether a group has enough questions to be named as the worst."""
    return size >= min(_LARGE, total // 10)


def breakdown(
    models: Sequence[Model], split: str, grouping: Columns, has_photo: HasPhoto
) -> dict[str, list]:
    """Returns, by column, each group's value, its size, and every model's scores and examples."""
    groups = _groups_of(grouping)
    entries: list[Any] = [{"value": value, "questions": len(rows)} for _, value, rows in groups]
    for model in models:
        scores = _scores_by_group(model, split, groups)
        examples = _examples(model, split, groups, has_photo)
        for entry, of_group, shown in zip(entries, scores, examples, strict=True):
            entry.setdefault("scores", {})[model.label] = of_group
            entry.setdefault("examples", []).extend(shown)
    by_column = collections.defaultdict(list)
    for entry, (column, _, rows) in zip(entries, groups, strict=True):
        if column == "question_type" and "is_common" in models[0].first(split).questions:
            prior = beside_the_prior(models[0], split)[2][rows]
            entry["prior"] = collections.Counter(prior.tolist()).most_common(1)[0][0]
        by_column[column].append(entry)
    return dict(by_column)


def worst(by_column: dict[str, list], label: str, total: int) -> list[dict[str, Any]]:
    """Returns a model's lowest groups of a `breakdown`, each with some of its wrong answers."""
    large = []
    for column, entries in by_column.items():
        for entry in entries:
            wrong = [e for e in entry["examples"] if e["model"] == label and not e["right"]]
            if wrong and is_large(entry["questions"], total):
                about = {"column": column, "value": entry["value"], "questions": entry["questions"]}
                score = entry["scores"][label]["extracted"]
                large.append(about | {"extracted": score, "examples": wrong})
    return sorted(large, key=lambda group: group["extracted"])[:_WORST]


def changes(model: Model, split: str) -> dict[str, Any]:
    """Returns how many of an outside model's answers score otherwise once extracted, and which."""
    outcomes = model.first(split)
    grades, written = outcomes.grades[DEBIASED, model.name], outcomes.answers[WRITTEN, model.name]
    moved = np.abs(grades["extracted"] - grades["score"]) > 1e-6
    moved &= grades["answered"]
    short = outcomes.answers[DEBIASED, model.name]
    changed = collections.Counter(zip(written[moved], short[moved], strict=True))
    unknown = collections.Counter(written[grades["answered"] & ~grades["read"]].tolist())
    return {
        "unanswered": int(np.sum(~grades["answered"])),
        "changed": changed.total(),
        "commonest": [[*texts, count] for texts, count in changed.most_common(_CHANGES)],
        "unknown": unknown.total(),
        "commonest_unknown": [[text, count] for text, count in unknown.most_common(3)],
    }
