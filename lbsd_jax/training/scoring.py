"""From a model's outputs on a split to its `Outcomes`, with the controls."""

from collections.abc import Callable, Mapping
from typing import Any

from lbsd_jax.columns import Columns
from lbsd_jax.data.prepared import Dataset
from lbsd_jax.evaluation.outcomes import MAIN, Key, grade
from lbsd_jax.models.pretrained import Params
from lbsd_jax.runs.folder import Scored
from lbsd_jax.tasks.base import Decoded
from lbsd_jax.training.predictor import Predictor


class Split:
    """A split that is ready to be answered and graded again and again."""

    def __init__(self, predictor: Predictor, dataset: Dataset, name: str) -> None:
        self._predictor, self._task, self._dataset = predictor, predictor.task, dataset
        self._columns = dataset.splits[name]
        self._examples = self._task.examples(dataset, name, predictor.resident)

    def _decoded(self, views: Mapping[str, Mapping[str, Any]]) -> dict[Key, Decoded]:
        return {
            (view, model): self._task.decode(self._examples, models[model])
            for view, models in views.items()
            for model in sorted(models, key=lambda model: (model == "ensemble", model))
        }

    def headlines(self, params: tuple[Params, ...]) -> dict[str, float]:
        """Returns each model's main figure."""
        task, outputs = self._task, self._predictor(params, self._examples)["debiased"]
        answers = {key: own.answers for key, own in self._decoded({"": outputs}).items()}
        figures = grade(answers, self._columns, task.scorer).figures(task.scorer)
        return {model: own[task.headline] for (_, model), own in figures.items()}

    def score(self, params: tuple[Params, ...], controls: Callable[[Columns], Columns]) -> Scored:
        task, split, outputs = self._task, self._columns, self._predictor(params, self._examples)
        views = {"debiased": outputs["debiased"], "fused": outputs["fused"]}
        for view, other in task.perturbed(self._examples).items() if "answer" in split else ():
            views[view] = self._predictor(params, other)["debiased"]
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
        outcomes = grade(answers, split, task.scorer)._replace(signals=signals)
        shown = task.illustrations(self._dataset, outcomes, outputs.get("attention"))
        return Scored(outcomes, shown)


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
