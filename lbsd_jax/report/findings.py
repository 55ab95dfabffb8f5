"""An analysis in plain sentences: what was found, and what could not be judged."""

from collections.abc import Iterator

from lbsd_jax.analysis.analysis import Analysis
from lbsd_jax.analysis.diagnosis import Diagnosis
from lbsd_jax.analysis.verdicts import MATTERS, Verdict, by_probe
from lbsd_jax.report import corrections
from lbsd_jax.report.conclusions import compared, conclusions
from lbsd_jax.report.formats import control_title, points, shown
from lbsd_jax.scoring.outcomes import BLANK, DEBIASED, SHUFFLED

VERDICTS, UNJUDGED = "Verdicts", "What could not be judged"
_NEARLY_ALL = 90  # Percent.
_WITHOUT = {SHUFFLED: "With the images shuffled", BLANK: "With a blank image"}


def _score(analysis: Analysis, split: str, label: str) -> Iterator[str]:
    result, score = analysis.splits[split], analysis.score(split, label)
    sentence = f"It scores {shown(score, 1)}"
    if label in result.changes:
        extracted = analysis.score(split, label, "extracted").value
        if abs(extracted - score.value) >= 0.5:
            sentence += f", and {shown(extracted, 1)} once its wording is set aside"
    yield f"{sentence}."
    if yes_share := result.scores[DEBIASED, label].get("yes_share"):
        yield f"It says yes to {yes_share.value:.0f}% of the questions."
    changes, count = result.changes.get(label, {}), result.about["questions"]
    if changes.get("unanswered"):
        yield (
            f"It leaves {changes['unanswered']:,} of {count:,} questions unanswered. They score "
            "nothing, and are left out of every comparison."
        )
    model = analysis.models[label]
    if changes.get("unknown", 0) > 0.2 * count or model.is_unread(split):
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


def _against_guesses(diagnosis: Diagnosis, verdict: Verdict, coarse: bool) -> Iterator[str]:
    if not (lead := verdict.effect):
        return
    score = shown(diagnosis["score"].value - lead.value, 1)
    rival = f"{control_title(verdict.against, in_sentence=True)} scores {score} ({points(lead)})"
    if verdict.answer == "yes":
        yield f"It beats the blind guesses: {rival}. That alone does not show sight."
    elif verdict.answer == "no":
        how = {-1: "better", 0: "as well", 1: "nearly as well"}[lead.sign]
        yield f"A blind guess does {how}: {rival}."
    elif lead.sign > 0 and "over_blind_model" not in diagnosis:
        yield f"It is ahead of the fixed guesses, but met no blind model: {rival}."
    else:
        yield f"There are too few questions to tell it from a blind guess: {rival}."
    over_bound = diagnosis.get("over_best_fixed")
    if verdict.answer != "no" and coarse and over_bound and over_bound.sign < 0:
        best = shown(diagnosis["score"].value - over_bound.value, 1)
        yield f"The best fixed answers, which are chosen with the truth in hand, score {best}."


def _leaning(diagnosis: Diagnosis, verdict: Verdict) -> Iterator[str]:
    if not (lean := verdict.effect):
        return
    if verdict.answer == "yes":
        finding = "It leans on the prior"
    elif verdict.answer == "unknown":
        finding = "There are too few questions to show or rule out a lean on the prior"
    elif lean.sign < 0 and lean.value <= -MATTERS:
        finding = "It leans against the prior"
    else:
        finding = (
            "It hardly leans on the prior" if lean.sign > 0 else "It does not lean on the prior"
        )
    yield (
        f"{finding}: where the prior is wrong, it gives the prior's answer "
        f"{diagnosis['wrongly_prior'].value:.0f}% of the time, against "
        f"{diagnosis['wrongly_other'].value:.0f}% for any one other wrong answer ({points(lean)})."
    )


def _sight(diagnosis: Diagnosis) -> Iterator[str]:
    for view, condition in _WITHOUT.items():
        if view not in diagnosis:
            continue
        lost, kept = diagnosis[f"over_{view}"], diagnosis[view].value
        opening, answer = f"{condition} it scores {shown(kept, 1)}", by_probe(lost)
        if answer == "yes":
            share = lost.value / max(lost.value + kept, 0.01)
            yield f"{opening}, so {share:.0%} of its score needs the image ({points(lost)})."
        elif answer == "no":
            yield f"{opening}: nothing shows that it uses the image ({points(lost)})."
        else:
            yield f"{opening}: too few questions to tell if it uses the image ({points(lost)})."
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
    if (coarse or analysis.design.priors_from == "train") and (
        text := _guessing(diagnosis, coarse)
    ):
        yield text
    yield from _against_guesses(diagnosis, result.verdicts[label].beats_blind, coarse)
    yield from _leaning(diagnosis, result.verdicts[label].leans_on_prior)
    yield from _sight(diagnosis)
    for view, condition in _WITHOUT.items():
        if failed := result.failed[label].get(view):
            yield (
                f"{condition}, {failed:,} of {result.about['questions']:,} calls failed. "
                "Their questions are left out of both sides of that comparison."
            )
    yield from corrections.sentences(result, label)
    if analysis.models[label].collapse:
        yield "It has collapsed, so its score is no sign of skill."


def missing_rivals(analysis: Analysis) -> Iterator[str]:
    """Says which rivals the runs lack, of those that tell seeing from a shifted prior."""
    if not analysis.design.tests_seeing:
        return
    if any(model.plain is None for model in analysis.judged):
        yield "Add a run of --students=plain on the same backbone, to compare with its adjustment."
    if any(model.plain is model and not model.curves for model in analysis.judged):
        yield "The plain run is older than logit adjustment. `lbsd evaluate RUN` adds its curve."
    if analysis.design.ceiling is not None and not len(analysis.design.ceiling):
        yield "There is a question type for nearly every question, so no fixed answers are drawn."


def _unjudged(analysis: Analysis) -> Iterator[str]:
    results = [analysis.splits[split] for split in analysis.design.tests]
    diagnoses, passes, first = results[0].diagnosis, results[0].failed, analysis.design.tests[0]
    unscored = [label for label in diagnoses if analysis.models[label].is_unscored(first)]
    if unscored:
        yield f"Anything about {', '.join(unscored)}: most of the replies could not be read."
    unseen = [label for label in diagnoses if diagnoses[label].keys().isdisjoint(_WITHOUT)]
    unseen = [label for label in unseen if label not in unscored]
    if failed := [label for label in unseen if len(passes[label]) > 1]:
        yield f"Whether {', '.join(failed)} uses the image: the calls that would show it failed."
    if unasked := [label for label in unseen if label not in failed]:
        yield (
            f"How much of the score of {', '.join(unasked)} needs the image: only a probe shows "
            "that. Answer the files of `lbsd probes`, and add --shuffled or --blind."
        )
    if unweighed := [model.label for model in analysis.judged if model.corrections == {}]:
        yield (
            f"Whether a correction helps {', '.join(unweighed)}: that needs the probabilities of "
            "yes and no, or of the options, and it gave none."
        )
    if "blind_model" not in results[0].controls:
        remedy = "It needs the questions' text: add --questions."
        if analysis.design.over_seeds:
            remedy = "These runs are older than it, and `lbsd evaluate RUN` adds it."
        yield f"Whether a blind model does as well. {remedy}"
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
    if any(diagnosis and "prior_over_other" not in diagnosis for diagnosis in measured):
        yield "A lean on the prior: no question has both the prior's and another wrong answer."
    if any(result.about["question_types"] == 1 for result in results):
        yield "Priors by question type: all questions are of one type."
    if any(result.about["images"] is None for result in results):
        yield "Which questions share an image, so the intervals may be too narrow. Add --questions."


def findings(analysis: Analysis) -> dict[str, list[str]]:
    """Returns sentences under their headings. A text task has only verdicts."""
    sentences, tests = {VERDICTS: [*conclusions(analysis)]}, analysis.design.tests
    if "types_are_coarse" in analysis.splits[tests[0]].about:
        for split in tests:
            where = f" on {split}" if len(tests) > 1 else ""
            for model in analysis.judged:
                heading = model.label + where
                if heading in (VERDICTS, UNJUDGED, f"Compared{where}"):
                    heading += " (model)"
                sentences[heading] = [*_about_model(analysis, split, model.label)]
            sentences[f"Compared{where}"] = [*compared(analysis, split)]
        sentences[UNJUDGED] = [*missing_rivals(analysis), *_unjudged(analysis)]
    return {heading: listed for heading, listed in sentences.items() if listed}
