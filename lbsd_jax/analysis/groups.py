"""Scores by any column, the worst groups, and what the rule `extracted` changed."""

import collections
import itertools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from lbsd_jax import columns
from lbsd_jax.analysis import statistics
from lbsd_jax.analysis.diagnosis import beside_the_prior
from lbsd_jax.analysis.models import GRADES, Model
from lbsd_jax.columns import Columns
from lbsd_jax.scoring.outcomes import DEBIASED, WRITTEN, Share

MOST_GROUPS = 100  # Of one column.
_WORST, _EXAMPLES, _SHARED_EXAMPLES, _LARGE, _CHANGES = 3, 4, 3, 20, 8
_LONGEST = 80  # Characters of a reply that an example keeps: the last, which hold its answer.


class Group(NamedTuple):
    column: str
    value: str
    rows: np.ndarray


def groups_of(grouping: Columns) -> list[Group]:
    """Returns the largest groups of each column, largest first."""
    groups = []
    for column, cells in grouping.items():
        codes, values = columns.factorize(cells)
        for code in np.argsort(-np.bincount(codes), kind="stable")[:MOST_GROUPS]:
            groups.append(Group(column, values[code], np.flatnonzero(codes == code)))
    return groups


def _scores_by_group(model: Model, split: str, groups: Sequence[Group]) -> list[dict[str, Any]]:
    """Returns each group's score by each rule, with the bounds of the extracted one."""
    grades, questions = model.grades(split), model.first(split).questions
    rules = {rule: grade for rule, grade in GRADES.items() if grade in grades}
    right, sides = model.is_right(split), {}
    if "is_common" in questions:
        answered, is_common = model.answered(split), questions["is_common"]
        said, truths, prior = beside_the_prior(model, split)
        sides["common"], sides["rare"] = (
            (right, is_common & answered),
            (right, ~is_common & answered),
        )
        sides["wrongly_prior"] = (said == prior) & (said != truths), answered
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


def _examples(model: Model, split: str) -> Columns:
    """Returns what an example shows of each question, with the first seed's answer."""
    outcomes = model.first(split)
    questions, blank = outcomes.questions, np.full(len(outcomes.truths), "", object)
    shown = {key: questions.get(key, blank) for key in ("question_id", "image_id", "question")}
    said = outcomes.answers.get((WRITTEN, model.name), outcomes.answers[DEBIASED, model.name])
    return shown | {"answer": said, "truth": questions["answer"]}


def _shared_examples(models: Sequence[Model], split: str, groups: Sequence[Group]) -> list[list]:
    """Returns a few questions of each group with every model's answer, mistakes first."""
    shown = {model.label: _examples(model, split) for model in models}
    asked = shown[models[0].label]
    all_right = np.all([model.is_right(split)[0] for model in models], axis=0)
    by_group = []
    for group in groups:
        rows, examples = np.random.default_rng(0).permutation(group.rows), []
        for row in rows[np.argsort(all_right[rows], kind="stable")][:_SHARED_EXAMPLES]:
            example = {key: asked[key][row] for key in ("question_id", "question", "truth")}
            answers = {label: cells["answer"][row][-_LONGEST:] for label, cells in shown.items()}
            examples.append(example | {"answers": answers})
        by_group.append(examples)
    return by_group


def breakdown(models: Sequence[Model], split: str, groups: Sequence[Group]) -> dict[str, list]:
    """Returns, by column, each group's value, its size, every model's scores and examples."""
    if not groups:
        return {}
    by_model = {model.label: _scores_by_group(model, split, groups) for model in models}
    by_column, examples = collections.defaultdict(list), _shared_examples(models, split, groups)
    for place, (column, value, rows) in enumerate(groups):
        scores = {label: by_group[place] for label, by_group in by_model.items()}
        entry = {"value": value, "questions": len(rows), "scores": scores}
        if column == "question_type" and "is_common" in models[0].first(split).questions:
            prior = beside_the_prior(models[0], split)[2][rows]
            entry["prior"] = collections.Counter(prior.tolist()).most_common(1)[0][0]
        by_column[column].append(entry | {"examples": examples[place]})
    return dict(by_column)


def worst(
    model: Model, split: str, groups: Sequence[Group], has_photo: Callable[[str], bool] | None
) -> list[dict[str, Any]]:
    """Returns a model's lowest groups, each with some of its first seed's wrong answers."""
    scores, right = model.grades(split)["extracted"], model.is_right(split)[0]
    shown = _examples(model, split)
    least = min(_LARGE, len(right) // 10)
    groups = groups or [Group("questions", "all", np.arange(len(right)))]
    groups = [group for group in groups if len(group.rows) >= least and not right[group.rows].all()]
    lowest = []
    for column, value, rows in sorted(groups, key=lambda g: scores[:, g.rows].mean())[:_WORST]:
        wrong = np.random.default_rng(0).permutation(rows[~right[rows]])
        pictured = (row for row in wrong if has_photo and has_photo(str(shown["image_id"][row])))
        chosen = [*dict.fromkeys([*itertools.islice(pictured, _EXAMPLES), *wrong[:_EXAMPLES]])]
        examples = [{key: cells[row] for key, cells in shown.items()} for row in chosen[:_EXAMPLES]]
        about = {"column": column, "value": value, "questions": len(rows)}
        lowest.append(about | {"extracted": Share(scores[:, rows]).percent, "examples": examples})
    return lowest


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
