"""Scores by any column, the worst groups, and what the rule `extracted` changed."""

import collections
from collections.abc import Callable, Collection, Iterator, Sequence
from typing import Any

import numpy as np

from lbsd_jax import columns
from lbsd_jax.analysis import statistics
from lbsd_jax.analysis.diagnosis import beside_the_prior
from lbsd_jax.analysis.models import GRADES, Model
from lbsd_jax.scoring.outcomes import DEBIASED, WRITTEN, Share

MOST_GROUPS = 100  # Of one column.
_WORST, _LARGE, _CHANGES = 3, 20, 8
_LONGEST = 160  # Characters of a reply that an example keeps: the last, which hold its answer.
HasPhoto = Callable[[str], bool] | None
Groups = Collection[np.ndarray]  # The rows of each.


def _scores_by_group(model: Model, split: str, groups: Groups) -> list[dict[str, Any]]:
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
    for rows in groups:
        scores = {rule: Share(grades[grade][:, rows]).percent for rule, grade in rules.items()}
        for side, (holds, members) in sides.items():
            if members[rows].any():
                scores[side] = Share(holds[:, rows], members[rows]).percent
        clusters = np.unique(questions["cluster"][rows], return_inverse=True)[1]
        score = statistics.interval(Share(grades["extracted"][:, rows]), clusters)
        by_group.append(scores | {"margin": score.margin, "low": score.low, "high": score.high})
    return by_group


def _examples(model: Model, split: str, groups: Groups, has_photo: HasPhoto) -> Iterator[list]:
    """Yields three wrong answers of each group and a right one, with photographs if any."""
    questions, answers, *_ = model.first(split)
    replies = answers.get((WRITTEN, model.name), answers[DEBIASED, model.name])
    right = model.is_right(split)[0]
    shown = np.zeros(len(right), bool)
    if has_photo and "image_id" in questions:
        shown = columns.mapped(has_photo, questions["image_id"], bool)

    def example(row: int) -> dict[str, Any]:
        keys = ("question_id", "image_id", "question")
        asked = {key: questions[key][row] if key in questions else "" for key in keys}
        answered = {"answer": replies[row][-_LONGEST:], "truth": questions["answer"][row]}
        return {"model": model.label, **asked, **answered, "right": bool(right[row])}

    for group in groups:
        rows = np.random.default_rng(0).permutation(group)
        rows = rows[np.argsort(~shown[rows], kind="stable")]
        yield [*map(example, [*rows[~right[rows]][:3], *rows[right[rows]][:1]])]


def is_large(size: int, total: int) -> bool:
    """Tells whether a group has enough questions to be named as the worst."""
    return size >= min(_LARGE, total // 10)


def breakdown(
    models: Sequence[Model], split: str, column: str, cells: np.ndarray, has_photo: HasPhoto
) -> list[dict[str, Any]]:
    """Returns a column's largest groups: each one's value and size, scores and examples."""
    largest = sorted(columns.rows_by_value(cells).items(), key=lambda group: -len(group[1]))
    groups = dict(largest[:MOST_GROUPS])
    entries: list[Any] = [{"value": value, "questions": len(groups[value])} for value in groups]
    for model in models:
        scores = _scores_by_group(model, split, groups.values())
        examples = _examples(model, split, groups.values(), has_photo)
        for entry, of_group, shown in zip(entries, scores, examples, strict=True):
            entry.setdefault("scores", {})[model.label] = of_group
            entry.setdefault("examples", []).extend(shown)
    if column == "question_type" and "is_common" in models[0].first(split).questions:
        prior = beside_the_prior(models[0], split)[2]
        for entry, rows in zip(entries, groups.values(), strict=True):
            entry["prior"] = collections.Counter(prior[rows].tolist()).most_common(1)[0][0]
    return entries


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
