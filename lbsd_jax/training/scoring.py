"""Runs trained students over splits, and turns their logits into scores and files."""

import dataclasses
import functools
from collections.abc import Callable, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from lbsd_jax import columns, console
from lbsd_jax.columns import Columns
from lbsd_jax.data.batches import Examples, Shard
from lbsd_jax.data.prepared import Dataset
from lbsd_jax.losses import lbsd
from lbsd_jax.models.pretrained import Params
from lbsd_jax.models.products import mixed_precision
from lbsd_jax.runs.folder import Scored
from lbsd_jax.tasks.base import Decoded, Grades, Task
from lbsd_jax.training.devices import Devices
from lbsd_jax.training.feed import feed
from lbsd_jax.training.student import Student, per_example

Outputs = dict[str, Any]
# Where each view's figures stand in results.json.
SECTIONS = {
    "debiased": "scores",
    "fused": "fused",
    "shuffled_images": "shuffled_images",
    "control": "controls",
}
_IN_FLIGHT = 4


def ensemble(
    first: Float[Array, "*shape"], second: Float[Array, "*shape"]
) -> Float[Array, "*shape"]:
    """Returns the logarithm of the mean of two students' probabilities."""
    return jnp.logaddexp(jax.nn.log_softmax(first), jax.nn.log_softmax(second)) - jnp.log(2)


@dataclasses.dataclass(frozen=True)
class Predictor:
    task: Task
    students: tuple[Student, ...]
    devices: Devices
    constants: Mapping[str, Any]
    keep_logits: bool = False  # Whether to keep enough to rank all answers.

    def _step(self, params: tuple[Params, ...], shard: Shard, constants: Any) -> Outputs:
        task, k = self.task, min(self.task.config.top_k, self.task.classes)
        batch = task.expand(shard, constants, None)
        logits: dict[str, Array] = {}
        outputs: Outputs = {"fused": {}}
        for i, (student, own) in enumerate(zip(self.students, params, strict=True), 1):
            with mixed_precision(self.devices.mixed_precision):
                encoded = student.encode(own, batch, {})
                fused, logits[f"student_{i}"] = student.heads(own, encoded, batch)
            if student.method.fuses:
                outputs["fused"][f"student_{i}"] = task.read_out(fused)
            if i == 1 and "attention" in encoded.views:
                outputs["attention"] = encoded.views["attention"].astype(jnp.float16)
        if len(logits) == 2:
            first, second = logits.values()
            outputs["gu"] = per_example(lbsd.generalization_uncertainty(first, second, k))
            logits["ensemble"] = ensemble(first, second)
        outputs["debiased"] = {
            model: task.read_out(z, self.keep_logits)
            | {"confidence": per_example(jax.nn.softmax(z).max(axis=-1))}
            | {"uncertainty": per_example(lbsd.topk_uncertainty(z, k))}
            for model, z in logits.items()
        }
        return self.devices.concatenate(outputs)

    @functools.cached_property
    def _compiled(self) -> Callable[..., Outputs]:
        return self.devices.compile(self._step)

    def __call__(self, params: tuple[Params, ...], examples: Examples) -> Outputs:
        """Returns the outputs of every example, in the examples' own order."""
        batch_size = min(self.task.config.batch_size, len(examples))
        plan = examples.plan(batch_size, self.devices.count, None)
        parts: list[Outputs] = []
        shards = feed(examples, plan, None, self.devices)
        for shard in console.progress("answering", iterable=shards, total=len(plan)):
            parts.append(self._compiled(params, shard, self.constants))
            if len(parts) > _IN_FLIGHT:
                parts[-1 - _IN_FLIGHT] = jax.device_get(parts[-1 - _IN_FLIGHT])
        rows = plan.ravel()
        places = np.argsort(rows)[np.sum(rows < 0) :]
        return jax.tree.map(lambda *x: np.concatenate(x)[places], *jax.device_get(parts))


class Split:
    """A split that is ready to be answered and graded again and again."""

    def __init__(self, task: Task, dataset: Dataset, name: str) -> None:
        self._task, self._dataset, self._columns = task, dataset, dataset.splits[name]
        self._examples = task.examples(dataset, name)
        self._grade = task.grader(self._columns)

    @property
    def has_answers(self) -> bool:
        return self._grade is not None

    def headlines(self, predictor: Predictor, params: tuple[Params, ...]) -> dict[str, float]:
        """Returns each model's main figure."""
        assert self._grade is not None
        task, outputs = self._task, predictor(params, self._examples)["debiased"]
        answers = {
            model: task.decode(self._examples, out).answers for model, out in outputs.items()
        }
        return {
            model: task.summarize(self._columns, self._grade(answers[model]))[task.headline]
            for model in sorted(answers, key=_ensemble_last)
        }

    def _answers(
        self, predictor: Predictor, params: tuple[Params, ...], outputs: Outputs
    ) -> dict[tuple[str, str], Decoded]:
        views = {"debiased": outputs["debiased"], "fused": outputs["fused"]}
        if self._grade:
            perturbed = self._task.perturbed(self._examples).items()
            views |= {view: predictor(params, other)["debiased"] for view, other in perturbed}
        return {
            (view, model): self._task.decode(self._examples, models[model])
            for view, models in views.items()
            for model in sorted(models, key=_ensemble_last)
        }

    def score(
        self,
        predictor: Predictor,
        params: tuple[Params, ...],
        controls: Callable[[Columns], Columns],
    ) -> tuple[Scored, dict[tuple[str, str], Grades]]:
        """Returns what the run keeps of each question, and the grades by view and model."""
        task, outputs = self._task, predictor(params, self._examples)
        decoded, details = self._answers(predictor, params, outputs), task.details(self._columns)
        for model, found in outputs["debiased"].items():
            rows = decoded["debiased", model].rows
            details |= {f"{k}/{model}": found[k][rows] for k in ("confidence", "uncertainty")}
        if "gu" in outputs:
            details["gu"] = outputs["gu"][decoded["debiased", "student_1"].rows]
        answers = {key: found.answers for key, found in decoded.items()}
        answers |= {("control", name): found for name, found in controls(self._columns).items()}
        grades = {key: self._grade(found) for key, found in answers.items()} if self._grade else {}
        details |= {f"answer/{'/'.join(key)}": found for key, found in answers.items()}
        details |= {
            f"score/{'/'.join(k)}": g["score"].astype(np.float32) for k, g in grades.items()
        }
        submission = task.submission(self._columns, answers["debiased", "student_1"])
        shown = task.illustrations(self._dataset, details, outputs.get("attention"))
        return Scored(details, submission, shown), grades


def _ensemble_last(model: str) -> tuple[bool, str]:
    return model == "ensemble", model


def score_splits(
    predictor: Predictor, params: tuple[Params, ...], dataset: Dataset
) -> tuple[dict[str, Any], dict[str, Scored]]:
    """Scores every split but `train`. Returns the sections of results.json, and the details."""
    task = predictor.task
    controls = task.controls(dataset)
    sections: dict[str, Any] = {section: {} for section in SECTIONS.values()}
    scored = {}
    for name, split in dataset.splits.items():
        if name == "train":
            continue
        scored[name], grades = Split(task, dataset, name).score(predictor, params, controls)
        parts: dict[str, Any] = {name: slice(None), **task.parts(name, split)}
        for part, rows in parts.items():
            own = columns.take(split, rows)
            for (view, model), found in grades.items():
                figures = task.summarize(own, columns.take(found, rows))
                sections[SECTIONS[view]].setdefault(part, {})[model] = figures
            if part != name:
                details = columns.take(scored[name].details, rows)
                submission = task.submission(own, details["answer/debiased/student_1"])
                scored[part] = Scored(details, submission, [])
    return sections, scored
