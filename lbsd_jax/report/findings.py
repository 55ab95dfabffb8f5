"""An analysis in plain sentences: what was found, and what could not be judged."""

import collections
import itertools
from collections.abc import Iterator, Mapping

from lbsd_jax.evaluation.analysis import Analysis
from lbsd_jax.evaluation.diagnosis import Diagnosis
from lbsd_jax.evaluation.outcomes import BLIND, CONTROL, SEEN, SHUFFLED
from lbsd_jax.evaluation.statistics import Gain
from lbsd_jax.report.formats import control_title, shown
from lbsd_jax.report.tables import controls_of

VERDICTS, UNJUDGED = "Verdicts", "What could not be judged"
_NEARLY_ALL = 90  # Percent.
_MATTERS = 5  # Points. With 100,000 questions, far less is significant.
_VAGUE = 25  # Points. An interval this wide would hide even a strong lean.
_WITHOUT = {SHUFFLED: "With the images shuffled", BLIND: "With a blank image"}
_BEATS = {1: "beats", 0: "does not clearly beat", -1: "loses to"}  # By a gain's sign.
_LEADS = {
    "ceiling": ({1: "is above", 0: "is not clearly above", -1: "is below"}, "the blind ceiling"),
    "adjusted": (_BEATS, "the plain model under logit adjustment"),
    "adjusted_other": (_BEATS, 'it on "other"'),
    "shuffling": (
        {1: "loses more", 0: "does not clearly lose more", -1: "loses less"},
        "than plain to shuffled images",
    ),
}


def _points(gain: Gain) -> str:
    """Returns a difference as it stands between a sentence's brackets."""
    value, _, bounds = shown(gain, 1).partition(" ")
    return f"{value} points, from {bounds.strip('()')}" if bounds else f"{value} points"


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


def _blind_rivals(analysis: Analysis, split: str) -> Iterator[str]:
    """Names each control that does as well as some model, the best first."""
    diagnoses = analysis.splits[split].diagnosis
    scores = {c: analysis.score(split, c, CONTROL).value for c in controls_of(analysis, split)}
    for control in sorted(scores, key=lambda control: -scores[control]):
        by_sign = collections.defaultdict(list)
        for label, diagnosis in diagnoses.items():
            if f"over_{control}" in diagnosis:
                by_sign[diagnosis[f"over_{control}"].sign].append(label)
        parts = []
        for verb, labels in (("beats", by_sign[-1]), ("is not clearly behind", by_sign[0])):
            if labels:
                whom = "every model" if len(labels) == len(diagnoses) > 1 else ", ".join(labels)
                parts.append(f"{verb} {whom}")
        if parts:
            title, score = control_title(control, in_sentence=True), shown(scores[control])
            yield f"On {split}, the blind {title} ({score}) {' and '.join(parts)}."


def _seeing(label: str, leads: Mapping[str, Gain]) -> str:
    """Says whether a method sees more than the plain model, or only shifts the prior."""
    parts = []
    for name, gain in leads.items():
        verbs, rival = _LEADS[name]
        parts.append(f"{verbs[gain.sign]} {rival}, at {shown(gain, 1)}")
    if any(gain.p is None for gain in leads.values()):
        conclusion = " One seed gives no verdict."
    elif "shuffling" not in leads:
        conclusion = ""
    elif all(gain.sign > 0 for gain in leads.values()):
        conclusion = " It sees more than the plain model."
    elif leads["shuffling"].sign > 0:
        conclusion = " It uses the image more, but does not pass every test."
    else:
        conclusion = " Nothing shows that it sees more than the plain model."
    return f"{label} {'; '.join(parts)}.{conclusion}"


def verdicts(analysis: Analysis) -> Iterator[str]:
    """Yields what a reader must know before any score."""
    yield from _collapses(analysis)
    for split in analysis.design.tests:
        yield from _blind_rivals(analysis, split)
    for label, leads in analysis.leads.items():
        if leads and not analysis.models[label].collapse:
            yield _seeing(label, leads)


def _score(analysis: Analysis, split: str, label: str) -> Iterator[str]:
    result, score = analysis.splits[split], analysis.score(split, label)
    sentence = f"It scores {shown(score, 1)}"
    if label in result.changes:
        extracted = analysis.score(split, label, "extracted").value
        if abs(extracted - score.value) >= 0.5:
            sentence += f", and {shown(extracted, 1)} once its wording is set aside"
    yield f"{sentence}."
    if yes_share := result.scores[SEEN, label].get("yes_share"):
        yield f"It says yes to {yes_share.value:.0f}% of the questions."
    changes, count = result.changes.get(label, {}), result.about["questions"]
    if changes.get("unanswered"):
        yield (
            f"It leaves {changes['unanswered']:,} of {count:,} questions unanswered. They score "
            "nothing, and are left out of every comparison."
        )
    if changes.get("unknown", 0) > 0.2 * count:
        example, advice = changes["commonest_unknown"][0][0], ""
        if " " in example.strip():
            advice = " The scores may be too low: ask for a single word or phrase."
        yield (
            f"{changes['unknown'] / count:.0%} of its replies hold no answer that the annotations "
            f"know, such as {example[:60]!r}.{advice}"
        )


def _guessing(diagnosis: Diagnosis, coarse: bool) -> str | None:
    """Names a model that gives one answer for each question type, where the truth does not."""
    fixed, prior = diagnosis["fixed"].value, diagnosis["says_prior"].value
    if diagnosis["over_prior"].sign < 1 and prior >= _NEARLY_ALL:
        return f"It guesses: {prior:.0f}% of its answers are the prior's."
    if not coarse or fixed < max(_NEARLY_ALL, diagnosis["truth_fixed"].value + _MATTERS):
        return None
    against = " against the prior" if prior <= 100 - _NEARLY_ALL else ""
    return (
        f"It guesses{against}: {fixed:.0f}% of its answers are one fixed answer for each question "
        f"type, and {prior:.0f}% are the prior's."
    )


def _against_guesses(diagnosis: Diagnosis) -> str:
    # Only the bound shows that no fixed guess does as well, and only a guess that one does.
    over_bound, over_guess = diagnosis["over_best_fixed"], diagnosis["over_held_out_prior"]
    best, guess = (shown(diagnosis["score"].value - g.value, 1) for g in (over_bound, over_guess))
    bound = f"one fixed answer for each question type can score at most {best}"
    if over_bound.sign > 0:
        return f"It beats the blind guesses ({_points(over_bound)}): {bound}."
    if over_bound.p is None:
        return f"On one image there is no test, but {bound}."
    if over_guess.value >= 0.5 or over_guess.sign > 0:
        return f"It is not clearly above the blind guesses ({_points(over_bound)}): {bound}."
    return (
        f"A blind guess does {'better' if over_guess.sign else 'as well'}: each question type's "
        f"commonest answer on other images scores {guess}."
    )


def _leaning(diagnosis: Diagnosis) -> Iterator[str]:
    wrong, chance = diagnosis.get("wrong_is_prior"), diagnosis.get("wrong_is_prior_by_chance")
    # Rare answers are also harder, so a gap shows a lean only if the mistakes point to it too.
    is_drawn = bool(wrong and chance and (wrong.low or 0) > chance.value + _MATTERS)
    gap = diagnosis.get("common_over_rare")
    if gap and not gap.sign and (gap.margin is None or gap.margin > _VAGUE):
        yield "Too few questions have common answers, or rare ones, to show a lean on the prior."
    elif gap:
        if not gap.sign or abs(gap.value) < _MATTERS:
            finding = "No lean on the prior shows"
        elif gap.sign < 0:
            finding = "It leans against the prior"
        else:
            finding = "It leans on the prior" if is_drawn else "It finds rare answers harder"
        yield (
            f"{finding}: it is right on {diagnosis['common'].value:.0f}% of common answers and "
            f"{diagnosis['rare'].value:.0f}% of rare ones ({_points(gap)})."
        )
    if wrong and chance:
        falls_back = is_drawn and wrong.value >= _NEARLY_ALL
        opening = "When it is wrong, it falls back on the prior: " if falls_back else ""
        yield (
            f"{opening}{wrong.value:.0f}% of its wrong answers are the prior's, where chance would "
            f"give {chance.value:.0f}%."
        )


def _sight(diagnosis: Diagnosis) -> Iterator[str]:
    for view, condition in _WITHOUT.items():
        if view not in diagnosis:
            continue
        lost, kept = diagnosis[f"over_{view}"], diagnosis[view].value
        opening = f"{condition} it scores {shown(kept, 1)}"
        if lost.sign > 0:
            share = lost.value / max(lost.value + kept, 0.01)
            yield f"{opening}, so {share:.0%} of its score needs the image ({_points(lost)})."
        else:
            yield f"{opening}: nothing shows that it uses the image ({_points(lost)})."
    if both := diagnosis.get("pairs_both_right"):
        yield (
            f"It gets both halves of {both.value:.0f}% of the complementary pairs, and gives "
            f"one answer to both in {diagnosis['pairs_same_answer'].value:.0f}%."
        )


def _about_model(analysis: Analysis, split: str, label: str) -> Iterator[str]:
    result = analysis.splits[split]
    diagnosis, coarse = result.diagnosis[label], result.about["types_are_coarse"]
    yield from _score(analysis, split, label)
    if not diagnosis:
        return
    has_prior = coarse or analysis.design.priors_from == "train"
    guessing = _guessing(diagnosis, coarse) if has_prior else None
    if guessing:
        yield guessing
    if coarse and "over_best_fixed" in diagnosis:
        yield _against_guesses(diagnosis)
    if has_prior and not guessing:
        yield from _leaning(diagnosis)
    yield from _sight(diagnosis)
    for view, condition in _WITHOUT.items():
        if failed := result.failed[label].get(view):
            yield (
                f"{condition}, {failed:,} of {result.about['questions']:,} calls failed. "
                "Their questions are left out of both sides of that comparison."
            )
    if analysis.models[label].collapse:
        yield "It has collapsed, so its score is no sign of skill."


def _ranking(analysis: Analysis, split: str) -> Iterator[str]:
    """Ranks outside models, and sets each against the next."""
    result, pairs = analysis.splits[split], {}
    for pair in result.comparisons:
        if pair.rule == "extracted" and not pair.subset:
            pairs[pair.model, pair.against] = pair.questions, pair.gain
            pairs[pair.against, pair.model] = (
                pair.questions,
                pair.gain._replace(value=-pair.gain.value),
            )
    ranked = sorted(result.changes, key=lambda m: -analysis.score(split, m, "extracted").value)
    for ahead, behind in itertools.pairwise(ranked):
        if pairs[ahead, behind][1].value < 0:  # On the questions that both answered.
            ahead, behind = behind, ahead
        (questions, gain), where = pairs[ahead, behind], ""
        if questions < result.about["questions"]:
            where = f" on the {questions:,} questions that both answered"
        if not questions:
            yield f"{ahead} and {behind} have answered no question in common."
        elif analysis.models[ahead].collapse:
            yield f"{ahead} has collapsed, and is not ranked against {behind} ({_points(gain)})."
        else:
            yield f"{ahead} {_BEATS[gain.sign]} {behind}{where} ({_points(gain)})."


def missing_rivals(analysis: Analysis) -> Iterator[str]:
    """Says which rivals the runs lack, of those that tell seeing from a shifted prior."""
    if not analysis.design.tests_seeing:
        return
    if any(model.plain is None for model in analysis.judged):
        yield "Add a run of --students=plain on the same backbone, to compare with its adjustment."
    if any(len(model.curves) < len(model.seeds) for model in analysis.judged):
        yield "Some runs are older than logit adjustment. `lbsd evaluate RUN` adds their curves."
    if analysis.design.ceiling is not None and not len(analysis.design.ceiling):
        yield "There is a question type for nearly every question, so no blind ceiling is drawn."


def _unjudged(analysis: Analysis) -> Iterator[str]:
    results = [analysis.splits[split] for split in analysis.design.tests]
    diagnoses, passes = results[0].diagnosis, results[0].failed
    unseen = [label for label in diagnoses if diagnoses[label].keys().isdisjoint(_WITHOUT)]
    if failed := [label for label in unseen if len(passes[label]) > 1]:
        yield f"Whether {', '.join(failed)} uses the image: the calls that would show it failed."
    if unasked := [label for label in unseen if label not in failed]:
        yield (
            f"How much of the score of {', '.join(unasked)} needs the image: a question's words "
            "tell more than its type does. Answer the files of `lbsd probes`, and add --shuffled "
            "or --blind."
        )
    if analysis.design.priors_from != "train":
        yield (
            "What training taught: the priors are taken from these annotations. For those that a "
            "model could have learned, add --train."
        )
    measured = [diagnosis for result in results for diagnosis in result.diagnosis.values()]
    if not all(result.about["types_are_coarse"] for result in results):
        yield (
            "Whether a fixed guess does as well: there are under five questions to a question "
            "type. Give more questions, or a coarser column question_type."
        )
    elif any(diagnosis and "common" not in diagnosis for diagnosis in measured):
        yield "A lean on the prior: no question type has both common and rare answers."
    if any(result.about["question_types"] == 1 for result in results):
        yield "Priors by question type: all questions are of one type."
    if any(result.about["images"] is None for result in results):
        yield "Which questions share an image, so the intervals may be too narrow. Add --questions."


def findings(analysis: Analysis) -> dict[str, list[str]]:
    """Returns sentences under their headings. A text task has only verdicts."""
    sentences, tests = {VERDICTS: [*verdicts(analysis)]}, analysis.design.tests
    if "types_are_coarse" in analysis.splits[tests[0]].about:
        for split in tests:
            where = f" on {split}" if len(tests) > 1 else ""
            for model in analysis.judged:
                heading = model.label + where
                if heading in (VERDICTS, UNJUDGED, f"Compared{where}"):
                    heading += " (model)"
                sentences[heading] = [*_about_model(analysis, split, model.label)]
            sentences[f"Compared{where}"] = [*_ranking(analysis, split)]
        sentences[UNJUDGED] = [*missing_rivals(analysis), *_unjudged(analysis)]
    return {heading: listed for heading, listed in sentences.items() if listed}
