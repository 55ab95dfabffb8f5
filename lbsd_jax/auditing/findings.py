"""An audit's verdicts and findings, as sentences.

The verdicts are decided in `analysis/verdicts.py`, and worded in `report/verdicts.py`. This adds
what only outside models have: replies that failed or cannot be read, corrections, and a ranking.
"""

import itertools
from collections.abc import Iterator

from lbsd_jax.analysis.analysis import Analysis, SplitAnalysis
from lbsd_jax.analysis.comparisons import Comparison
from lbsd_jax.analysis.statistics import Gain
from lbsd_jax.report import findings as shared
from lbsd_jax.report.formats import points, shown
from lbsd_jax.report.verdicts import PROBES
from lbsd_jax.scoring.outcomes import DEBIASED

_CORRECTED = {
    "real": "helps, by a real gain",
    "shift": "helps, but only as a shift of its answers",
    "unknown": "helps, by what could be a real gain or a shift",
    "none": "does not clearly help",
    "worse": "does harm",
}


def _corrections(result: SplitAnalysis, label: str) -> Iterator[str]:
    if calibrated := result.calibration.get(label):
        yield (
            f"On the {calibrated.questions:,} questions with probabilities, it is "
            f"{calibrated.confidence:.0f}% sure on average, and {calibrated.accuracy:.0f}% right. "
            f"Its calibration error is {calibrated.error:.1f} points."
        )
    for name, correction in result.corrections.get(label, {}).items():
        sentence = f"The {name} {_CORRECTED[correction.kind]} ({points(correction.gain)})."
        if (lead := correction.over_prior_shift) and correction.gain.sign > 0:
            sentence += f" Its lead over the prior shift is {shown(lead, 1)}."
        yield sentence


def _replies(analysis: Analysis, split: str, label: str) -> Iterator[str]:
    """Counts the replies that are missing or cannot be read."""
    result, model = analysis.splits[split], analysis.models[label]
    changes, count = result.changes[label], result.about["questions"]
    if changes["unanswered"]:
        yield (
            f"It leaves {changes['unanswered']:,} of {count:,} questions unanswered. They score "
            "nothing, and are left out of every comparison."
        )
    if changes["unknown"] > 0.2 * count or model.is_unread(split):
        examples = " or ".join(repr(text[:60]) for text, _ in changes["commonest_unknown"])
        effect = "The scores may be too low"
        if model.is_unscored(split):
            effect = "So its score says little, and it gets no verdict"
        elif model.first(split).grades[DEBIASED, model.name]["marked"].any():
            effect = "Its file's marks stand, but what it leans on may be hidden"
        yield (
            f"{changes['unknown'] / count:.0%} of its replies could not be read as an answer, such "
            f'as {examples}. {effect}: ask for a short answer, or for one after "Answer:".'
        )
    for probe in filter(result.failed[label].get, PROBES):
        yield (
            f"{PROBES[probe]}, {result.failed[label][probe]:,} of {count:,} calls failed. "
            "Their questions are left out of both sides of that comparison."
        )


def _lead(analysis: Analysis, split: str, ahead: str, behind: str, pair: Comparison) -> str:
    gain, yes_no, where = pair.gain, pair.yes_no, ""
    if pair.model == behind:
        gain = Gain(-gain.value, gain.margin, gain.p)
    if not pair.questions:
        return f"{ahead} and {behind} have answered no question in common."
    if analysis.models[ahead].collapse:
        return f"{ahead} has collapsed, and is not ranked against {behind} ({points(gain)})."
    if pair.questions < analysis.splits[split].about["questions"]:
        where = f" on the {pair.questions:,} questions that both answered"
    verb = {1: "beats", 0: "does not clearly beat", -1: "loses to"}[gain.sign]
    may_be_a_shift = yes_no and yes_no.ahead == ahead and yes_no.has_moved and yes_no.kind != "real"
    if gain.sign > 0 and may_be_a_shift:
        verb = "scores higher than"
    return f"{ahead} {verb} {behind}{where} ({points(gain)})."


def _ranking(analysis: Analysis, split: str) -> Iterator[str]:
    """Sets each model against the next best."""
    for ahead, behind in itertools.pairwise(model.label for model in analysis.ranked(split)):
        if pair := analysis.splits[split].comparison(ahead, behind):
            yield _lead(analysis, split, ahead, behind, pair)
            if pair.yes_no:
                yield shared.yes_no_sentence(pair.yes_no, pair)


def _unjudged(analysis: Analysis) -> Iterator[str]:
    """Says what else the audit would need."""
    split = analysis.design.tests[0]
    result, scored = analysis.splits[split], {model.label for model in analysis.ranked(split)}
    if unscored := [label for label in result.verdicts if label not in scored]:
        yield f"Anything about {', '.join(unscored)}: most of the replies could not be read."
    untested = [m for m, v in result.verdicts.items() if m in scored and not v.uses_image.effect]
    if failed := [label for label in untested if len(result.failed[label]) > 1]:
        yield f"Whether {', '.join(failed)} uses the image: the calls that would show it failed."
    if unasked := [label for label in untested if label not in failed]:
        yield (
            f"How much of the score of {', '.join(unasked)} needs the image: only a probe shows "
            "that. Answer the files of “lbsd probes”, and add --shuffled or --blind."
        )
    if unweighed := [model.label for model in analysis.judged if model.corrections == {}]:
        yield (
            f"Whether a correction helps {', '.join(unweighed)}: that needs the probabilities of "
            "yes and no, or of the options, and it gave none."
        )
    if "blind_model" not in result.controls:
        yield "Whether a blind model does as well. It needs the questions' text: add --questions."
    if analysis.design.priors_from != "train":
        yield (
            "What training taught: the priors are taken from these annotations. For those that a "
            "model could have learned, add --train."
        )
    if result.about["images"] is None:
        yield "Which questions share an image, so the intervals may be too narrow. Add --questions."


def findings(analysis: Analysis) -> shared.Findings:
    """Returns sentences under their headings, the verdicts first."""
    sentences = shared.findings(analysis)
    for label in (model.marked for model in analysis.judged if model.remark):
        sentence = f"{label} is a variant. Run “lbsd evaluate” for the run's own answers."
        sentences[shared.VERDICTS].append(sentence)
    for split in analysis.design.tests:
        for label in analysis.splits[split].verdicts:
            more = [*_replies(analysis, split, label), *_corrections(analysis.splits[split], label)]
            sentences[shared.heading(analysis, split, label)] += more
        sentences[shared.heading(analysis, split)] += _ranking(analysis, split)
    sentences[shared.UNJUDGED][:0] = _unjudged(analysis)
    return {heading: listed for heading, listed in sentences.items() if listed}
