"""results.json, and the table that a run ends with."""

import shlex
from collections.abc import Mapping
from typing import Any

from lbsd_jax import console
from lbsd_jax.analysis import collapse
from lbsd_jax.benchmarks.base import reported_as
from lbsd_jax.data.prepared import NOT_TESTS, Dataset
from lbsd_jax.report.formats import (
    EXTRA_MODES,
    Table,
    as_text,
    control_title,
    score_table,
)
from lbsd_jax.scoring.outcomes import DEBIASED, section_of
from lbsd_jax.training.methods import METHODS
from lbsd_jax.training.predictor import Predictor
from lbsd_jax.training.runs.folder import SELECTIONS, RunFolder
from lbsd_jax.training.runs.scores import RESULTS_FORMAT, Scored, features_in_words
from lbsd_jax.training.scoring import score_splits, score_with_labels
from lbsd_jax.training.tasks.base import Task

_NEAR = 5  # Points below the blind prior.
_LARGE_TEST = 1000  # Questions that are enough to spare some as labels.
_ROLES = {"holdout": "holdout (ID)", "test_holdout": "test_holdout (chose the epoch)"}


def _against_the_prior(
    task: Task, dataset: Dataset, scored: Mapping[str, Scored]
) -> dict[str, Any]:
    """Returns the curves of logit adjustment, the reweighted holdout and the bound."""
    inside, outside = reported_as(dataset.name).roles_among(scored)
    wanted = ("holdout", inside, outside)  # A benchmark's usual split may be a part of its test.
    graded = {name: scored[name] for name in wanted if "answer" in dataset.splits.get(name, ())}
    points: dict[str, dict[float, dict[str, float]]] = {}
    for split, (_, _, curves) in graded.items():
        for model, curve in curves.items():
            for strength, figures in curve.items():
                point = points.setdefault(model, {}).setdefault(strength, {"adjustment": strength})
                point[split] = figures[reported_as(dataset.name).headline]
                if split == outside and "other" in figures:
                    point["other"] = figures["other"]
    results: dict[str, Any] = {"adjustment_curve": {m: [*points[m].values()] for m in points}}
    if "holdout" in graded:
        holdout = graded["holdout"].outcomes
        results["reweighted_holdout"] = {
            model: task.scorer.reweighted(holdout.questions, grades)
            for (mode, model), grades in holdout.grades.items()
            if mode == DEBIASED
        }
    if outside in graded:
        results["blind_ceiling"] = task.ceiling(dataset.splits["train"], dataset.splits[outside])
    return results


def write_results(folder: RunFolder, predictor: Predictor, dataset: Dataset) -> dict[str, Any]:
    """Scores the selected checkpoint, as any later evaluation will, and returns the results.

    Under other settings than the run's own, they are saved as a variant.
    """
    from lbsd_jax.training import checkpoints  # Asking an export must not wait for Orbax.

    config, scorer = predictor.config, predictor.task.scorer
    progress, params = checkpoints.read_selected(folder.checkpoints)
    params = predictor.devices.scatter(params)
    scored = score_splits(predictor, params, dataset)
    results: dict[str, Any] = {
        "format": RESULTS_FORMAT,
        "dataset": dataset.name,
        "selection": config.select,
        "epoch": progress.best["epoch"] if progress.best else len(progress.history),
        "students": list(config.students),
        "metric": scorer.metric,
        **({"ood": dataset.about["ood"]} if "ood" in dataset.about else {}),
        **{section: {} for section in ("scores", "fused", "shuffled_images", "controls")},
    }
    if dataset.store:
        results["features"] = features_in_words(dataset.store.extractor)
    changes = {}
    if config.logit_adjustment != folder.config.logit_adjustment:
        changes = results["variant"] = {"logit_adjustment": config.logit_adjustment}
    results |= collapse.diagnose({split: scored[split].outcomes for split in scored})
    for split, (outcomes, *_) in scored.items():
        for (mode, model), figures in outcomes.figures(scorer).items():
            results.setdefault(section_of(mode), {}).setdefault(split, {})[model] = figures
    if predictor.task.supports_logit_adjustment:
        results["logit_adjustment"] = config.logit_adjustment
        results |= _against_the_prior(predictor.task, dataset, scored)
        is_plain = config.students == ("plain",) and not (config.logit_adjustment or changes)
        for name, table in dataset.splits.items():
            is_large_test = name not in NOT_TESTS and len(table.get("answer", ())) >= _LARGE_TEST
            if is_plain and is_large_test:
                row = score_with_labels(predictor, params, dataset, name)
                results.setdefault("with_labels", {})[name] = row
    if len(progress.history) < config.epochs:  # Its results would mark the run as finished.
        console.warn(
            f"{folder} has {len(progress.history)} of {config.epochs} epochs; nothing is written."
        )
    elif not folder.writable:
        console.warn(f"{folder} is read-only, so nothing is saved.")
    elif predictor.devices.is_main_host:
        folder.finish(results, scored, scorer)
        if changes:
            console.say(f"Saved beside the run's own results, in {folder.variant(changes).path}.")
    return results


def _model_names(results: Mapping[str, Any]) -> dict[str, str]:
    return {f"student_{i}": f"student {i} ({n})" for i, n in enumerate(results["students"], 1)}


def score_tables(results: Mapping[str, Any]) -> list[Table]:
    """Returns the scores and the controls. Splits with the same figures share a table."""
    headline, names = reported_as(results["dataset"]).headline, _model_names(results)
    for model in results.get("collapse", ()):
        names[model] = f"{names.get(model, model)}, collapsed"
    tables: dict[tuple[str, ...], list] = {}
    for split, models in results["scores"].items():
        rows = {names.get(model, model): dict(figures) for model, figures in models.items()}
        for mode, title in EXTRA_MODES.items():
            for model, figures in results.get(mode, {}).get(split, {}).items():
                rows[names.get(model, model)][title] = figures.get(headline)
        for control, figures in results["controls"].get(split, {}).items():
            rows[f"control: {control_title(control)}"] = figures
        if adapted := results.get("with_labels", {}).get(split):
            rows[f"adapted to {adapted['labels']} labels, left out"] = adapted["scores"]
        table = tables.setdefault(tuple(models["student_1"]), [])
        for place, (name, figures) in enumerate(rows.items()):
            table.append((["" if place else _ROLES.get(split, split), name], figures))
    return [score_table(["split", "model"], rows) for rows in tables.values()]


def heading(results: Mapping[str, Any]) -> str:
    """Returns one line on what the scores are."""
    sentences = [f"{results['dataset']}: {results['metric']}, in percent."]
    sentences.append(f"Epoch {results['epoch']}, {SELECTIONS[results['selection']]}.")
    adjustment = results.get("logit_adjustment")
    if adjustment or "logit_adjustment" in results.get("variant", ()):
        sentences.append(f"With --logit_adjustment={adjustment:g}.")
    if "features" in results:
        sentences.append(f"Features: {results['features']}.")
    return " ".join(sentences)


def remarks(results: Mapping[str, Any]) -> list[str]:
    """Returns a sentence on each model that has collapsed, and on the first one's trade-off."""
    names, sentences = _model_names(results), []
    for model, signs in results.get("collapse", {}).items():
        sentences.append(f"Collapsed: {names.get(model, model)} {', and '.join(signs)}.")
    if trade := results.get("trade_off", {}).get("student_1"):
        sentences.append(f"Student 1 {trade}.")
    if "adaptation" in results:
        sentences.append("These scores are from before the model was adapted to a new site.")
    return sentences


def results_table(results: Mapping[str, Any]) -> str:
    """Returns each split's scores, with the fused and shuffled-image scores and the controls."""
    if not results["scores"]:
        return "No split has answers, so there are predictions and no scores."
    shown = [as_text(table) for table in score_tables(results)]
    sentences = remarks(results)
    if reweighted := results.get("reweighted_holdout"):
        score = reweighted["student_1"]
        sentences.insert(0, f"Holdout, with each type's answers counting equally: {score:.2f}.")
    if sentences:
        shown.append("\n".join(sentences))
    return heading(results) + "\n" + "\n\n".join(shown)


def _remedy(folder: RunFolder, results: Mapping[str, Any]) -> str:
    """Returns what is likeliest to give a sound model in the place of a collapsed one."""
    name = folder.config.students[0]
    remedy = "Train with more --epochs or another --learning_rate, in a new --workdir."
    prior = results["controls"].get("holdout", {}).get("prior")
    if prior and results["scores"]["holdout"]["student_1"]["overall"] < prior["overall"] - _NEAR:
        curve = results.get("adjustment_curve", {}).get("student_1", [])
        if enough := [point for point in curve if point["holdout"] >= prior["overall"] - _NEAR]:
            point = min(enough, key=lambda point: abs(point["adjustment"]))
            flag = f"--logit_adjustment={point['adjustment']:g}"
            remedy = (
                f"It has turned against the prior: `lbsd evaluate {shlex.quote(str(folder))} "
                f"{flag}` gives {point['holdout']:.2f} on the holdout."
            )
    if METHODS.arguments(name, folder.config.options).get("gate_cap") == 0:
        remedy += f" Training with --{name}.gate_cap=1.3 keeps its gate from overshooting."
    return remedy


def warn_of_collapse(folder: RunFolder) -> None:
    """Warns, with a remedy, if a run's first student has collapsed."""
    results = folder.explained_results()
    if signs := results.get("collapse", {}).get("student_1"):
        console.warn(
            f"This run has collapsed: it {', and '.join(signs)}. {_remedy(folder, results)}"
        )
