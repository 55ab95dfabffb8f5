"""From a model's outputs on a split to its `Outcomes`, with the controls."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from lbsd_jax import columns
from lbsd_jax.analysis import statistics
from lbsd_jax.benchmarks.base import reported_as
from lbsd_jax.columns import Columns
from lbsd_jax.core.models.backbone import Params
from lbsd_jax.data.prepared import Dataset
from lbsd_jax.scoring import adaptation
from lbsd_jax.scoring.outcomes import CONTROL, DEBIASED, MAIN, Key, Share, grade
from lbsd_jax.training.predictor import Predictor
from lbsd_jax.training.runs.scores import Scored
from lbsd_jax.training.tasks.base import Decoded
from lbsd_jax.training.tasks.vqa import Vqa

LABELS = 300  # How many of test's labels the plain model is given, for comparison.


def _ensemble_last(model: str) -> tuple[bool, str]:
    return model == "ensemble", model


class Split:
    """A split that is ready to be answered and graded again and again."""

    def __init__(self, predictor: Predictor, dataset: Dataset, name: str) -> None:
        self._predictor, self._task, self._dataset = predictor, predictor.task, dataset
        self._columns = dataset.splits[name]
        self._examples = predictor.examples(dataset, name)
        self._headline = reported_as(dataset.name).headline

    def _decoded(self, modes: Mapping[str, Mapping[str, Any]]) -> dict[Key, Decoded]:
        return {
            (mode, model): self._task.decode(self._examples, models[model])
            for mode, models in modes.items()
            for model in sorted(models, key=_ensemble_last)
        }

    def headlines(self, params: tuple[Params, ...], reweighted: bool = False) -> dict[str, Any]:
        """Returns each model's main figure."""
        task = self._task
        outputs = self._predictor(params, self._examples, details=False)["debiased"]
        answers = {key: d.answers for key, d in self._decoded({DEBIASED: outputs}).items()}
        questions, _, by_key, _ = grade(answers, self._columns, task.scorer)
        graded = {model: grades for (_, model), grades in by_key.items()}
        if reweighted:
            return {model: task.scorer.reweighted(questions, graded[model]) for model in graded}
        return {m: task.scorer.summarize(questions, graded[m])[self._headline] for m in graded}

    def _curves(self, classes: Mapping[str, np.ndarray]) -> dict[str, dict[float, Any]]:
        """Grades what each model would answer at each strength of logit adjustment."""
        task, split, strengths = self._task, self._columns, self._predictor.adjustments
        grader, curves = task.scorer.grader(split), {}
        for model in sorted(classes, key=_ensemble_last):
            figures = [
                task.scorer.summarize(split, grader(task.labels[c])) for c in classes[model].T
            ]
            curves[model] = dict(zip(strengths, figures, strict=True))
        return curves

    def score(self, params: tuple[Params, ...], controls: Columns) -> Scored:
        """Returns every model's outcomes in every mode, beside those of the controls."""
        task, split = self._task, self._columns
        outputs = self._predictor(params, self._examples, curve=True)
        modes = {DEBIASED: outputs["debiased"], "fused": outputs["fused"]}
        if "answer" in split:
            for mode, examples in task.perturbed(self._examples).items():
                modes[mode] = self._predictor(params, examples, details=False)["debiased"]
        decoded, signals = self._decoded(modes), {}
        for model, output in modes[DEBIASED].items():
            for name in sorted(output.keys() & {"confidence", "uncertainty", "p_yes"}):
                signals[f"{name}/{model}"] = output[name][decoded[DEBIASED, model].rows]
        if "gu" in outputs:
            signals["gu"] = outputs["gu"][decoded[MAIN].rows]
        answers = {key: value.answers for key, value in decoded.items()}
        answers |= {(CONTROL, name): guessed for name, guessed in controls.items()}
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
            scored[name] = Split(predictor, dataset, name).score(params, controls.get(name, {}))
            for part, rows in predictor.task.scorer.parts(name, split).items():
                scored[part] = Scored(scored[name].outcomes.take(rows), [])
    return scored


def score_with_labels(
    predictor: Predictor, params: tuple[Params, ...], dataset: Dataset, name: str
) -> dict[str, Any]:
    """Adapts the model to some of a split's labels, as `lbsd adapt` would, and scores the rest."""
    task, split, features = predictor.task, dataset.splits[name], dataset.features
    assert isinstance(task, Vqa)
    split = split | {"question_type": columns.mapped(task.vocabulary.type_of, split["question"])}
    order = np.random.default_rng(predictor.config.seed).permutation(columns.length(split))
    labelled, rest = (columns.take(split, rows) for rows in np.split(order, [LABELS]))

    def outputs(part: Columns, tables: Mapping[str, Any], ranked: bool) -> Columns:
        examples = task.examples_about(part, features.require(part["image_id"]), features)
        answered = predictor(params, examples.quick_to_compile(), ranked=ranked, tables=tables)
        return answered["debiased"]["student_1"]

    tables: dict[str, Any] = {"offsets": task.no_offsets(), "temperature": np.float32(1)}
    labels = task.labelled(labelled, outputs(labelled, tables, ranked=True)["logits"])
    tables["offsets"] = adaptation.fit_offsets(labels, len(tables["offsets"]))
    grades = task.scorer.grader(rest)(task.labels[outputs(rest, tables, ranked=False)["class"]])
    clusters = columns.factorize(task.scorer.questions(rest)["cluster"])[0]
    _, low, high = statistics.interval(Share(grades["score"]), clusters)
    counts = {"labels": LABELS, "questions": len(clusters)}
    return counts | {"scores": task.scorer.summarize(rest, grades), "low": low, "high": high}
