"""Whether a model has collapsed, so that its scores say nothing about its method.

Where priors change between training and test, a broken model can have the best test score: it only
needs to give the answer that test favours. A method that gives up holdout score for test score has
not collapsed, as long as the two together are beyond a blind guess.
"""

import collections
from collections.abc import Mapping
from typing import Any

import numpy as np

from lbsd_jax import columns
from lbsd_jax.evaluation.outcomes import Key, Outcomes

Splits = Mapping[str, Outcomes]

_NEARLY_ALL = 0.95
_FEWEST_QUESTIONS = 10
_FEWEST_EXCEPTIONS = 3  # Questions whose true answer is another than the repeated one.
_LIKE_TRAINING = ("holdout", "val")
_FAR = 10  # Points.
_SHORTCUTS = (("control", "prior"), ("control", "bias_model"))


def _mean(scores: np.ndarray) -> float:
    return 100 * float(np.mean(scores, dtype=np.float64))


def _of_type(outcomes: Outcomes, answer_type: str) -> np.ndarray:
    """Returns the rows of the questions with this type of answer."""
    return np.flatnonzero(outcomes.questions.get("answer_type", np.array([])) == answer_type)


def _repeated_answer(answers: np.ndarray, truths: np.ndarray, least_share: float) -> str | None:
    """Returns the answer that nearly all questions get, even those that have another true one.

    Those must be at least `least_share` of the questions.
    """
    if len(answers) < _FEWEST_QUESTIONS:
        return None
    ((answer, count),) = collections.Counter(answers.tolist()).most_common(1)
    if count < _NEARLY_ALL * len(answers):
        return None
    exceptions = columns.mapped(str.casefold, truths) != answer.casefold()
    if exceptions.sum() < max(_FEWEST_EXCEPTIONS, least_share * len(answers)):
        return None
    return answer if np.mean(answers[exceptions] == answer) >= 0.8 else None


def _repetition(split: str, outcomes: Outcomes, model: Key) -> str | None:
    """Names the widest set of a split's questions that gets one answer, if there is one."""
    answers, truths = outcomes.answers[model], outcomes.questions["answer"]
    subsets = {
        split: np.arange(len(answers)),
        f"{split}'s yes/no questions": _of_type(outcomes, "yes/no"),
        f'{split}\'s "other" questions': _of_type(outcomes, "other"),
    }
    # Such a split shares training's skew, so a sound model may miss its few exceptions.
    least_share = 0.25 if split in _LIKE_TRAINING else 0
    for name, rows in subsets.items():
        answer = _repeated_answer(answers[rows], truths[rows], least_share)
        # HANS is built so that any model with the usual shortcut says "entailment" throughout.
        if answer is None or (answer == "entailment" and "heuristic" in outcomes.questions):
            continue
        return f'says "{answer}" to {np.mean(answers[rows] == answer):.0%} of {name}'
    return None


def _neither_yes_nor_no(split: str, outcomes: Outcomes, model: Key, least: float) -> str | None:
    """Says how many yes/no questions get an answer of another kind, if over the `least` share."""
    rows = _of_type(outcomes, "yes/no")
    if len(rows) < _FEWEST_QUESTIONS:
        return None
    fitting = {"yes", "no", *map(str.casefold, outcomes.questions["answer"][rows])}
    share = np.mean([answer.casefold() not in fitting for answer in outcomes.answers[model][rows]])
    if share <= least:
        return None
    return f"says neither yes nor no to {share:.0%} of {split}'s yes/no questions"


def _is_far_below(scores: np.ndarray, rival: np.ndarray | float) -> bool:
    """Tells whether the gap is both large, and too large for the luck of a few questions."""
    if len(scores) < 2:
        return False
    gaps = 100 * (rival - scores.astype(float))
    return gaps.mean() > max(_FAR, 2 * gaps.std(ddof=1) / np.sqrt(len(gaps)))


def _makes_up_for_it(holdout: Outcomes, test: Outcomes, model: Key) -> bool:
    """Tells whether the model's two scores together are beyond those of every blind control."""
    controls = [key for key in test.grades if key[0] == "control"]

    def both(key: Key) -> float:
        return _mean(holdout.score(key)) + _mean(test.score(key))

    lead = both(model) - max(map(both, controls))
    if lead > _FAR:
        return True
    # A narrow lead can come from flipping yes and no alone, which "other" questions would show.
    others = _of_type(test, "other")
    if lead <= 0 or not len(others):
        return False
    blind = max(_mean(test.score(control)[others]) for control in controls)
    return _mean(test.score(model)[others]) > blind


def _far_below_the_shortcut(splits: Splits, model: Key) -> str | None:
    """Says what the model scores on the holdout, if that is far below a blind guess."""
    if (holdout := splits.get("holdout")) is None:
        return None
    scores = holdout.score(model)
    for blind in (holdout.score(key) for key in _SHORTCUTS if key in holdout.grades):
        if _is_far_below(scores, blind):
            guess = f"a blind guess has {_mean(blind):.1f}"
            return f"scores {_mean(scores):.1f} on the holdout, where {guess}"
    return None


def _signs_of_collapse(splits: Splits, model: Key) -> list[str]:
    signs = []
    for split, outcomes in splits.items():
        sign = _repetition(split, outcomes, model)
        if sign is None and split not in _LIKE_TRAINING:
            sign = _neither_yes_nor_no(split, outcomes, model, least=0.5)
        if sign:
            signs.append(sign)
    if sign := _far_below_the_shortcut(splits, model):
        tests = (outcomes for split, outcomes in splits.items() if split != "holdout")
        if not any(_makes_up_for_it(splits["holdout"], test, model) for test in tests):
            signs.append(sign)
    return signs


def _trade_off(splits: Splits, model: Key) -> str | None:
    """Says why a sound model does badly on the holdout, if it does."""
    if (holdout := splits.get("holdout")) is None:
        return None
    if cause := _neither_yes_nor_no("holdout", holdout, model, least=0.25):
        return cause
    yes_no = holdout.score(model)[_of_type(holdout, "yes/no")]
    if _is_far_below(yes_no, 0.5):
        score = f"scores {_mean(yes_no):.1f} on the holdout's yes/no questions"
        return f"answers against training's prior, and so {score}"
    if fact := _far_below_the_shortcut(splits, model):
        return f"trades holdout for test: it {fact}"
    return None


def diagnose(splits: Splits) -> dict[str, dict[str, Any]]:
    """Returns the sections of results.json that name models, leaving out any that names none.

    `collapse` lists each collapsed model's signs. `trade_off` says what a sound one gave up.
    """
    graded = {split: outcomes for split, outcomes in splits.items() if outcomes.grades}
    models = {key: None for own in graded.values() for key in own.grades if key[0] == "debiased"}
    sections: dict[str, dict[str, Any]] = {}
    for model in models:
        if signs := _signs_of_collapse(graded, model):
            sections.setdefault("collapse", {})[model[1]] = signs
        elif trade := _trade_off(graded, model):
            sections.setdefault("trade_off", {})[model[1]] = trade
    return sections
