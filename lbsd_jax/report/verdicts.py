"""The three verdicts of `analysis/verdicts.py` in sentences that are true when quoted alone."""

import collections
from collections.abc import Callable, Iterator

from lbsd_jax.analysis import groups
from lbsd_jax.analysis.analysis import Analysis, SplitAnalysis
from lbsd_jax.analysis.statistics import Gain
from lbsd_jax.analysis.verdicts import MATTERS, by_probe
from lbsd_jax.report.formats import control_title, points, shown
from lbsd_jax.scoring.outcomes import BLANK, CONTROL, SHUFFLED

PROBES = {SHUFFLED: "With the images shuffled", BLANK: "With a blank image"}
_OPEN = "there is too little data to tell"
_TYPES_NAMED = 3
Claim = Callable[[SplitAnalysis, str], str]  # What is true of a model, to follow its name.


def _beats_blind(result: SplitAnalysis, label: str) -> str:
    answer, lead, _ = result.verdicts[label].beats_blind
    if not lead:
        return "was not set against blind guesses"
    over_bound = result.diagnosis[label].get("over_best_fixed")
    if answer == "yes" and over_bound and over_bound.sign < 0 and result.about["types_are_coarse"]:
        return "beats the blind guesses, but not fixed answers chosen with the truth in hand"
    if answer == "yes":
        return "beats every blind guess"
    if lead.sign < 0:
        return "scores below the best blind guess"
    if answer == "no":
        return f"is under {MATTERS} points above the best blind guess{_if_at_all(lead)}"
    if lead.sign > 0 and "blind_model" not in result.controls:
        return "is clearly above the fixed guesses, but the blind model was not tried"
    return f"may or may not beat every blind guess: {_OPEN}"


def _leans_on_prior(result: SplitAnalysis, label: str) -> str:
    answer, lean, _ = result.verdicts[label].leans_on_prior
    if not lean:
        return "was not tested for a lean on the prior"
    if answer == "unknown":
        return f"may or may not lean on the prior: {_OPEN}"
    if answer == "yes" and lean.value >= MATTERS:
        return "leans on the prior"
    if answer == "yes":
        return f"leans on the prior, but probably by under {MATTERS} points"
    if lean.sign < 0 and lean.value <= -MATTERS:
        return "leans against the prior"
    return f"leans by under {MATTERS} points toward the prior{_if_at_all(lean)}"


def _uses_image(result: SplitAnalysis, label: str) -> str:
    answer, lost, _ = result.verdicts[label].uses_image
    if not lost:
        return "was not tested for its use of the image"
    if answer == "no":
        return f"loses under {MATTERS} points without its image, if any"
    return "uses the image" if answer == "yes" else f"may or may not use the image: {_OPEN}"


def _if_at_all(effect: Gain) -> str:
    return "" if effect.sign > 0 else ", if at all"


def _of_all(result: SplitAnalysis, claim: Claim) -> str:
    """Returns one sentence for each claim, with all the models of which it is true."""
    labels, sentences = collections.defaultdict(list), []
    for label in result.verdicts:
        labels[claim(result, label)].append(label)
    for predicate, (*others, last) in labels.items():
        subject = f"Each of {', '.join(others)} and {last}" if others else last
        sentences.append(f"{subject} {predicate}.")
    return " ".join(sentences)


def _largest_lean(result: SplitAnalysis) -> str:
    """Names the largest lean, and the types in which that model is most often misled."""
    effects = {label: verdicts.leans_on_prior.effect for label, verdicts in result.verdicts.items()}
    leans = {label: lean for label, lean in effects.items() if lean}
    if not leans:
        return ""
    label, total = max(leans, key=lambda label: leans[label].value), result.about["questions"]
    subject = f"The largest lean is {label}'s, at" if len(leans) > 1 else f"{label}'s lean is"
    misled = {
        f"“{group['value']}” (“{group['prior']}” to {share:.0f}%)": share
        for group in result.groups.get("question_type", [])
        if groups.is_large(group["questions"], total)
        and (share := group["scores"][label].get("wrongly_prior"))
    }
    worst = ", ".join(sorted(misled, key=misled.__getitem__, reverse=True)[:_TYPES_NAMED])
    where = f" {label} most often gives the prior's answer wrongly in {worst}."
    return f" {subject} {points(leans[label])}.{where if worst else ''}"


def summary(analysis: Analysis, split: str) -> Iterator[str]:
    """Yields one item for each of the three questions, on all models."""
    result = analysis.splits[split]
    if rivals := [v.beats_blind.against for v in result.verdicts.values() if v.beats_blind.effect]:
        best = max(rivals, key=lambda name: analysis.score(split, name, CONTROL).value)
        score = shown(analysis.score(split, best, CONTROL).value, 1)
        opening = f"Without an image, {control_title(best, in_sentence=True)} scores {score}."
        yield f"{opening} {_of_all(result, _beats_blind)}"
    if result.has_priors:
        yield _of_all(result, _leans_on_prior) + _largest_lean(result)
        yield _of_all(result, _uses_image)


def evidence(result: SplitAnalysis, label: str) -> Iterator[str]:
    """Yields one model's verdicts, each with the figures that it rests on."""
    diagnosis, (beats_blind, leans_on_prior, _) = result.diagnosis[label], result.verdicts[label]
    if lead := beats_blind.effect:
        rival = control_title(beats_blind.against, in_sentence=True).capitalize()
        score = shown(diagnosis["score"].value - lead.value, 1)
        yield f"It {_beats_blind(result, label)}. {rival} scores {score} ({points(lead)})."
    if lean := leans_on_prior.effect:
        yield (
            f"It {_leans_on_prior(result, label)}. Where the prior is wrong, it gives the prior's "
            f"answer {diagnosis['wrongly_prior'].value:.0f}% of the time, against "
            f"{diagnosis['wrongly_other'].value:.0f}% for any one other wrong answer "
            f"({points(lean)})."
        )
    for probe in filter(diagnosis.get, PROBES):
        lost, kept = diagnosis[f"over_{probe}"], diagnosis[probe].value
        share = lost.value / max(lost.value + kept, 0.01)
        endings = {
            "yes": f"so {share:.0%} of its score needs the image",
            "no": "so nothing shows that it uses the image",
            "unknown": "on too few questions to tell if it uses the image",
        }
        ending = endings[by_probe(lost)]
        yield f"{PROBES[probe]} it scores {shown(kept, 1)}, {ending} ({points(lost)})."
