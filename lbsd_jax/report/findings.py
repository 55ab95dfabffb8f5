"""An analysis in plain sentences: the verdicts first, then each model, then what stays open."""

from collections.abc import Iterator

from lbsd_jax.analysis.analysis import Analysis
from lbsd_jax.analysis.comparisons import Comparison
from lbsd_jax.analysis.diagnosis import Diagnosis
from lbsd_jax.analysis.verdicts import MATTERS
from lbsd_jax.analysis.yes_no import YesNoGain
from lbsd_jax.report import verdicts
from lbsd_jax.report.formats import points, shown
from lbsd_jax.scoring.outcomes import DEBIASED

VERDICTS, UNJUDGED = "Verdicts", "What could not be judged"
_NEARLY_ALL = 90  # Percent.
Findings = dict[str, list[str]]  # Sentences under their headings.


def _collapses(analysis: Analysis) -> Iterator[str]:
    """Names each model that has collapsed, or has given up much of the holdout."""
    for model in analysis.judged:
        facts = [(seed, ", and ".join(signs)) for seed, signs in model.collapse.items()]
        if model.label in analysis.trade_offs:
            facts.append(analysis.trade_offs[model.label])
        for seed, fact in facts[:1]:
            subject = f"seed {seed}" if analysis.design.over_seeds else "it"
            yield f"{model.marked}: {subject} {fact}."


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
        yield from (where + text for text in verdicts.summary(analysis, split))


def _guessing(diagnosis: Diagnosis, coarse: bool) -> str | None:
    """Names a model that gives one answer for each question type, where the truth does not."""
    fixed, prior = diagnosis["fixed"].value, diagnosis["says_prior"].value
    if diagnosis["over_prior"].sign < 1 and prior >= _NEARLY_ALL:
        return f"It guesses: {prior:.0f}% of its answers are the prior's."
    if not coarse or fixed < max(_NEARLY_ALL, diagnosis["truth_fixed"].value + MATTERS):
        return None
    against = " against the prior" if prior <= 100 - _NEARLY_ALL else ""
    return (
        f"It guesses{against}: {fixed:.0f}% of its answers are one fixed answer for each question "
        f"type, and {prior:.0f}% are the prior's."
    )


def _about_model(analysis: Analysis, split: str, label: str) -> Iterator[str]:
    result, score = analysis.splits[split], analysis.score(split, label)
    diagnosis, coarse = result.diagnosis[label], result.about["types_are_coarse"]
    sentence, extracted = f"It scores {shown(score, 1)}", analysis.final_score(split, label).value
    if abs(extracted - score.value) >= 0.5:
        sentence += f", and {shown(extracted, 1)} once its wording is set aside"
    yield f"{sentence}."
    if yes_share := result.scores[DEBIASED, label].get("yes_share"):
        yield f"It says yes to {yes_share.value:.0f}% of the questions."
    if not diagnosis:
        return
    has_prior = coarse or analysis.design.priors_from == "train"
    if has_prior and (habit := _guessing(diagnosis, coarse)):
        yield habit
    yield from verdicts.evidence(result, label)
    if both := diagnosis.get("pairs_both_right"):
        yield (
            f"It gets both halves of {both.value:.0f}% of the complementary pairs, and gives "
            f"one answer to both in {diagnosis['pairs_same_answer'].value:.0f}%."
        )
    if analysis.models[label].collapse:
        yield "It has collapsed, so its score is no sign of skill."


def yes_no_sentence(gain: YesNoGain, pair: Comparison) -> str:
    """Says whether a lead on the yes/no questions is real, or a shift."""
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
