"""An audit's figures in plain sentences: what was found, and what could not be judged."""

import itertools
from collections.abc import Iterator, Mapping
from typing import Any

from lbsd_jax.auditing.evidence import BLIND, SEEN, SHUFFLED
from lbsd_jax.auditing.marking import BOUND, HELD_OUT
from lbsd_jax.auditing.results import Results
from lbsd_jax.evaluation import statistics
from lbsd_jax.evaluation.statistics import Gain, Interval

Measured = Mapping[str, Any]  # A value, its bounds, its margin and its p.
UNJUDGED = "What could not be judged"
_NEARLY_ALL = 90  # Percent.
_MATTERS = 5  # Points. With 100,000 questions, far less is significant.
_VAGUE = 25  # Points. An interval this wide would hide even a strong lean.
_LEANS = ("No lean on the prior shows", "It leans on the prior", "It leans against the prior")
_HARDER = "It finds rare answers harder"
_WITHOUT = {SHUFFLED: "With the images shuffled", BLIND: "With a blank image"}


def judged_splits(results: Results) -> list[str]:
    """A benchmark's parts are judged together."""
    return ["all"] if results["pooled"] else list(results["splits"])


def sign(measured: Measured) -> int:
    return statistics.sign(Gain(measured["value"], measured["margin"], measured["p"]))


def with_bounds(measured: Measured, form: str = ".1f") -> str:
    return statistics.shown(Interval(measured["value"], measured["low"], measured["high"]), form)


def lead(measured: Measured) -> str:
    """Returns a difference as it stands between a sentence's brackets."""
    text = f"{measured['value']:+.1f} points"
    if measured["low"] is None:
        return text
    return f"{text}, from {measured['low']:+.1f} to {measured['high']:+.1f}"


def score_of(
    results: Results, section: str, split: str, model: str, name: str = "overall"
) -> Interval:
    bounds = results["intervals"][section][split][model][name]
    return Interval(results[section][split][model][name], *bounds)


def _score(results: Results, split: str, model: str) -> Iterator[str]:
    official, loose = (results[section][split][model] for section in (SEEN, "extracted"))
    sentence = f"It scores {statistics.shown(score_of(results, SEEN, split, model))}"
    if abs(loose["overall"] - official["overall"]) >= 0.5:
        sentence += f", and {loose['overall']:.1f} once its wording is set aside"
    yield f"{sentence}."
    if "yes_share" in official:
        yield f"It says yes to {official['yes_share']:.0f}% of the questions."
    changes, count = results["changes"][split][model], results["splits"][split]["questions"]
    if changes["unanswered"]:
        yield (
            f"It leaves {changes['unanswered']:,} of {count:,} questions unanswered. They score "
            "nothing, and are left out of every comparison."
        )
    if changes["unknown"] > 0.2 * count:
        example = changes["commonest_unknown"][0][0]
        yield (
            f"{changes['unknown'] / count:.0%} of its replies hold no answer that the annotations "
            f"know, such as {example[:60]!r}."
            + " The scores may be too low: ask for a single word or phrase."
            * (" " in example.strip())
        )


def _guessing(own: Mapping[str, Measured], coarse: bool) -> str | None:
    """Names a model that gives one answer for each question type, where the truth does not."""
    fixed, prior = own["fixed"]["value"], own["says_prior"]["value"]
    if sign(own["over_prior"]) < 1 and prior >= _NEARLY_ALL:
        return f"It guesses: {prior:.0f}% of its answers are the prior's."
    if not coarse or fixed < max(_NEARLY_ALL, own["truth_fixed"]["value"] + _MATTERS):
        return None
    against = " against the prior" * (prior <= 100 - _NEARLY_ALL)
    return (
        f"It guesses{against}: {fixed:.0f}% of its answers are one fixed answer for each question "
        f"type, and {prior:.0f}% are the prior's."
    )


def _against_guesses(own: Mapping[str, Measured]) -> str:
    """Only the bound shows that no fixed guess does as well, and only a guess that one does."""
    over_bound, over_guess = own[f"over_{BOUND}"], own[f"over_{HELD_OUT}"]
    best, guess = (own["score"]["value"] - gain["value"] for gain in (over_bound, over_guess))
    bound = f"one fixed answer for each question type can score at most {abs(best):.1f}"
    if sign(over_bound) > 0:
        return f"It beats the blind guesses ({lead(over_bound)}): {bound}."
    if over_bound["p"] is None:
        return f"On one image there is no test, but {bound}."
    if over_guess["value"] >= 0.5 or sign(over_guess) > 0:
        return f"It is not clearly above the blind guesses ({lead(over_bound)}): {bound}."
    return (
        f"A blind guess does {'better' if sign(over_guess) else 'as well'}: each question type's "
        f"commonest answer on other images scores {abs(guess):.1f}."
    )


def _leaning(own: Mapping[str, Measured]) -> Iterator[str]:
    """Rare answers are also harder, so a gap shows a lean only if the mistakes point to it too."""
    wrong, chance = own.get("wrong_is_prior"), own.get("wrong_is_prior_by_chance")
    drawn = False
    if wrong and chance and wrong["low"] is not None:
        drawn = wrong["low"] > chance["value"] + _MATTERS
    gap = own.get("common_over_rare")
    if gap and not sign(gap) and (gap["margin"] is None or gap["margin"] > _VAGUE):
        yield "Too few questions have common answers, or rare ones, to show a lean on the prior."
    elif gap:
        side = sign(gap) * (abs(gap["value"]) >= _MATTERS)
        yield (
            f"{_LEANS[side] if drawn or side < 1 else _HARDER}: it is right on "
            f"{own['common']['value']:.0f}% of common answers and {own['rare']['value']:.0f}% of "
            f"rare ones ({lead(gap)})."
        )
    if wrong and chance:
        falls_back = drawn and wrong["value"] >= _NEARLY_ALL
        yield (
            "When it is wrong, it falls back on the prior: "
            * falls_back
            + f"{wrong['value']:.0f}% of its wrong answers are the prior's, where chance would "
            f"give {chance['value']:.0f}%."
        )


def _sight(own: Mapping[str, Measured]) -> Iterator[str]:
    for view in filter(own.get, _WITHOUT):
        lost, kept = own[f"over_{view}"], own[view]["value"]
        opening = f"{_WITHOUT[view]} it scores {kept:.1f}"
        if sign(lost) > 0:
            share = lost["value"] / max(lost["value"] + kept, 0.01)
            yield f"{opening}, so {share:.0%} of its score needs the image ({lead(lost)})."
        else:
            yield f"{opening}: nothing shows that it uses the image ({lead(lost)})."
    if both := own.get("pairs_both_right"):
        yield (
            f"It gets both halves of {both['value']:.0f}% of the complementary pairs, and gives "
            f"one answer to both in {own['pairs_same_answer']['value']:.0f}%."
        )


def _failed_probes(results: Results, split: str, model: str) -> Iterator[str]:
    count = results["splits"][split]["questions"]
    for view, opening in _WITHOUT.items():
        if failed := results["failed"][split][model].get(view):
            yield (
                f"{opening}, {failed:,} of {count:,} calls failed. "
                "Their questions are left out of both sides of that comparison."
            )


def _about_model(results: Results, split: str, model: str) -> Iterator[str]:
    own, coarse = results["diagnosis"][split][model], results["splits"][split]["types_are_coarse"]
    has_prior = coarse or results["priors_from"] == "train"
    yield from _score(results, split, model)
    if not own:
        return
    if guessing := has_prior and _guessing(own, coarse):
        yield guessing
    if coarse:
        yield _against_guesses(own)
    if has_prior and not guessing:
        yield from _leaning(own)
    yield from _sight(own)
    yield from _failed_probes(results, split, model)


def _reversed(gain: Measured) -> Measured:
    if gain["low"] is None:
        return {**gain, "value": abs(gain["value"])}
    return {**gain, "value": abs(gain["value"]), "low": -gain["high"], "high": -gain["low"]}


def _comparisons(results: Results, split: str) -> Iterator[str]:
    """Ranks the models, and sets each against the next."""
    ranked = sorted(results["models"], key=lambda m: -results["extracted"][split][m]["overall"])
    for pair in itertools.pairwise(ranked):
        entry = next(
            e for e in results["comparisons"][split] if {e["model"], e["against"]} == {*pair}
        )
        ahead, behind, gain = entry["model"], entry["against"], entry["extracted"]
        if gain["value"] < 0 or (gain["value"] == 0 and ahead != pair[0]):
            ahead, behind, gain = behind, ahead, _reversed(gain)
        if not entry["questions"]:
            yield f"{ahead} and {behind} have answered no question in common."
            continue
        verb = "beats" if sign(gain) else "does not clearly beat"
        where = ""
        if entry["questions"] < results["splits"][split]["questions"]:
            where = f" on the {entry['questions']:,} questions that both answered"
        yield f"{ahead} {verb} {behind}{where} ({lead(gain)})."


def _unjudged(results: Results) -> Iterator[str]:
    splits = judged_splits(results)
    measures, about = results["diagnosis"][splits[0]], [results["splits"][s] for s in splits]
    unseen = [model for model, own in measures.items() if own.keys().isdisjoint(_WITHOUT)]
    if failed := [model for model in unseen if len(results["failed"][splits[0]][model]) > 1]:
        yield f"Whether {', '.join(failed)} uses the image: the calls that would show it failed."
    if unseen := [model for model in unseen if model not in failed]:
        yield (
            f"How much of the score of {', '.join(unseen)} needs the image: a question's words "
            "tell more than its type does. Answer the files of `lbsd probes`, and add --shuffled "
            "or --blind."
        )
    if results["priors_from"] != "train":
        yield (
            "What training taught: the priors are taken from these annotations. For those that a "
            "model could have learned, add --train."
        )
    if not all(own["types_are_coarse"] for own in about):
        yield (
            "Whether a fixed guess does as well: there are under five questions to a question "
            "type. Give more questions, or a coarser column question_type."
        )
    elif any(
        own and "common" not in own for s in splits for own in results["diagnosis"][s].values()
    ):
        yield "A lean on the prior: no question type has both common and rare answers."
    if any(own["question_types"] == 1 for own in about):
        yield "Priors by question type: all questions are of one type."
    if any(own["images"] is None for own in about):
        yield "Which questions share an image, so the intervals may be too narrow. Add --questions."


def findings(results: Results) -> dict[str, list[str]]:
    """Returns sentences under their headings."""
    found, splits = {}, judged_splits(results)
    for split in splits:
        where = f" on {split}" * (len(splits) > 1)
        for model in results["models"]:
            heading = model + where
            heading += " (model)" * (heading in (UNJUDGED, f"Compared{where}"))
            found[heading] = [*_about_model(results, split, model)]
        found[f"Compared{where}"] = [*_comparisons(results, split)]
    found[UNJUDGED] = [*_unjudged(results)]
    return {heading: sentences for heading, sentences in found.items() if sentences}
