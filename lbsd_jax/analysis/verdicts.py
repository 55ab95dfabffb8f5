"""Three questions about a model, each answered yes, no or unknown, with the evidence."""

from collections.abc import Collection
from typing import Literal, NamedTuple

from lbsd_jax.analysis.diagnosis import Diagnosis
from lbsd_jax.analysis.statistics import Gain
from lbsd_jax.scoring.outcomes import BLANK, SHUFFLED

MATTERS = 5  # Points. "No" means that the 95% interval rules out so large an effect.
Answer = Literal["yes", "no", "unknown"]


class Verdict(NamedTuple):
    answer: Answer = "unknown"
    effect: Gain | None = None  # None if nothing was tested.
    against: str = ""  # The control or the probe that the effect is measured against.


class Verdicts(NamedTuple):
    beats_blind: Verdict = Verdict()
    leans_on_prior: Verdict = Verdict()
    uses_image: Verdict = Verdict()


def _answer(effect: Gain) -> Answer:
    """An effect that is clear but small is a no, since 100,000 questions make any effect clear."""
    high = effect.interval.high
    if high is not None and high < MATTERS:
        return "no"
    return "yes" if effect.sign > 0 else "unknown"


def beats_blind(diagnosis: Diagnosis, controls: Collection[str]) -> Verdict:
    """A model must beat every control, and the blind model must be among them."""
    leads = {name: diagnosis[f"over_{name}"] for name in controls if f"over_{name}" in diagnosis}
    if not leads:
        return Verdict()
    best = min(leads, key=lambda name: (leads[name].value, name != "blind_model"))
    answer = _answer(leads[best])
    beats_all = "blind_model" in leads and all(lead.sign > 0 for lead in leads.values())
    if answer == "yes" and not beats_all:
        answer = "unknown"
    return Verdict(answer, leads[best], best)


def leans_on_prior(diagnosis: Diagnosis) -> Verdict:
    lean = diagnosis.get("prior_over_other")
    return Verdict(_answer(lean), lean, "prior") if lean else Verdict()


def by_probe(lost: Gain) -> Answer:
    """A blind model loses nothing at all without its image, so any clear loss shows sight."""
    return "yes" if lost.sign > 0 else _answer(lost)


def uses_image(diagnosis: Diagnosis) -> Verdict:
    """Shuffled images come first: a model may notice a blank image, and see nothing else."""
    for probe in (SHUFFLED, BLANK):
        if lost := diagnosis.get(f"over_{probe}"):
            return Verdict(by_probe(lost), lost, probe)
    return Verdict()


def judge(diagnosis: Diagnosis, controls: Collection[str]) -> Verdicts:
    return Verdicts(
        beats_blind(diagnosis, controls), leans_on_prior(diagnosis), uses_image(diagnosis)
    )
