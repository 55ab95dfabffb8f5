"""From a model's outputs on a split to its `Outcomes`, with the controls."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from lbsd_jax.columns import Columns
from lbsd_jax.data.prepared import Dataset
from lbsd_jax.evaluation.outcomes import MAIN, Key, grade
from lbsd_jax.models.pretrained import Params
from lbsd_jax.runs.scores import Scored
from lbsd_jax.tasks.base import Decoded
from lbsd_jax.training.predictor import Predictor


def _ensemble_last(model: str) -> tuple[bool, str]:
    return model == "ensemble", model


class Split:
    """A split that is ready to be answered and graded again and again."""

    def __init__(self, predictor: Predictor, dataset: Dataset, name: str) -> None:
        self._predictor, self._task, self._dataset = predictor, predictor.task, dataset
        self._columns = dataset.splits[name]
        self._examples = predictor.examples(dataset, name)

    def _decoded(self, views: Mapping[str, Mapping[str, Any]]) -> dict[Key, Decoded]:
        return {
            (view, model): self._task.decode(self._examples, models[model])
            for view, models in views.items()
            for model in sorted(models, key=_ensemble_last)
        }

    def headlines(self, params: tuple[Params, ...], reweighted: bool = False) -> dict[str, Any]:
        """Returns each model's main figure."""
        task, outputs = self._task, self._predictor(params, self._examples)["debiased"]
        answers = {key: own.answers for key, own in self._decoded({"": outputs}).items()}
        found = grade(answers, self._columns, task.scorer)
        if reweighted:
            return {
                k[1]: task.scorer.reweighted(found.questions, g) for k, g in found.grades.items()
            }
        return {key[1]: own[task.headline] for key, own in found.figures(task.scorer).items()}

    def _curves(self, classes: Mapping[str, np.ndarray]) -> dict[str, dict[float, Any]]:
        """Grades what each model would answer at each adjustment."""
        task, split, points = self._task, self._columns, self._predictor.adjustments
        grader = task.scorer.grader(split)
        return {
            model: {
                t: task.scorer.summarize(split, grader(task.labels[own]))
                for t, own in zip(points, classes[model].T, strict=True)
            }
            for model in sorted(classes, key=_ensemble_last)
        }

    def score(self, params: tuple[Params, ...], controls: Callable[[Columns], Columns]) -> Scored:
        task, split = self._task, self._columns
        outputs = self._predictor(params, self._examples, final=True)
        views = {"debiased": outputs["debiased"], "fused": outputs["fused"]}
        for view, other in task.perturbed(self._examples).items() if "answer" in split else ():
            views[view] = self._predictor(params, other, final=True)["debiased"]
        decoded = self._decoded(views)
        signals = {
            f"{name}/{model}": own[name][decoded["debiased", model].rows]
            for model, own in outputs["debiased"].items()
            for name in ("confidence", "uncertainty")
        }
        if "gu" in outputs:
            signals["gu"] = outputs["gu"][decoded[MAIN].rows]
        answers = {key: own.answers for key, own in decoded.items()}
        answers |= {("control", name): own for name, own in controls(split).items()}
        for model, likeliest in outputs["likeliest"].items():
            answers["estimated_priors", model] = task.reestimated(split, likeliest)
        outcomes = grade(answers, split, task.scorer)._replace(signals=signals)
        shown = task.illustrations(self._dataset, outcomes, outputs.get("attention"))
        return Scored(outcomes, shown, self._curves(outputs["curve"]) if outcomes.grades else {})


def score_splits(
    predictor: Predictor, params: tuple[Params, ...], dataset: Dataset
) -> dict[str, Scored]:
    """Scores every split but `train`, and the parts that are reported as splits of their own."""
    controls, scored = predictor.task.controls(dataset), {}
    for name, split in dataset.splits.items():
        if name != "train":
            scored[name] = whole = Split(predictor, dataset, name).score(params, controls)
            parts = predictor.task.scorer.parts(name, split).items()
            scored |= {part: Scored(whole.outcomes.take(rows), []) for part, rows in parts}
    return scored
