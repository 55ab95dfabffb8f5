"""Whether a model has collapsed, so that its scores say nothing about its method.

Where priors change between training and test, a broken model can have the best test score: it only
needs to give the answer that test favours. A method that gives up holdout score for test score has
not collapsed, as long as the two together are beyond a blind guess.
"""

import collections
from typing import Any

import numpy as np

from lbsd_jax import columns
from lbsd_jax.scoring.outcomes import CONTROL, DEBIASED, Key, Outcomes, Splits

_NEARLY_ALL = 0.95
_FEWEST_QUESTIONS = 10
_FEWEST_EXCEPTIONS = 3  # Questions whose true answer is another than the repeated one.
_LIKE_TRAINING = ("holdout", "val")
_FAR = 10  # Points.
_SHORTCUTS = ((CONTROL, "prior"), (CONTROL, "bias_model"))


def _scores(outcomes: Outcomes, key: Key) -> np.ndarray:
    """Returns each question's score in percent, with an outside model's wording set aside."""
    grades = outcomes.grades[key]
    return 100 * grades.get("extracted", grades["score"]).astype(float)


def _readable(outcomes: Outcomes, model: Key) -> np.ndarray:
    """Marks the replies that hold an answer. A failed call or a vague sentence is no sign."""
    return outcomes.grades[model].get("readable", np.ones(len(outcomes.truths), bool))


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
    answers, readable = outcomes.answers[model], _readable(outcomes, model)
    subsets = {
        split: readable,
        f"{split}'s yes/no questions": readable & outcomes.of_answer_type("yes/no"),
        f'{split}\'s "other" questions': readable & outcomes.of_answer_type("other"),
    }
    # Such a split shares training's skew, so a sound model may miss its few exceptions.
    least_share = 0.25 if split in _LIKE_TRAINING else 0
    for name, rows in subsets.items():
        answer = _repeated_answer(answers[rows], outcomes.truths[rows], least_share)
        # HANS is built so that any model with the usual shortcut says "entailment" throughout.
        if answer is None or (answer == "entailment" and "heuristic" in outcomes.questions):
            continue
        return f'says "{answer}" to {np.mean(answers[rows] == answer):.0%} of {name}'
    return None


def _neither_yes_nor_no(split: str, outcomes: Outcomes, model: Key, least: float) -> str | None:
    """Says how many yes/no questions get an answer of another kind, if over the `least` share."""
    rows = outcomes.of_answer_type("yes/no") & _readable(outcomes, model)
    if rows.sum() < _FEWEST_QUESTIONS:
        return None
    fitting = {"yes", "no", *map(str.casefold, outcomes.truths[rows])}
    share = np.mean([answer.casefold() not in fitting for answer in outcomes.answers[model][rows]])
    if share <= least:
        return None
    return f"says neither yes nor no to {share:.0%} of {split}'s yes/no questions"


def _is_far_below(scores: np.ndarray, rival: np.ndarray | float) -> bool:
    """Tells whether the gap is both large, and too large for the luck of a few questions."""
    gaps = rival - scores
    return len(gaps) > 1 and gaps.mean() > max(_FAR, 2 * gaps.std(ddof=1) / np.sqrt(len(gaps)))


def _makes_up_for_it(holdout: Outcomes, test: Outcomes, model: Key) -> bool:
    """Tells whether the model's two scores together are beyond those of every blind control."""
    controls = [key for key in test.grades if key[0] == CONTROL and key in holdout.grades]

    def total(key: Key) -> float:
        return _scores(holdout, key).mean() + _scores(test, key).mean()

    lead = total(model) - max(map(total, controls))
    if lead > _FAR:
        return True
    # A narrow lead can come from flipping yes and no alone, which "other" questions would show.
    others = test.of_answer_type("other")
    if lead <= 0 or not others.any():
        return False
    blind = max(_scores(test, control)[others].mean() for control in controls)
    return _scores(test, model)[others].mean() > blind


def _far_below_the_shortcut(holdout: Outcomes, model: Key) -> str | None:
    """Says what the model scores on the holdout, if that is far below a blind guess."""
    rows = _readable(holdout, model)
    scores = _scores(holdout, model)[rows]
    for blind in (_scores(holdout, key)[rows] for key in _SHORTCUTS if key in holdout.grades):
        if _is_far_below(scores, blind):
            guess = f"a blind guess has {blind.mean():.1f}"
            return f"scores {scores.mean():.1f} on the holdout, where {guess}"
    return None


def signs_of_collapse(splits: Splits, model: Key) -> list[str]:
    """Returns a phrase for each sign that a model has collapsed."""
    signs = []
    for split, outcomes in splits.items():
        sign = _repetition(split, outcomes, model)
        if sign is None and split not in _LIKE_TRAINING:
            sign = _neither_yes_nor_no(split, outcomes, model, least=0.5)
        signs.append(sign)
    if "holdout" in splits and (sign := _far_below_the_shortcut(splits["holdout"], model)):
        tests = (outcomes for split, outcomes in splits.items() if split != "holdout")
        if not any(_makes_up_for_it(splits["holdout"], test, model) for test in tests):
            signs.append(sign)
    return [sign for sign in signs if sign]


def trade_off(splits: Splits, model: Key) -> str | None:
    """Says why a sound model does badly on the holdout, if it does."""
    if "holdout" not in splits:
        return None
    holdout = splits["holdout"]
    if cause := _neither_yes_nor_no("holdout", holdout, model, least=0.25):
        return cause
    yes_no = _scores(holdout, model)[holdout.of_answer_type("yes/no") & _readable(holdout, model)]
    if _is_far_below(yes_no, 50):
        score = f"scores {yes_no.mean():.1f} on the holdout's yes/no questions"
        return f"answers against training's prior, and so {score}"
    if fact := _far_below_the_shortcut(holdout, model):
        return f"trades holdout for test: it {fact}"
    return None


def diagnose(splits: Splits) -> dict[str, dict[str, Any]]:
    """Returns the sections `collapse` and `trade_off` of results.json, if they name a model."""
    graded = {split: outcomes for split, outcomes in splits.items() if outcomes.grades}
    keys = dict.fromkeys(key for outcomes in graded.values() for key in outcomes.grades)
    sections: dict[str, dict[str, Any]] = {}
    for model in (name for mode, name in keys if mode == DEBIASED):
        if signs := signs_of_collapse(graded, (DEBIASED, model)):
            sections.setdefault("collapse", {})[model] = signs
        elif trade := trade_off(graded, (DEBIASED, model)):
            sections.setdefault("trade_off", {})[model] = trade
    return sections
