"""results.json, and the table that a run ends with."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from lbsd_jax import console
from lbsd_jax.benchmarks.base import reported_as
from lbsd_jax.data.prepared import Dataset
from lbsd_jax.runs.folder import RESULTS_FORMAT, RunFolder
from lbsd_jax.training import checkpoints
from lbsd_jax.training.predictor import Predictor
from lbsd_jax.training.scoring import score_splits

_SECTIONS = {"debiased": "scores", "control": "controls"}  # Other views keep their names.
_EXTRAS = {"fused": "fused", "shuffled_images": "images shuffled"}
_SELECTIONS = {
    "last": "the last",
    "holdout": "the best on the holdout",
    "test_holdout": "the best on 10% of test, which is left out of the test score",
}
_ROLES = {"holdout": " (ID)", "test_holdout": " (chose the epoch)"}


def write_results(folder: RunFolder, predictor: Predictor, dataset: Dataset) -> dict[str, Any]:
    """Scores the selected checkpoint, as any later evaluation will, and returns the results."""
    config, scorer = predictor.task.config, predictor.task.scorer
    progress, params = checkpoints.read_selected(folder.checkpoints)
    scored = score_splits(predictor, predictor.devices.replicate(params), dataset)
    results: dict[str, Any] = {
        "format": RESULTS_FORMAT,
        "dataset": dataset.name,
        "selection": config.select,
        "epoch": progress.best["epoch"] if progress.best else len(progress.history),
        "students": list(config.students),
        "metric": scorer.metric,
        **{section: {} for section in ("scores", *_EXTRAS, "controls")},
    }
    for split, (outcomes, _) in scored.items():
        for (view, model), figures in outcomes.figures(scorer).items():
            results[_SECTIONS.get(view, view)].setdefault(split, {})[model] = figures
    if len(progress.history) < config.epochs:  # Its results would mark the run as finished.
        console.warn(
            f"{folder} has {len(progress.history)} of {config.epochs} epochs; nothing is written."
        )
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


def results_table(results: Mapping[str, Any]) -> str:
    """Returns each split's scores, with the fused and shuffled-image scores and the controls."""
    if not results["scores"]:
        return "No split has answers, so there are predictions and no scores."
    headline = reported_as(results["dataset"]).task.headline
    extras = {section: title for section, title in _EXTRAS.items() if results[section]}
    tables: dict[tuple[str, ...], list[list[str]]] = {}  # Splits with the same figures share one.
    for split, models in results["scores"].items():
        header = ("split", "model", *models["student_1"], *extras.values())
        tables.setdefault(header, []).extend(_rows(results, split, extras, headline))
    epoch = f"Epoch {results['epoch']}, {_SELECTIONS[results['selection']]}."
    shown = (console.table([header, *rows], labels=2) for header, rows in tables.items())
    return f"{results['dataset']}: {results['metric']}, in percent. {epoch}\n" + "\n\n".join(shown)
