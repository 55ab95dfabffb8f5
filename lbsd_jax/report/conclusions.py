"""What a page opens with: which model is best, which leans, and which sees."""

import collections
import itertools
from collections.abc import Iterator, Mapping

from lbsd_jax.analysis.analysis import Analysis
from lbsd_jax.analysis.comparisons import Comparison
from lbsd_jax.analysis.statistics import Gain
from lbsd_jax.analysis.yes_no import YesNoGain
from lbsd_jax.report.formats import control_title, points, shown
from lbsd_jax.scoring.outcomes import CONTROL

_BEATS = {1: "beats", 0: "does not clearly beat", -1: "loses to"}  # By a gain's sign.
_LEADS = {
    "ceiling": (
        {1: "is above", 0: "is not clearly above", -1: "is below"},
        "the best fixed answers",
    ),
    "adjusted": (_BEATS, "the plain model under logit adjustment"),
    "adjusted_other": (_BEATS, 'it on "other"'),
    "shuffling": (
        {1: "loses more", 0: "does not clearly lose more", -1: "loses less"},
        "than plain to shuffled images",
    ),
}
_TYPES_NAMED = 3


def _collapses(analysis: Analysis) -> Iterator[str]:
    """Names each model that has collapsed, has given up much of the holdout, or is a variant."""
    for model in analysis.judged:
        facts = [(seed, ", and ".join(signs)) for seed, signs in model.collapse.items()]
        if model.label in analysis.gave_up:
            facts.append(analysis.gave_up[model.label])
        for seed, fact in facts[:1]:
            subject = f"seed {seed}" if analysis.design.over_seeds else "it"
            yield f"{model.marked}: {subject} {fact}."
        if model.remark:
            yield f"{model.marked} is a variant. `lbsd evaluate` brings back the run's own answers."


def _ranked(analysis: Analysis, split: str) -> list[str]:
    """Returns the judged models' labels, the best first."""
    labels = [model.label for model in analysis.judged if not model.is_unscored(split)]
    return sorted(labels, key=lambda label: -analysis.final_score(split, label).value)


def _best(analysis: Analysis, split: str) -> Iterator[str]:
    sound = [label for label in _ranked(analysis, split) if not analysis.models[label].collapse]
    if len(sound) > 1:
        first, second = (shown(analysis.final_score(split, m).value, 1) for m in sound[:2])
        is_official = first == shown(analysis.score(split, sound[0]).value, 1)
        opening = "The best is" if is_official else "With wording set aside, the best is"
        yield f"{opening} {sound[0]}, at {first}. Next is {sound[1]}, at {second}."


def _by_answer(analysis: Analysis, split: str, question: str) -> dict[str, str]:
    """Lists the models under their verdict: `yes`, `no`, `unknown` or `untested`."""
    labels = collections.defaultdict(list)
    for label, verdicts in analysis.splits[split].verdicts.items():
        verdict = getattr(verdicts, question)
        labels[verdict.answer if verdict.effect else "untested"].append(label)
    return {answer: ", ".join(listed) for answer, listed in labels.items()}


def _in_words(listed: Mapping[str, str], openings: Mapping[str, str]) -> str:
    openings = {**openings, "unknown": "Too close to tell", "untested": "Not tested"}
    return " ".join(f"{openings[key]}: {listed[key]}." for key in openings if key in listed)


def _against_blind(analysis: Analysis, split: str) -> Iterator[str]:
    result = analysis.splits[split]
    if rivals := [v.beats_blind.against for v in result.verdicts.values() if v.beats_blind.effect]:
        best = max(rivals, key=lambda name: analysis.score(split, name, CONTROL).value)
        score = shown(analysis.score(split, best, CONTROL).value, 1)
        openings = {"yes": "Clearly above it", "no": "Not 5 points above it"}
        listed = _by_answer(analysis, split, "beats_blind")
        if "blind_model" not in result.controls and "unknown" in listed:
            listed["unknown"] += " (no blind model was tried)"
        yield (
            f"Without an image, {control_title(best, in_sentence=True)} scores {score}. "
            + _in_words(listed, openings)
        )


def _worst_types(analysis: Analysis, split: str, label: str) -> str:
    """Names the question types in which it most often gives the prior's answer wrongly."""
    groups = analysis.splits[split].groups.get("question_type", [])

    def mistakes(group: dict) -> float:
        return group["questions"] * group["scores"][label].get("wrongly_prior", 0)

    worst = sorted(filter(mistakes, groups), key=mistakes, reverse=True)[:_TYPES_NAMED]
    return ", ".join(f"“{group['value']}” (“{group['prior']}”)" for group in worst)


def _leaning(analysis: Analysis, split: str) -> Iterator[str]:
    verdicts = analysis.splits[split].verdicts
    leans = {label: verdicts[label].leans_on_prior for label in verdicts}
    sizes = {
        m: lean.effect.value for m, lean in leans.items() if lean.answer == "yes" and lean.effect
    }
    openings = {"yes": "Leaning on the prior", "no": "Shown not to lean on the prior"}
    sentence = _in_words(_by_answer(analysis, split, "leans_on_prior"), openings)
    if not sentence.startswith(tuple(openings.values())):
        sentence = f"No lean on the prior is shown or ruled out. {sentence}"
    if sizes:
        most = max(sizes, key=sizes.__getitem__)
        types = _worst_types(analysis, split, most)
        sentence += f" {most} leans {'most, ' if len(sizes) > 1 else ''}by {sizes[most]:.0f} points"
        sentence += f", above all in {types}." if types else "."
    yield sentence


def _seeing(analysis: Analysis, split: str) -> Iterator[str]:
    openings = {"yes": "Shown to use the image", "no": "Shown to need no image"}
    sentence = _in_words(_by_answer(analysis, split, "uses_image"), openings)
    if not sentence.startswith(tuple(openings.values())):
        sentence = f"Whether the image is used stays open. {sentence}"
    yield sentence


def _against_plain(analysis: Analysis, label: str) -> str:
    """Says whether a method sees more than the plain model, or only shifts the prior."""
    leads, parts = analysis.leads[label], []
    for name, gain in leads.items():
        verbs, rival = _LEADS[name]
        parts.append(f"{verbs[gain.sign]} {rival}, at {shown(gain, 1)}")
    if "shuffling" not in leads:
        conclusion = ""
    elif len(analysis.models[label].seeds) < 2:
        conclusion = " That holds for this one model: one seed gives no verdict on its method."
    elif all(gain.sign > 0 for gain in leads.values()):
        conclusion = " It sees more than the plain model."
    elif leads["shuffling"].sign > 0:
        conclusion = " It uses the image more, but does not pass every test."
    else:
        conclusion = " Nothing shows that it sees more than the plain model."
    return f"{label} {'; '.join(parts)}.{conclusion}"


def conclusions(analysis: Analysis) -> Iterator[str]:
    """Yields what a reader must know before any table."""
    yield from _collapses(analysis)
    tests = analysis.design.tests
    for split in tests:
        sentences = [*_best(analysis, split), *_against_blind(analysis, split)]
        if "types_are_coarse" in analysis.splits[split].about:  # The task has images.
            sentences += [*_leaning(analysis, split), *_seeing(analysis, split)]
        yield from (f"On {split}: {text}" if len(tests) > 1 else text for text in sentences)
    for label, leads in analysis.leads.items():
        if leads and not analysis.models[label].collapse:
            yield _against_plain(analysis, label)


def yes_no_sentence(gain: YesNoGain, behind: str) -> str:
    """Says whether a lead on the yes/no questions is real, or a shift."""
    opening = f"On yes/no questions, {gain.ahead}'s lead over {behind} ({points(gain.accuracy)})"
    if gain.kind == "none":
        return f"On yes/no questions, {gain.ahead} and {behind} do not differ by 5 points."
    if not (gain.d_prime and gain.toward_yes and gain.toward_commoner):
        return f"{opening} rests on too few questions to be called real or a shift."
    evidence = f"d′ differs by {shown(gain.d_prime)}"  # noqa: RUF001
    if gain.auc:
        evidence = f"the area under the ROC curve differs by {shown(gain.auc, 1)} points"
    direction = "yes" if gain.toward_yes.value > 0 else "no"
    if abs(gain.toward_commoner.value) > abs(gain.toward_yes.value) + 1e-9:
        side = "commoner" if gain.toward_commoner.value > 0 else "rarer"
        direction = f"each question type's {side} answer here"
    if gain.kind == "shift":
        return f"{opening} is a shift toward {direction}, with no real gain to be seen: {evidence}."
    moved = f" Its threshold has also moved toward {direction}." if gain.has_moved else ""
    if gain.kind == "real":
        return f"{opening} holds a real gain: {evidence}.{moved}"
    advice = "" if gain.auc else " Give both models' probabilities, as a column p_yes."
    return f"{opening} could be a real gain or a shift: {evidence}.{moved}{advice}"


def _lead(analysis: Analysis, split: str, pair: Comparison) -> str:
    """Sets two outside models against each other, the better one first."""
    ahead, behind, gain, where = pair.model, pair.against, pair.gain, ""
    if gain.value < 0:
        ahead, behind, gain = behind, ahead, Gain(-gain.value, gain.margin, gain.p)
    if not pair.questions:
        return f"{ahead} and {behind} have answered no question in common."
    if analysis.models[ahead].collapse:
        return f"{ahead} has collapsed, and is not ranked against {behind} ({points(gain)})."
    if pair.questions < analysis.splits[split].about["questions"]:
        where = f" on the {pair.questions:,} questions that both answered"
    verb = _BEATS[gain.sign]
    yes_no = pair.yes_no
    if (
        gain.sign
        and yes_no
        and yes_no.ahead == ahead
        and yes_no.has_moved
        and yes_no.kind != "real"
    ):
        verb = "scores higher than"  # A threshold may be all that differs.
    return f"{ahead} {verb} {behind}{where} ({points(gain)})."


def compared(analysis: Analysis, split: str) -> Iterator[str]:
    """Sets each outside model against the next best, and each run against its baseline."""
    whole = [pair for pair in analysis.splits[split].comparisons if not pair.subset]
    by_models = {frozenset((pair.model, pair.against)): pair for pair in whole}  # The last rule's.
    pairs = [pair for pair in by_models.values() if not analysis.models[pair.model].scores_only]
    if not analysis.design.over_seeds:
        pairs = [by_models[frozenset(two)] for two in itertools.pairwise(_ranked(analysis, split))]
    for pair in pairs:
        if not analysis.design.over_seeds:
            yield _lead(analysis, split, pair)
        if pair.yes_no:
            (behind,) = {pair.model, pair.against} - {pair.yes_no.ahead}
            yield yes_no_sentence(pair.yes_no, behind)
