"""A model's calibration and its corrections, as sentences and as a table."""

import statistics
from collections.abc import Iterator

from lbsd_jax.analysis.analysis import Analysis, SplitAnalysis
from lbsd_jax.report.formats import Table, points, shown

_FINDINGS = {
    "real": "helps, by a real gain",
    "shift": "helps, but only as a shift of its answers",
    "unknown": "helps, by what could be a real gain or a shift",
    "none": "does not clearly help",
    "worse": "does harm",
}


def sentences(result: SplitAnalysis, label: str) -> Iterator[str]:
    if calibrated := result.calibration.get(label):
        yield (
            f"On the {calibrated.questions:,} questions with probabilities, it is "
            f"{calibrated.confidence:.0f}% sure on average, and {calibrated.accuracy:.0f}% right. "
            f"Its calibration error is {calibrated.error:.1f} points."
        )
    for name, correction in result.corrections.get(label, {}).items():
        sentence = f"The {name} {_FINDINGS[correction.kind]} ({points(correction.gain)})."
        if correction.over_prior_shift and correction.gain.sign > 0:
            sentence += (
                f" Its lead over the prior shift is {shown(correction.over_prior_shift, 1)}."
            )
        yield sentence


def table(analysis: Analysis, split: str) -> Table | None:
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
            strength = f"{statistics.median(strengths):.2f}"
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
