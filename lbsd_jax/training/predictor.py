"""Runs trained students over examples."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, Float

from lbsd_jax import console
from lbsd_jax.core.losses import lbsd
from lbsd_jax.core.models.backbone import Params
from lbsd_jax.core.parallel import Parallel, per_example
from lbsd_jax.core.sharding import gathered
from lbsd_jax.core.student import Student
from lbsd_jax.data.prepared import Dataset
from lbsd_jax.scoring.priors import ADJUSTMENTS
from lbsd_jax.training.devices import Devices
from lbsd_jax.training.feed import Packed, feed, pack
from lbsd_jax.training.spec import RunSpec
from lbsd_jax.training.tasks.base import Examples, Shard, Task, best_class

Outputs = dict[str, Any]
_IN_FLIGHT = 4
_TABLE_SHARE = 0.6  # Of a device's free memory, the most that features may take.


def ensemble(one: Float[Array, "*shape"], two: Float[Array, "*shape"]) -> Float[Array, "*shape"]:
    """Returns the logarithm of the mean of two students' probabilities."""
    return jnp.logaddexp(jax.nn.log_softmax(one), jax.nn.log_softmax(two)) - jnp.log(2)


def _if_wanted(wanted: Array, compute: Callable[[], Outputs]) -> Outputs:
    """Returns zeros in place of outputs that nobody reads."""
    return jax.lax.cond(wanted, compute, lambda: optax.tree.zeros_like(jax.eval_shape(compute)))


@dataclasses.dataclass(frozen=True, eq=False)
class _Pass:
    """One pass of the students over a shard, as a pure function."""

    task: Task
    top_k: int
    students: tuple[Student, ...]
    devices: Devices
    keep_logits: bool
    with_adjustments: bool  # Whether it can answer at every logit adjustment too.

    def __call__(self, params: tuple[Params, ...], shard: Packed, shared: Any) -> Packed:
        constants, adjustments, (wants_details, wants_curve) = shared
        batch = self.task.expand(shard.unpacked(), constants, None)
        logits, encodings, params = {}, {}, gathered(params)
        for number, (student, weights) in enumerate(zip(self.students, params, strict=True), 1):
            encoded = encodings[f"student_{number}"] = student.encode(weights, batch)
            logits[f"student_{number}"] = student.heads(weights, encoded, batch).debiased
        if len(logits) == 2:
            logits["ensemble"] = ensemble(*logits.values())

        def adjusted(model: str, strength: Array = constants["logit_adjustment"]) -> Array:
            return self.task.adjusted(logits[model], strength, batch, constants)

        def curves() -> Outputs:
            return jax.lax.map(
                lambda s: {m: best_class(adjusted(m, s)) for m in logits}, adjustments
            )

        def details() -> Outputs:
            signals = {model: self._signals(adjusted(model), constants) for model in logits}
            outputs: Outputs = {"debiased": signals, "fused": {}}
            for student, weights, model in zip(self.students, params, encodings, strict=True):
                if student.method.fuses:
                    fused = student.heads(weights, encodings[model], batch).fused
                    outputs["fused"][model] = self.task.read_out(fused)
            if "ensemble" in logits:
                pair = logits["student_1"], logits["student_2"]
                outputs["gu"] = per_example(lbsd.generalization_uncertainty(*pair, self.top_k))
            return outputs

        # Each costs about as much as the models, which a choice in Python would compile again.
        outputs: Outputs = _if_wanted(wants_details, details) | {"curve": {}}
        if self.with_adjustments and not any(s.method.why_not_adjusted for s in self.students):
            outputs["curve"] = jax.tree.map(jnp.transpose, _if_wanted(wants_curve, curves))
        for model in logits:
            outputs["debiased"][model] |= self.task.read_out(adjusted(model))
        if (attention := encodings["student_1"].views.get("attention")) is not None:
            outputs["attention"] = attention.astype(jnp.float16)
        return pack(Parallel(self.devices.axis_name).gather(outputs), jnp)

    def _signals(self, logits: Array, constants: Shard) -> Outputs:
        outputs: Outputs = {"logits": logits} if self.keep_logits else {}
        outputs["confidence"] = per_example(jax.nn.softmax(logits).max(axis=-1))
        outputs["uncertainty"] = per_example(lbsd.topk_uncertainty(logits, self.top_k))
        if "yes_and_no" in constants:
            outputs["p_yes"] = jax.nn.softmax(logits[:, constants["yes_and_no"]])[:, 0]
        return outputs


class Predictor:
    """Answers examples. Given a data set, it keeps its features on the device if they fit."""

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
        top_k = min(spec.config.top_k, task.classes)
        fixed = task, top_k, self.students, devices
        self._scoring = devices.compile(
            _Pass(*fixed, False, task.supports_logit_adjustment), "score"
        )
        self._ranking = devices.compile(_Pass(*fixed, True, False), "rank")

    def examples(self, dataset: Dataset, split: str) -> Examples:
        examples = self.task.examples(dataset, split, self.resident)
        return examples.quick_to_compile() if self.devices.platform == "tpu" else examples

    def __call__(
        self,
        params: tuple[Params, ...],
        examples: Examples,
        *,
        details: bool = True,
        curve: bool = False,
        ranked: bool = False,
        tables: Mapping[str, Any] = {},
    ) -> Outputs:
        """Returns every example's outputs, in the examples' order.

        Without `details`, only the debiased answers are filled in.
        With `curve`, they include the answers at each logit adjustment; if `ranked`, all logits.
        `tables` are more constants for `Task.adjusted`, or another `logit_adjustment`.
        """
        # A power of two, so that calls with few examples share a few compilations.
        batch_size = min(self.config.batch_size, 1 << (len(examples) - 1).bit_length())
        plan = examples.plan(batch_size, self.devices.count, None)
        tables = {"logit_adjustment": np.float32(self.config.logit_adjustment), **tables}
        constants = self.constants | self.devices.replicate(tables)
        shared = constants, np.array(self.adjustments, np.float32), np.array([details, curve])
        compiled = self._ranking if ranked else self._scoring
        shards = feed(examples, plan, None, self.devices)
        batches: list[Packed] = []
        for shard in console.progress("answering", iterable=shards, total=len(plan)):
            batches.append(compiled(params, shard, shared))
            if len(batches) > _IN_FLIGHT:  # Frees the device of older outputs.
                batches[-1 - _IN_FLIGHT] = jax.device_get(batches[-1 - _IN_FLIGHT])
        rows = plan.ravel()
        order = np.argsort(rows)[np.sum(rows < 0) :]  # Padding has negative rows.
        outputs = [batch.fetched() for batch in batches]
        return jax.tree.map(lambda *arrays: np.concatenate(arrays)[order], *outputs)
