"""The tables that any analysis has, whether of runs or of outside models."""

from collections.abc import Iterator, Sequence

import numpy as np

from lbsd_jax.analysis.analysis import RULES, Analysis
from lbsd_jax.analysis.groups import MOST_GROUPS
from lbsd_jax.analysis.statistics import Interval
from lbsd_jax.analysis.verdicts import MATTERS
from lbsd_jax.report.examples import example_lines
from lbsd_jax.report.formats import Figures, Table, control_title, p_value, score_table, shown
from lbsd_jax.scoring.free_form import RULE
from lbsd_jax.scoring.outcomes import BLANK, BOUND, CONTROL, DEBIASED, SHUFFLED
from lbsd_jax.training.runs.folder import EXTRA_VIEWS

OVER_SEEDS = (
    "Mean over seeds, with a 95% interval that covers new seeds and new questions. With one seed, "
    "it covers only new questions."
)
_OVER_IMAGES = "In brackets is the 95% interval, which covers the choice of images."
PRIOR_SOURCES = {
    "train": "The priors are those of the training set.",
    "annotations": "Each image's priors are taken from other images of these annotations.",
}
_MEASURES = {
    "wrongly_prior": "the prior's answer, where that is wrong",
    "wrongly_other": "any one other wrong answer",
    "prior_over_other": "lean on the prior (their difference)",
    "common": "right on common answers",
    "rare": "right on rare answers",
    "says_prior": "answers that are the prior's",
    "wrong_is_prior": "wrong answers that are the prior's",
    "wrong_is_prior_by_chance": "the same, by chance",
    "over_best_fixed": "lead over the best fixed answers",
    "over_blind_model": "lead over the blind model",
    "over_question_only": "lead over the question-only control",
    SHUFFLED: "score, images shuffled",
    f"over_{SHUFFLED}": "points lost to shuffling",
    f"same_{SHUFFLED}": "answers unchanged by shuffling",
    BLANK: "score, blank image",
    f"over_{BLANK}": "points lost to a blank image",
    f"same_{BLANK}": "answers unchanged by a blank image",
    "pairs_both_right": "pairs with both right",
    "pairs_same_answer": "pairs with one answer to both",
}


def _intervals_note(analysis: Analysis) -> str:
    return OVER_SEEDS if analysis.design.over_seeds else _OVER_IMAGES


def _corner(analysis: Analysis) -> str:
    return "method" if analysis.design.over_seeds else "model"


def controls_of(analysis: Analysis, split: str) -> list[str]:
    """Returns the controls to show. Without training's priors, the prior is the held-out one."""
    names = analysis.splits[split].controls
    if analysis.design.priors_from == "train":
        return names
    return [name for name in names if name != "held_out_prior"]


def _model_figures(analysis: Analysis, split: str, label: str) -> Figures:
    """Returns a model's figures, and then its headline figure in every other view."""
    result, headline = analysis.splits[split], analysis.design.headline
    figures: Figures = {**result.scores[DEBIASED, label]}
    if analysis.design.over_seeds:
        figures[f"median {headline}"] = float(np.median(result.by_seed[label][headline]))
    if ("extracted", label) not in result.scores:
        for view, title in EXTRA_VIEWS.items():
            figures[title] = result.scores.get((view, label), {}).get(headline)
        return figures
    figures |= {rule: result.scores[rule, label][headline].value for rule in RULES}
    for view, title in ((SHUFFLED, "extracted, shuffled"), (BLANK, "extracted, blank image")):
        score = result.diagnosis[label].get(view)
        figures[title] = score.value if score else None
    return figures


def scores_table(analysis: Analysis, split: str, name: str, remark: str = "") -> Table:
    """Returns every model's figures on a split, above those of the controls."""
    design, result, rows = analysis.design, analysis.splits[split], []
    for label, model in analysis.models.items():
        seeds = str(len(model.seeds)) if design.over_seeds else ""
        rows.append(([model.marked, seeds], _model_figures(analysis, split, label)))
    note = f"In percent: {design.metric}. {_intervals_note(analysis)} {remark}".strip()
    blind = {f"control: {control_title(c)}": (CONTROL, c) for c in controls_of(analysis, split)}
    if (BOUND, "best_fixed") in result.scores and result.about["types_are_coarse"]:
        blind["bound: best fixed answers"] = (BOUND, "best_fixed")
        note += " The bound chooses one answer for each question type with the truth in hand."
    for title, key in blind.items():
        rows.append(([title, ""], {k: score.value for k, score in result.scores[key].items()}))
    title = f"Scores on {split} ({result.about['questions']:,} questions)"
    return score_table([_corner(analysis), "seeds"], rows, name, title, note)._replace(labels=1)


def across_table(analysis: Analysis) -> Table | None:
    """Returns the benchmark's own figures over all its splits, if it has any."""
    if not any(analysis.across.values()):
        return None
    rows = [([model.marked], analysis.across[label]) for label, model in analysis.models.items()]
    title = f"{analysis.design.benchmark}'s totals"
    return score_table(
        ["model"], rows, "across", title, "The benchmark's own figures over its parts."
    )


def wording_tables(analysis: Analysis, split: str) -> Iterator[Table]:
    """Yields outside models' scores under the looser rules, and what extraction changed."""
    result, scores, changes = analysis.splits[split], [], []
    for label, changed in result.changes.items():
        name = analysis.models[label].marked
        scores += [([name, rule], result.scores[rule, label]) for rule in RULES]
        listed = [(written, short[:40], count) for written, short, count in changed["commonest"]]
        if changed["changed"]:
            listed.append(("(all that changed)", "", changed["changed"]))
        listed += [(text, "(none found)", count) for text, count in changed["commonest_unknown"]]
        changes += [[name, written[:60], short, f"{count:,}"] for written, short, count in listed]
    if scores:
        note = (
            "normalised: VQA's normalisation of case, punctuation, articles and numbers, always on "
            f"both sides. extracted: {RULE} The findings use extracted answers."
        )
        title = f"Under looser rules, on {split}"
        yield score_table(["model", "rule"], scores, f"rules-{split}", title, note)
    if changes:
        note = (
            "The commonest answers whose score it changed, and those in which it found no answer."
        )
        header = ["model", "written", "taken as", "questions"]
        title = f"What extraction changed on {split}"
        yield Table(f"changes-{split}", title, note, header, changes, labels=3)


def verdict_table(analysis: Analysis, split: str) -> Table | None:
    """Returns each model's three verdicts, and the effects that they rest on."""
    result, rows = analysis.splits[split], []
    if "types_are_coarse" not in result.about:
        return None
    for model in analysis.judged:
        verdicts = result.verdicts[model.label]
        answers = [verdict.answer if verdict.effect else "not tested" for verdict in verdicts]
        rows.append([model.marked, *answers, *(shown(verdict.effect, 1) for verdict in verdicts)])
    header = [_corner(analysis), "beats blind guesses", "leans on the prior", "uses the image"]
    header += ["lead over the best blind guess", "lean", "lost to the probe"]
    note = (
        f"Effects are in points. {_intervals_note(analysis)} No means that the interval rules out "
        f"an effect of {MATTERS} points, and unknown that it neither shows one nor rules it out."
    )
    table = Table(f"verdicts-{split}", f"Verdicts on {split}", note, header, rows, labels=4)
    return table.without_empty_columns()


def diagnosis_table(analysis: Analysis, split: str) -> Table | None:
    """Returns what each model makes of the prior and of the image, with a row for each measure."""
    diagnoses, rows = analysis.splits[split].diagnosis, []
    for measure, title in _MEASURES.items():
        cells = [shown(diagnosis.get(measure), 1) for diagnosis in diagnoses.values()]
        if any(cells):
            rows.append([title, *cells])
    note = (
        f"In percent. {_intervals_note(analysis)} An answer is common if its question type has it "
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
        for pair in analysis.splits[split].comparisons:
            where = f'{split}, "{pair.subset}"' if pair.subset else split
            verdict, shuffled, share = pair.verdict, "", ""
            if pair.unbeaten:
                verdict += f", but not than {control_title(pair.unbeaten, in_sentence=True)}"
            if pair.shuffled_gain is not None:
                shuffled = f"{pair.shuffled_gain:+.2f}"
                if pair.gain.value >= 0.5:  # A share of a gain that is about zero means nothing.
                    share = f"{max(pair.shuffled_gain, 0) / pair.gain.value:.0%}"
            model, rival = analysis.models[pair.model].marked, analysis.models[pair.against].marked
            against = ["", ""] if design.over_seeds else [rival, pair.rule]
            gain = shown(pair.gain) if pair.questions else ""
            labels = [where, model, *against, verdict, pair.yes_no.kind if pair.yes_no else ""]
            if pair.yes_no and pair.yes_no.kind != "none":
                labels[-1] = f"{pair.yes_no.ahead}: {pair.yes_no.kind}"
            rows.append([*labels, gain, p_value(pair.gain.p), shuffled, share])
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
            "Paired by question, and by seed where the seeds are the same. The 95% interval covers "
            "new questions, which count as whole images or groups, and new seeds if both rows have "
            "several."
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
        note = f"The largest groups first (at most {MOST_GROUPS}). {_intervals_note(analysis)}"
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
            row = [*(str(group[key]) for key in ("value", "prior")[:labels])]
            row.append(f"{group['questions']:,}")
            for scores in group["scores"].values():
                row.append(shown(Interval(scores["extracted"], scores["low"], scores["high"])))
                row += [shown(scores.get(measure), 0) for measure in measures]
            rows.append(row)
        examples = [example_lines(group["examples"]) for group in groups]
        title = f"Scores on {split} by {column}"
        yield Table(f"by-{column}{suffix}", title, note, header, rows, labels, examples)
