"""results.json, and the table that a run ends with."""

import shlex
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from lbsd_jax import console
from lbsd_jax.benchmarks.base import reported_as
from lbsd_jax.data.prepared import Dataset
from lbsd_jax.methods.base import METHODS
from lbsd_jax.runs.folder import EXTRA_VIEWS, RESULTS_FORMAT, SELECTIONS, RunFolder, Scored
from lbsd_jax.tasks.base import Task
from lbsd_jax.training import checkpoints
from lbsd_jax.training.predictor import Predictor
from lbsd_jax.training.scoring import score_splits

_SECTIONS = {"debiased": "scores", "control": "controls"}  # Other views keep their names.
_FAR = 10  # Points below the blind prior.
_ROLES = {"holdout": " (ID)", "test_holdout": " (chose the epoch)"}


def _against_the_prior(
    task: Task, dataset: Dataset, scored: Mapping[str, Scored]
) -> dict[str, Any]:
    """Returns what tells seeing from a shifted prior: the dial's curve, and the blind ceiling."""
    inside, outside = reported_as(dataset.name).roles_among(scored)
    wanted = ("holdout", inside, outside)  # A benchmark's usual split may be a part of its test.
    graded = {name: scored[name] for name in wanted if name in scored and scored[name].curves}
    points: dict[str, dict[float, dict[str, float]]] = {}
    for split, own in graded.items():
        for model, curve in own.curves.items():
            for t, figures in curve.items():
                point = points.setdefault(model, {}).setdefault(t, {"adjustment": t})
                point[split] = figures[task.headline]
                if split == outside and "other" in figures:
                    point["other"] = figures["other"]
    found: dict[str, Any] = {"logit_adjustment": task.config.logit_adjustment}
    found["adjustment_curve"] = {model: list(curve.values()) for model, curve in points.items()}
    if "holdout" in graded:
        questions, _, grades, _ = graded["holdout"].outcomes
        own_grades = {model: g for (view, model), g in grades.items() if view == "debiased"}
        found["reweighted_holdout"] = {
            m: task.scorer.reweighted(questions, g) for m, g in own_grades.items()
        }
    if outside in graded:
        found["blind_ceiling"] = task.ceiling(dataset.splits["train"], dataset.splits[outside])
    return found


def write_results(folder: RunFolder, predictor: Predictor, dataset: Dataset) -> dict[str, Any]:
    """Scores the selected checkpoint, as any later evaluation will, and returns the results."""
    config, scorer = predictor.task.config, predictor.task.scorer
    progress, params = checkpoints.read_selected(folder.checkpoints)
    scored = score_splits(predictor, predictor.devices.scatter(params), dataset)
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
    for split, (outcomes, *_) in scored.items():
        for (view, model), figures in outcomes.figures(scorer).items():
            section = results.setdefault(_SECTIONS.get(view, view), {})
            section.setdefault(split, {})[model] = figures
    if predictor.task.has_dial:
        results |= _against_the_prior(predictor.task, dataset, scored)
    if len(progress.history) < config.epochs:  # Its results would mark the run as finished.
        console.warn(
            f"{folder} has {len(progress.history)} of {config.epochs} epochs; nothing is written."
        )
    elif not folder.writable:
        console.warn(f"{folder} is read-only, so nothing is saved.")
    elif predictor.devices.is_main_host:
        folder.finish(results, scored, scorer)
    return results


def _rows(
    results: Mapping[str, Any], split: str, extras: Iterable[str], headline: str
) -> Iterator[list[str]]:
    controls = results["controls"].get(split, {})
    names = {f"student_{i}": f"student {i} ({n})" for i, n in enumerate(results["students"], 1)}
    names |= {control: f"control: {control.replace('_', ' ')}" for control in controls}
    label = split + _ROLES.get(split, "")
    for model, figures in (results["scores"][split] | controls).items():
        beside = (
            results[section].get(split, {}).get(model, {}).get(headline) for section in extras
        )
        values = ("" if value is None else f"{value:.2f}" for value in (*figures.values(), *beside))
        yield [label, names.get(model, model), *values]
        label = ""


def score_rows(results: Mapping[str, Any]) -> list[list[list[str]]]:
    """Returns tables, each with its header first. Splits with the same figures share one."""
    headline = reported_as(results["dataset"]).task.headline
    extras = {section: title for section, title in EXTRA_VIEWS.items() if results.get(section)}
    tables: dict[tuple[str, ...], list[list[str]]] = {}
    for split, models in results["scores"].items():
        header = ("split", "model", *models["student_1"], *extras.values())
        tables.setdefault(header, [[*header]]).extend(_rows(results, split, extras, headline))
    return list(tables.values())


def results_table(results: Mapping[str, Any]) -> str:
    """Returns each split's scores, with the fused and shuffled-image scores and the controls."""
    if not results["scores"]:
        return "No split has answers, so there are predictions and no scores."
    epoch = f"Epoch {results['epoch']}, {SELECTIONS[results['selection']]}."
    if adjustment := results.get("logit_adjustment"):
        epoch += f" With --logit_adjustment={adjustment:g}."
    shown = [console.table(rows, labels=2) for rows in score_rows(results)]
    if reweighted := results.get("reweighted_holdout"):
        shown.append(
            f"Holdout, with each type's answers counting equally: {reweighted['student_1']:.2f}."
        )
    return f"{results['dataset']}: {results['metric']}, in percent. {epoch}\n" + "\n\n".join(shown)


def warn_of_collapse(folder: RunFolder) -> None:
    """Warns if a run does much worse on training's own distribution than a blind guess does."""
    results, name = folder.results(), folder.config.students[0]
    if not (prior := results["controls"].get("holdout", {}).get("prior")):
        return
    score, floor = results["scores"]["holdout"]["student_1"]["overall"], prior["overall"] - _FAR
    if score >= floor:
        return
    curve = results.get("adjustment_curve", {}).get("student_1", [])
    enough = [p for p in curve if p["holdout"] >= prior["overall"] - _FAR / 2]
    remedy = "Train with more --epochs or a larger --joint_size, in a new --workdir."
    if enough:
        point = min(enough, key=lambda p: abs(p["adjustment"]))
        command = (
            f"lbsd evaluate {shlex.quote(str(folder))} --logit_adjustment={point['adjustment']:g}"
        )
        remedy = f"It has turned against the prior: `{command}` gives {point['holdout']:.1f}."
    if METHODS.arguments(name, folder.config.options).get("gate_cap") == 0:
        remedy += f" Training with --{name}.gate_cap=1.3 keeps its gate from overshooting."
    console.warn(
        f"The holdout score of {score:.1f} is far below the {prior['overall']:.1f} of a blind "
        f"guess, so do not trust the test score. {remedy}"
    )
