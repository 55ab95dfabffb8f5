"""An analysis in plain sentences: the verdicts first, then each model, then what stays open.

`analysis/verdicts.py` decides the verdicts. Each sentence here must be true when quoted alone.
"""

import collections
from collections.abc import Callable, Iterator

from lbsd_jax.analysis.analysis import Analysis, SplitAnalysis
from lbsd_jax.analysis.collapse import trade_off
from lbsd_jax.analysis.comparisons import Comparison
from lbsd_jax.analysis.diagnosis import is_large
from lbsd_jax.analysis.statistics import Gain
from lbsd_jax.analysis.verdicts import MATTERS, by_probe
from lbsd_jax.analysis.yes_no import YesNoGain
from lbsd_jax.report.formats import control_title, points, shown
from lbsd_jax.scoring.outcomes import BLANK, CONTROL, DEBIASED, SHUFFLED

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
        if is_large(group["questions"], total)
        and (share := group["scores"][label].get("wrongly_prior"))
    }
    worst = ", ".join(sorted(misled, key=misled.__getitem__, reverse=True)[:_TYPES_NAMED])
    where = f" {label} most often gives the prior's answer wrongly in {worst}."
    return f" {subject} {points(leans[label])}.{where if worst else ''}"


def _on_all_models(analysis: Analysis, split: str) -> Iterator[str]:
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


def _evidence(result: SplitAnalysis, label: str) -> Iterator[str]:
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


VERDICTS, UNJUDGED = "Verdicts", "What could not be judged"
Findings = dict[str, list[str]]  # Sentences under their headings.


def _collapses(analysis: Analysis) -> Iterator[str]:
    """Names each model that has collapsed, or has given up much of the holdout."""
    for model in analysis.judged:
        for seed in model.collapse or model.seeds:
            signs = ", and ".join(model.collapse.get(seed, ()))
            if fact := signs or trade_off(model.seeds[seed], (DEBIASED, model.name)):
                subject = f"seed {seed}" if analysis.design.over_seeds else "it"
                yield f"{model.marked}: {subject} {fact}."
                break


def _highest(analysis: Analysis, split: str) -> Iterator[str]:
    """Names the highest score, whether its lead is clear, and what it costs on the other split."""
    sound = [model.label for model in analysis.ranked(split) if not model.collapse]
    if len(sound) < 2:
        return
    first, second = (analysis.final_score(split, label).value for label in sound[:2])
    pair = analysis.splits[split].comparison(*sound[:2])
    lead = "and next is"
    if pair and pair.gain.p is not None:  # One seed gives no verdict.
        is_clear = pair.gain.sign == (1 if pair.model == sound[0] else -1)
        lead = "clearly above" if is_clear else "but not clearly above"
    sentence = f"{sound[0]} has the highest score on {split}"
    if analysis.ranked(split)[0].collapse:
        sentence += " of those that have not collapsed"
    if abs(first - analysis.score(split, sound[0]).value) >= 0.05:
        sentence += " once wording is set aside"
    sentence += f", {shown(first, 1)}, {lead} {sound[1]} at {shown(second, 1)}."
    for other in analysis.design.roles[:-1]:
        scores = {label: analysis.score(other, label).value for label in sound}
        if (best := max(scores, key=scores.__getitem__)) != sound[0]:
            sentence += f" On {other}, {sound[0]} has {shown(scores[sound[0]], 1)}, "
            sentence += f"and {best} the highest score, {shown(scores[best], 1)}."
    yield sentence


def opening(analysis: Analysis) -> Iterator[str]:
    """Yields what a reader must know before any table."""
    yield from _collapses(analysis)
    for split in analysis.design.tests:
        where = f"On {split}: " if len(analysis.design.tests) > 1 else ""
        yield from _highest(analysis, split)
        yield from (where + text for text in _on_all_models(analysis, split))


def _about_model(analysis: Analysis, split: str, label: str) -> Iterator[str]:
    result, score = analysis.splits[split], analysis.score(split, label)
    diagnosis = result.diagnosis[label]
    sentence, extracted = f"It scores {shown(score, 1)}", analysis.final_score(split, label).value
    if abs(extracted - score.value) >= 0.5:
        sentence += f", and {shown(extracted, 1)} once its wording is set aside"
    yield f"{sentence}."
    if yes_share := result.scores[DEBIASED, label].get("yes_share"):
        yield f"It says yes to {yes_share.value:.0f}% of the questions."
    if not diagnosis:
        return
    yield from _evidence(result, label)
    if both := diagnosis.get("pairs_both_right"):
        yield (
            f"It gets both halves of {both.value:.0f}% of the complementary pairs, and gives "
            f"one answer to both in {diagnosis['pairs_same_answer'].value:.0f}%."
        )
    if analysis.models[label].collapse:
        yield "It has collapsed, so its score is no sign of skill."


def yes_no_sentence(gain: YesNoGain, pair: Comparison) -> str:
    (behind,) = {pair.model, pair.against} - {gain.ahead}
    opening = f"On yes/no questions, {gain.ahead}'s lead over {behind} ({points(gain.accuracy)})"
    if gain.kind == "none":
        return f"On yes/no questions, {gain.ahead} and {behind} do not differ by {MATTERS} points."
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


def _untestable(analysis: Analysis) -> Iterator[str]:
    """Says what these questions cannot show of any model."""
    results = [analysis.splits[split] for split in analysis.design.tests]
    measured = [diagnosis for result in results for diagnosis in result.diagnosis.values()]
    if not all(result.about["types_are_coarse"] for result in results):
        yield (
            "Whether a fixed guess does as well: there are under five questions to a question "
            "type. Give more questions, or a coarser column question_type."
        )
    if any(diagnosis and "prior_over_other" not in diagnosis for diagnosis in measured):
        yield (
            "A lean on the prior: no question is known to offer both the prior's and another wrong "
            "answer. Multiple-choice questions need their options for that, and for chance."
        )
    if any(result.about["question_types"] == 1 for result in results):
        yield "Priors by question type: all questions are of one type."


def heading(analysis: Analysis, split: str, label: str | None = None) -> str:
    """Returns the heading of a model's sentences, or without a label that of the comparisons."""
    name = f"{label} (model)" if label in (VERDICTS, UNJUDGED, "Compared") else label or "Compared"
    return f"{name} on {split}" if len(analysis.design.tests) > 1 else name


def findings(analysis: Analysis) -> Findings:
    """Returns what holds for any models, to be added to. A text task has only verdicts."""
    sentences = {VERDICTS: [*opening(analysis)]}
    if analysis.splits[analysis.design.tests[0]].has_priors:
        for split in analysis.design.tests:
            for label in analysis.splits[split].verdicts:
                sentences[heading(analysis, split, label)] = [*_about_model(analysis, split, label)]
            sentences[heading(analysis, split)] = []
        sentences[UNJUDGED] = [*_untestable(analysis)]
    return sentences
