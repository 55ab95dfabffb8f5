"""The tables that any analysis has, whatever its models are."""

from collections.abc import Iterator, Sequence

import numpy as np

from lbsd_jax.analysis.analysis import RULES, Analysis
from lbsd_jax.analysis.diagnosis import MOST_GROUPS
from lbsd_jax.analysis.statistics import Interval
from lbsd_jax.analysis.verdicts import MATTERS, Verdict, Verdicts
from lbsd_jax.report import formats
from lbsd_jax.report.formats import Cell, Figures, Table, control_title, score_table, shown
from lbsd_jax.report.output import example_of
from lbsd_jax.scoring.outcomes import BLANK, BOUND, CONTROL, DEBIASED, SHUFFLED

OVER_SEEDS = (
    "Mean over seeds, with a 95% interval that covers new seeds and new questions. With one seed, "
    "it covers only new questions."
)
_OVER_IMAGES = "In brackets is the 95% interval, which covers the choice of images."
_EXTRACTED_PROBES = {SHUFFLED: "extracted, shuffled", BLANK: "extracted, blank image"}
_MEASURES = {
    "wrongly_prior": "the prior's answer, where that is wrong",
    "wrongly_other": "any one other wrong answer",
    "prior_over_other": "lean on the prior (their difference)",
    "common": "right on common answers",
    "rare": "right on rare answers",
    "says_prior": "answers that are the prior's",
    "wrong_is_prior": "wrong answers that are the prior's",
    "over_best_fixed": "lead over the best fixed answers",
    "over_blind_model": "lead over the blind model",
    "over_question_only": "lead over the question-only control",
    SHUFFLED: "score, images shuffled",
    f"over_{SHUFFLED}": "points lost to shuffling",
    BLANK: "score, blank image",
    f"over_{BLANK}": "points lost to a blank image",
    "pairs_both_right": "pairs with both right",
    "pairs_same_answer": "pairs with one answer to both",
}


def intervals_note(analysis: Analysis) -> str:
    return OVER_SEEDS if analysis.design.over_seeds else _OVER_IMAGES


def _corner(analysis: Analysis) -> str:
    return "method" if analysis.design.over_seeds else "model"


def scores_table(analysis: Analysis, split: str, name: str, remark: str = "") -> Table:
    design, result, rows = analysis.design, analysis.splits[split], []
    for label, model in analysis.models.items():
        figures: Figures = {**result.scores[DEBIASED, label]}
        if label in result.changes:  # Its wording was set aside, as it was in its probes.
            figures |= {rule: analysis.score(split, label, rule).value for rule in RULES}
            for mode, title in _EXTRACTED_PROBES.items():
                score = result.diagnosis[label].get(mode)
                figures[title] = score and score.value
        else:
            for mode, title in formats.EXTRA_MODES.items():
                figures[title] = result.scores.get((mode, label), {}).get(design.headline)
        rows.append(([model.marked, str(len(model.seeds)) if design.over_seeds else ""], figures))
    note = f"In percent: {design.metric}. {intervals_note(analysis)} {remark}".strip()
    blind = {f"control: {control_title(c)}": (CONTROL, c) for c in analysis.controls(split)}
    if (BOUND, "best_fixed") in result.scores and result.about["types_are_coarse"]:
        blind["bound: best fixed answers"] = (BOUND, "best_fixed")
        note += " The bound chooses one answer for each question type with the truth in hand."
    for title, key in blind.items():
        rows.append(([title, ""], {k: score.value for k, score in result.scores[key].items()}))
    title = f"Scores on {split} ({result.about['questions']:,} questions)"
    return score_table([_corner(analysis), "seeds"], rows, name, title, note)._replace(labels=1)


def _in_a_word(verdict: Verdict) -> str:
    if not verdict.effect:
        return "not tested"
    is_small = verdict.answer == "no" and verdict.effect.sign > 0
    return f"by under {MATTERS} points" if is_small else verdict.answer


def verdict_table(analysis: Analysis, split: str) -> Table | None:
    result, rows = analysis.splits[split], []
    for model in analysis.judged:
        verdicts = result.verdicts[model.label]
        answers = map(_in_a_word, verdicts)
        rows.append([model.marked, *answers, *(shown(verdict.effect, 1) for verdict in verdicts)])
    header = [_corner(analysis), "beats blind guesses", "leans on the prior", "uses the image"]
    header += ["lead over the best blind guess", "lean", "lost to the probe"]
    note = (
        f"Effects are in points. {intervals_note(analysis)} No means that the interval rules out "
        f"an effect of {MATTERS} points, and unknown that it neither shows one nor rules it out."
    )
    table = Table(f"verdicts-{split}", f"Verdicts on {split}", note, header, rows, labels=4)
    return table.without_empty_columns() if result.has_priors else None


def diagnosis_table(analysis: Analysis, split: str) -> Table | None:
    diagnoses, rows = analysis.splits[split].diagnosis, []
    for measure, title in _MEASURES.items():
        cells = [shown(diagnosis.get(measure), 1) for diagnosis in diagnoses.values()]
        if any(cells):
            rows.append([title, *cells])
    note = (
        f"In percent. {intervals_note(analysis)} An answer is common if its question type has it "
        "over 1.2 times as often as its average answer of that kind, and each type weighs the same "
        "on both sides. Rare answers may also be harder to see."
    )
    header = ["", *(model.marked for model in analysis.judged)]
    title = f"Prior and image, on {split}"
    return Table(f"diagnosis-{split}", title, note, header, rows) if rows else None


def comparison_table(analysis: Analysis, splits: Sequence[str], name: str) -> Table | None:
    """Returns the comparisons on these splits. A rival that all rows share is in the title."""
    design, rows = analysis.design, []
    for split in splits:
        judged = analysis.splits[split].verdicts
        for pair in analysis.splits[split].comparisons:
            where = f'{split}, "{pair.subset}"' if pair.subset else split
            verdict, yes_no = pair.verdict, str(pair.yes_no.kind) if pair.yes_no else ""
            _, lead, control = judged.get(pair.model, Verdicts()).beats_blind
            if verdict == "better" and not pair.subset and lead and lead.sign < 1:
                verdict += f", but not clearly above {control_title(control, in_sentence=True)}"
            if pair.yes_no and yes_no != "none":
                yes_no = f"{pair.yes_no.ahead}: {yes_no}"
            model, rival = analysis.models[pair.model].marked, analysis.models[pair.against].marked
            against = ["", ""] if design.over_seeds else [rival, pair.rule]
            gain = shown(pair.gain) if pair.questions else ""
            p = pair.gain.p
            p_value = "<0.001" if p is not None and p < 0.001 else shown(p, 3)
            figures = [gain, p_value, shown(pair.shuffled_gain), ""]
            if pair.shuffled_gain and pair.gain.value >= 0.5:  # A share of nothing says nothing.
                figures[-1] = f"{np.clip(pair.shuffled_gain.value / pair.gain.value, 0, 1):.0%}"
            rows.append([where, model, *against, verdict, yes_no, *figures])
    if not rows:
        return None
    title = f"Compared on {', '.join(splits)}"
    note = (
        f"Paired, on the questions that both answered. {_OVER_IMAGES} It speaks of these very "
        "models, and not of training them again."
    )
    if design.over_seeds:
        title = f"Against {rival}"
        note = (
            "Paired by question, and by seed where three or more are the same. The 95% interval "
            "covers new questions, which count as whole images or groups, and new seeds if both "
            "rows have several."
        )
    note += " On each set of questions, p is corrected for the number of comparisons (Holm)."
    if any(row[-2] for row in rows):
        note += " A gain that survives shuffling the images did not come from seeing."
    if any(row[5] for row in rows):
        note += " A lead on yes/no questions is real, or only a shift of the threshold."
    header = ["questions", _corner(analysis), "against", "rule", "verdict", "lead on yes/no"]
    header += ["gain", "p", "gain, images shuffled", "share that survives"]
    return Table(name, title, note, header, rows, labels=6).without_empty_columns()


def group_tables(analysis: Analysis, split: str, suffix: str = "") -> Iterator[Table]:
    """Yields the scores by each column. `suffix` ends the tables' names."""
    for column, groups in analysis.splits[split].groups.items():
        note = f"The largest groups first (at most {MOST_GROUPS}). {intervals_note(analysis)}"
        if analysis.splits[split].changes:
            note = f"Extracted answers. {note}"
        header, measures = [column, "questions"], {}
        if "prior" in groups[0]:
            header.insert(1, "prior")
            measures = {"wrongly_prior": "misled", "common": "common", "rare": "rare"}
            note += (
                " After each model: how often it is misled into wrongly giving the prior's answer, "
                "and how often it is right on common and on rare answers."
            )
        labels, rows = len(header) - 1, []
        for model in analysis.judged:
            header += [model.marked, *(f"{model.label}: {title}" for title in measures.values())]
        for group in groups:
            row: list[Cell] = [str(group[key]) for key in ("value", "prior")[:labels]]
            row.append(shown(group["questions"], 0))
            for scores in group["scores"].values():
                row.append(shown(Interval(scores["extracted"], scores["low"], scores["high"])))
                row += [shown(scores.get(measure), 0) for measure in measures]
            rows.append(row)
        examples = [[*map(example_of, group["examples"])] for group in groups]
        title = f"Scores on {split} by {column}"
        yield Table(f"by-{column}{suffix}", title, note, header, rows, labels, examples)
