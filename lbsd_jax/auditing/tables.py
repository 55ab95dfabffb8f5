"""The tables that only outside models have: of wording, of corrections, and for a paper."""

import statistics

from lbsd_jax.analysis.analysis import Analysis
from lbsd_jax.report import paper, tables
from lbsd_jax.report.formats import Table, score_table, shown
from lbsd_jax.scoring.free_form import RULE
from lbsd_jax.scoring.outcomes import DEBIASED

_PRIOR_SOURCES = {
    "train": "The priors are those of the training set.",
    "annotations": "Each image's priors are taken from other images of these annotations.",
}


def score_tables(analysis: Analysis) -> list[Table]:
    """Returns each split's scores, and the benchmark's own figures across them."""
    source = _PRIOR_SOURCES[analysis.design.priors_from]
    made = [tables.scores_table(analysis, s, f"scores-{s}", source) for s in analysis.splits]
    if any(analysis.across.values()):
        rows = [([model.marked], analysis.across[model.label]) for model in analysis.judged]
        title, note = f"{analysis.design.benchmark}'s totals", "Its own figures over its parts."
        made.append(score_table(["model"], rows, "across", title, note))
    return made


def wording_table(analysis: Analysis, split: str) -> Table | None:
    """Returns the commonest replies that extraction scored otherwise, or found no answer in."""
    rows = []
    for label, changed in analysis.splits[split].changes.items():
        name, listed = analysis.models[label].marked, [*changed["commonest"]]
        if changed["changed"]:
            listed.append(("(all that changed)", "", changed["changed"]))
        listed += [(text, "(none found)", count) for text, count in changed["commonest_unknown"]]
        rows += [[name, text[:60], short[:40], shown(count, 0)] for text, short, count in listed]
    note = f"The findings use extracted answers: {RULE}"
    header = ["model", "written", "taken as", "questions"]
    title = f"What extraction changed on {split}"
    return Table(f"changes-{split}", title, note, header, rows, labels=3) if rows else None


def corrections_table(analysis: Analysis, split: str) -> Table | None:
    result, rows = analysis.splits[split], []
    for label, corrected in result.corrections.items():
        score, calibrated = analysis.final_score(split, label), result.calibration.get(label)
        error = shown(calibrated and calibrated.error, 1)
        rows.append([label, "none", "", "", shown(score, 1), "", "", "", error])
        for name, (kind, strengths, score, gain, lead, yes_no, calibrated) in corrected.items():
            auc = yes_no.auc if yes_no else None
            if auc and yes_no and yes_no.ahead == label:
                auc = auc._replace(value=-auc.value)
            figures = [score, gain, lead, auc, calibrated and calibrated.error]
            strength = shown(statistics.median(strengths))
            rows.append([label, name, kind, strength, *(shown(figure, 1) for figure in figures)])
    header = ["model", "correction", "its gain is", "strength", "score", "gain"]
    header += ["lead over the prior shift", "gain in ROC area", "calibration error"]
    note = (
        "In percent, with wording set aside. Each fifth of the images is corrected with the "
        "strength that is best on the others, and the table has the median strength. A gain is "
        "real if it beats the prior shift and, on yes/no questions, raises the area under the ROC "
        "curve within question types. The calibration error is the mean gap between confidence "
        "and accuracy."
    )
    made = Table(f"corrections-{split}", f"Corrections on {split}", note, header, rows, labels=3)
    return made.without_empty_columns() if rows else None


def paper_table(analysis: Analysis) -> str:
    """Returns the LaTeX of outside models' scores, their intervals and the blind controls."""
    design, models, places = analysis.design, analysis.judged, []
    for split, result in analysis.splits.items():
        figures = list(result.by_seed[models[0].label])
        preferred = sorted(figures, key=lambda figure: figure not in ("overall", "f1"))
        preferred = preferred[: 5 if len(analysis.splits) < 3 else 2]
        places += [(split, figure) for figure in figures if figure in preferred]
    bounds = [
        paper.Row(f"{label}, {end}", paper.score_cells(analysis, (DEBIASED, label), places, bound))
        for label in analysis.models
        for end, bound in (("from", "low"), ("to", "high"))
    ]
    blocks = {
        "": paper.model_rows(analysis, list(analysis.models), places),
        "95% interval": bounds,
        "Without the image": paper.control_rows(analysis, design.tests[0], places),
    }
    caption = [f"In percent: {design.metric}.", _PRIOR_SOURCES[design.priors_from]]
    caption += paper.ranking_caption(analysis)
    return paper.paper_table("Model", places, blocks, " ".join(caption), "audit")
