"""Runs trained students over examples."""

import dataclasses
import itertools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from lbsd_jax import console
from lbsd_jax.data.batches import Examples, Shard
from lbsd_jax.data.prepared import Dataset
from lbsd_jax.losses import lbsd
from lbsd_jax.models.pretrained import Params
from lbsd_jax.tasks.base import Task
from lbsd_jax.tasks.vqa.priors import ADJUSTMENTS
from lbsd_jax.training.devices import Devices
from lbsd_jax.training.feed import feed
from lbsd_jax.training.parts import gathered
from lbsd_jax.training.spec import RunSpec
from lbsd_jax.training.student import Student, per_example

Outputs = dict[str, Any]
_IN_FLIGHT = 4
_TABLE_SHARE = 0.6  # Of a device's free memory, the most that features may take.
_LIKELIEST = 128  # Answers of each question that re-estimated priors can choose from.


def ensemble(one: Float[Array, "*shape"], two: Float[Array, "*shape"]) -> Float[Array, "*shape"]:
    """Returns the logarithm of the mean of two students' probabilities."""
    return jnp.logaddexp(jax.nn.log_softmax(one), jax.nn.log_softmax(two)) - jnp.log(2)


@dataclasses.dataclass(frozen=True, eq=False)
class _Pass:
    """One pass of the students over a shard, as a pure function."""

    task: Task
    top_k: int
    estimate_priors: bool
    students: tuple[Student, ...]
    devices: Devices
    keep_logits: bool
    final: bool

    def __call__(self, params: tuple[Params, ...], shard: Shard, shared: Any) -> Outputs:
        constants, adjustment, adjustments = shared
        task, k = self.task.on_device(), min(self.top_k, self.task.classes)
        batch: Any = task.expand(shard, constants, None)
        logits: dict[str, Array] = {}
        outputs: Outputs = {"fused": {}, "likeliest": {}, "curve": {}, "debiased": {}}
        for i, (student, own) in enumerate(zip(self.students, gathered(params), strict=True), 1):
            model, encoded = f"student_{i}", student.encode(own, batch, {})
            fused, logits[model] = student.heads(own, encoded, batch)
            if student.method.fuses:
                outputs["fused"][model] = task.read_out(fused)
            if self.final and self.estimate_priors:
                best = jax.lax.top_k(fused, min(_LIKELIEST, self.task.classes))
                outputs["likeliest"][model] = dict(zip(("logits", "classes"), best, strict=True))
            if i == 1 and "attention" in encoded.views:
                outputs["attention"] = encoded.views["attention"].astype(jnp.float16)
        if len(logits) == 2:
            first, second = logits.values()
            outputs["gu"] = per_example(lbsd.generalization_uncertainty(first, second, k))
            logits["ensemble"] = ensemble(first, second)
        for model, raw in logits.items():

            def adjusted(t: Array, raw: Array = raw) -> Array:
                return raw - t * batch.get("prior_excess", 0) + constants.get("ruled_out", 0)

            z = adjusted(adjustment)
            outputs["debiased"][model] = task.read_out(z) | {
                "confidence": per_example(jax.nn.softmax(z).max(axis=-1)),
                "uncertainty": per_example(lbsd.topk_uncertainty(z, k)),
                **({"logits": z} if self.keep_logits else {}),
            }
            if self.final and not any(s.method.why_not_adjusted for s in self.students):
                outputs["curve"][model] = jax.lax.map(
                    lambda t: adjusted(t).argmax(-1), adjustments
                ).T
        return self.devices.concatenate(outputs)


class Predictor:
    """Given a data set, it keeps that set's inputs on the device if they fit."""

    def __init__(
        self, spec: RunSpec, task: Task, devices: Devices, dataset: Dataset | None = None
    ) -> None:
        self.config, self.task, self.devices = spec.config, task, devices
        self.students = spec.students(task, devices.mixed_precision)
        forced = spec.config.device_features  # A CPU reads the memory map as fast as a table.
        wanted = devices.free_bytes is not None if forced is None else forced
        table = task.resident(dataset) if dataset and wanted else None
        self.resident = table is not None and (
            forced or not devices.exceeds(table.nbytes, _TABLE_SHARE)
        )
        if self.resident:
            console.say("The features stay on the device.")
        tables = task.constants() | ({"resident": table} if self.resident else {})
        self.constants = devices.replicate(tables)
        self.adjustments = sorted({*ADJUSTMENTS, spec.config.logit_adjustment})
        # The compiled function must not refer to this object, or its tables would outlive it.
        fixed = task, spec.config.top_k, spec.config.estimate_priors, self.students, devices
        self._compiled = {
            mode: devices.compile(_Pass(*fixed, *mode), ("pass", *mode))
            for mode in itertools.product((False, True), repeat=2)
        }

    def examples(self, dataset: Dataset, split: str) -> Examples:
        examples = self.task.examples(dataset, split, self.resident)
        return examples.quick_to_compile() if self.devices.platform == "tpu" else examples

    def __call__(
        self,
        params: tuple[Params, ...],
        examples: Examples,
        final: bool = False,
        *,
        ranked: bool = False,
    ) -> Outputs:
        """Returns every example's outputs, in their own order.

        If `final`, they include the dial's; if `ranked`, the logits of all answers.
        """
        batch_size = min(self.config.batch_size, len(examples))
        plan = examples.plan(batch_size, self.devices.count, None)
        parts: list[Outputs] = []
        dial = np.float32(self.config.logit_adjustment), np.array(self.adjustments, np.float32)
        compiled = self._compiled[ranked, final and self.task.supports_logit_adjustment]
        shards = feed(examples, plan, None, self.devices)
        for shard in console.progress("answering", iterable=shards, total=len(plan)):
            parts.append(compiled(params, shard, (self.constants, *dial)))
            if len(parts) > _IN_FLIGHT:
                parts[-1 - _IN_FLIGHT] = jax.device_get(parts[-1 - _IN_FLIGHT])
        rows = plan.ravel()
        places = np.argsort(rows)[np.sum(rows < 0) :]
        return jax.tree.map(lambda *x: np.concatenate(x)[places], *jax.device_get(parts))
