"""A model's calibration and its corrections: as sentences, as a table and as JSON."""

import statistics
from collections.abc import Iterator, Mapping
from typing import Any

from lbsd_jax.evaluation.analysis import Analysis, SplitAnalysis
from lbsd_jax.evaluation.corrections import Correction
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
        sentence = (
            f"The {name} {_FINDINGS[correction.kind]} ({points(correction.over_model.gain)})."
        )
        if correction.over_shift and correction.over_model.gain.sign > 0:
            sentence += f" Its lead over the prior shift is {shown(correction.over_shift, 1)}."
        yield sentence


def table(analysis: Analysis, split: str) -> Table | None:
    result, rows = analysis.splits[split], []
    for label, corrected in result.corrections.items():
        score, calibrated = analysis.final_score(split, label), result.calibration.get(label)
        error = shown(calibrated and calibrated.error, 1)
        rows.append([label, "none", "", "", shown(score, 1), "", "", "", error])
        for name, (kind, strengths, score, over_model, over_shift, calibrated) in corrected.items():
            auc = over_model.yes_no and over_model.yes_no.auc
            if auc and over_model.yes_no and over_model.yes_no.ahead == label:
                auc = auc._replace(value=-auc.value)
            figures = [score, over_model.gain, over_shift, auc, calibrated and calibrated.error]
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


def as_json(corrected: Mapping[str, Correction]) -> dict[str, Any]:
    return {
        name: {
            "kind": kind,
            "strengths": strengths,
            "score": score,
            "gain": over_model.gain,
            "over_prior_shift": over_shift,
            "yes_no": over_model.yes_no and over_model.yes_no._asdict(),
            "calibration": calibrated and calibrated._asdict(),
        }
        for name, (kind, strengths, score, over_model, over_shift, calibrated) in corrected.items()
    }
