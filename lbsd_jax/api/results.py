"""results.json, and the table that a run ends with."""

from collections.abc import Mapping
from typing import Any

from lbsd_jax import console, runs
from lbsd_jax.data.prepared import Dataset
from lbsd_jax.training import checkpoints
from lbsd_jax.training.scoring import Predictor, score_splits

_ROLES = {"holdout": " (ID)", "test_holdout": " (chose the epoch)"}


def write_results(folder: runs.RunFolder, predictor: Predictor, dataset: Dataset) -> None:
    """Scores the selected checkpoint, as any later evaluation will."""
    config = predictor.task.config
    progress, params = checkpoints.read_selected(folder.checkpoints)
    sections, scored = score_splits(predictor, predictor.devices.replicate(params), dataset)
    results = {
        "format": runs.RESULTS_FORMAT,
        "dataset": dataset.name,
        "selection": config.select,
        "epoch": progress.best["epoch"] if progress.best else len(progress.history),
        "students": config.students,
        "metric": predictor.task.metric,
    }
    if predictor.devices.leads:
        folder.finish(results | sections, scored)


def results_table(results: Mapping[str, Any], headline: str) -> str:
    """Returns each split's scores, with the fused and shuffled-image scores and the controls."""
    if not results["scores"]:
        return "No split has answers, so there are predictions and no scores."
    names = {f"student_{i}": f"student {i} ({n})" for i, n in enumerate(results["students"], 1)}
    extras = {"fused": "fused", "shuffled_images": "images shuffled"}
    extras = {section: title for section, title in extras.items() if results[section]}
    every = [
        f for models in results["scores"].values() for figures in models.values() for f in figures
    ]
    columns = list(dict.fromkeys(every))
    rows = [["split", "model", *columns, *extras.values()]]
    for split, models in results["scores"].items():
        controls = results["controls"].get(split, {})
        label = split + _ROLES.get(split, "")
        for model, figures in (models | controls).items():
            beside = [results[section].get(split, {}).get(model, {}) for section in extras]
            values = [*map(figures.get, columns), *(found.get(headline) for found in beside)]
            name = (
                f"control: {model.replace('_', ' ')}"
                if model in controls
                else names.get(model, model)
            )
            rows.append([label, name, *("" if v is None else f"{v:.2f}" for v in values)])
            label = ""
    chosen = {
        "last": "the last",
        "holdout": "the best on the holdout",
        "test_holdout": "the best on 10% of test, which is left out of the test score",
    }[results["selection"]]
    title = f"{results['dataset']}: {results['metric']}, in percent. Epoch {results['epoch']}, {chosen}."
    return f"{title}\n{console.table(rows, labels=2)}"
