"""The measures that tell seeing from guessing, on all questions and on each group of them.

All are taken on the extracted answers. A failed call is neither a guess nor a mistake, so its
question is left out of both sides.
"""

import collections
from collections.abc import Callable, Collection, Iterator, Sequence
from typing import Any

import numpy as np

from lbsd_jax import columns
from lbsd_jax.analysis import statistics
from lbsd_jax.analysis.controls.priors import UNKNOWN_OPTIONS, YES_NO
from lbsd_jax.analysis.models import GRADES, Model, Pairs
from lbsd_jax.scoring.outcomes import BLANK, BOUND, CONTROL, LETTER, SHUFFLED, WRITTEN, Share

# A `Gain` if the measure's name has `over` in it, or else an `Interval`.
Diagnosis = dict[str, Any]
# Each measure's name, with its share, or with two shares whose difference it is.
_Measures = Iterator[tuple[str, Share] | tuple[str, Share, Share]]


def _against_controls(model: Model, split: str) -> _Measures:
    outcomes, answered = model.first(split), model.answered(split)
    score = Share(model.grades(split)["extracted"], answered)
    for mode, name in outcomes.grades:
        if mode in (CONTROL, BOUND):
            yield f"over_{name}", score, Share(outcomes.score((mode, name)), answered)
    yield "score", score


def beside_the_prior(model: Model, split: str) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Returns its answers by seed, the true ones and the prior's. An option goes by its letter."""
    outcomes = model.first(split)
    if (LETTER, model.name) not in outcomes.answers:
        return model.answers(split), outcomes.truths, outcomes.answers[CONTROL, "prior"]
    questions = outcomes.questions
    return model.answers(split, LETTER), questions["true_letter"], questions["prior_letter"]


def _lean(model: Model, split: str) -> _Measures:
    """Measures how much more often it wrongly gives the prior's answer than any one other.

        lean = P(answer = prior | prior != truth) - P(answer = a | a is neither truth nor prior)

    Mistakes that ignore the prior make that 0, however many they are. A model that gives the
    prior's answer unseen on a share of the questions has that share. The second term is taken
    within each set of questions that have the same possible answers a, and a set weighs the same
    in both terms.
    """
    answered, sets = model.answered(split), model.first(split).questions["answer_set"]
    codes = columns.factorize(np.vstack(beside_the_prior(model, split)))[0]
    answers, truths, prior = codes[:-2], codes[-2], codes[-1]
    other_rates = np.zeros(answers.shape)
    prior_weights, other_weights = np.zeros((2, len(sets)))
    for answer_set, rows in columns.rows_by_value(sets).items():
        possible, rows = np.unique(truths[rows]), rows[answered[rows]]
        answer, truth, usual = answers[:, rows], truths[rows], prior[rows]
        prior_is_wrong, prior_is_possible = usual != truth, np.isin(usual, possible)
        # A yes/no question has another wrong answer only if the prior is right.
        others = len(possible) - 1 - (prior_is_wrong & prior_is_possible)
        if answer_set == UNKNOWN_OPTIONS or not (prior_is_wrong.any() and others.any()):
            continue
        gives_other = np.isin(answer, possible) & (answer != truth) & (answer != usual)
        # No even mistake on a yes/no question would hit on a prior such as "outdoors".
        within_reach = prior_is_possible[prior_is_wrong].mean() if answer_set == YES_NO else 1
        other_rates[:, rows] = within_reach * gives_other / np.maximum(others, 1)
        prior_weights[rows] = prior_is_wrong
        other_weights[rows] = prior_is_wrong.sum() * others / others.sum()
    if prior_weights.any():
        wrongly_prior = Share(answers == prior, prior_weights)
        wrongly_other = Share(other_rates, other_weights)
        yield "wrongly_prior", wrongly_prior
        yield "wrongly_other", wrongly_other
        yield "prior_over_other", wrongly_prior, wrongly_other


def _habits(model: Model, split: str) -> _Measures:
    """Measures how many of its answers, and of its wrong ones, are the prior's."""
    answers, _, prior = beside_the_prior(model, split)
    yield "says_prior", Share(answers == prior, model.answered(split))
    wrong = model.answered(split) & ~model.is_right(split)
    if wrong.any(axis=1).all():
        yield "wrong_is_prior", Share(answers == prior, wrong)


def _common_and_rare(model: Model, split: str) -> _Measures:
    questions, answered = model.first(split).questions, model.answered(split)
    strata, is_common = questions["stratum"], questions["is_common"]
    common, rare = is_common & answered, ~is_common & answered
    commons, rares = np.bincount(strata, common)[strata], np.bincount(strata, rare)[strata]
    if np.count_nonzero(answered * commons * rares) <= answered.sum() / 2:
        return  # The figures would speak of a few questions, and be taken for those of all.
    # Each type weighs the same on both sides, or easy types would pass for common answers.
    right, total = model.is_right(split), np.maximum(commons + rares, 1)
    on_common, on_rare = Share(right, common * rares / total), Share(right, rare * commons / total)
    yield "common", on_common
    yield "rare", on_rare
    yield "common_over_rare", on_common, on_rare


def _without_the_image(model: Model, split: str) -> _Measures:
    for mode in (SHUFFLED, BLANK):
        if mode not in model.modes(split):
            continue
        answered = model.answered(split) & model.answered(split, mode)
        if answered.any():
            score = Share(model.grades(split, mode)["extracted"], answered)
            yield mode, score
            yield f"over_{mode}", Share(model.grades(split)["extracted"], answered), score


def _complementary(model: Model, split: str, pairs: Pairs) -> _Measures:
    """Measures pairs as Zhang, Hare and Prügel-Bennett (2018) do: both must score in full."""
    first, second = pairs[model.answered(split)[pairs].all(axis=1)].T
    if not len(first):
        return
    answers, in_full = model.answers(split), model.grades(split)["extracted"] > 0.999
    count = answers.shape[1]
    weights = np.bincount(first, minlength=count)
    for name, holds in (
        ("pairs_both_right", in_full[:, first] & in_full[:, second]),
        ("pairs_same_answer", answers[:, first] == answers[:, second]),
    ):
        sums = np.array([np.bincount(first, seed, count) for seed in holds])
        yield name, Share(sums / np.maximum(weights, 1), weights)


def diagnose(model: Model, split: str, pairs: Pairs) -> Diagnosis:
    if not model.answered(split).any():
        return {}
    measures = [*_against_controls(model, split)]
    if "is_common" in model.first(split).questions:
        measures += [*_lean(model, split), *_habits(model, split), *_common_and_rare(model, split)]
    measures += [*_without_the_image(model, split), *_complementary(model, split, pairs)]
    # One share gets an interval, and two their difference.
    tests: dict[int, Any] = {1: statistics.interval, 2: statistics.difference}
    return {name: tests[len(shares)](*shares, model.clusters(split)) for name, *shares in measures}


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
    replies = answers.get((WRITTEN, model.name), model.answers(split)[0])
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
    grades, answered = model.grades(split), model.answered(split)
    (written,), (short,) = model.answers(split, WRITTEN), model.answers(split)
    moved = answered & (np.abs(grades["extracted"] - grades["score"])[0] > 1e-6)
    changed = collections.Counter(zip(written[moved], short[moved], strict=True))
    unknown = collections.Counter(written[answered & (grades["read"][0] == 0)].tolist())
    return {
        "unanswered": int(np.sum(~answered)),
        "changed": changed.total(),
        "commonest": [[*texts, count] for texts, count in changed.most_common(_CHANGES)],
        "unknown": unknown.total(),
        "commonest_unknown": [[text, count] for text, count in unknown.most_common(3)],
    }
