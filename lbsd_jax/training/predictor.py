"""Runs trained students over examples."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from lbsd_jax import console
from lbsd_jax.core.losses import lbsd
from lbsd_jax.core.models.backbone import Params
from lbsd_jax.core.parallel import Parallel, per_example
from lbsd_jax.core.sharding import gathered
from lbsd_jax.core.student import Student
from lbsd_jax.data.batches import Examples, Shard
from lbsd_jax.data.prepared import Dataset
from lbsd_jax.scoring.priors import ADJUSTMENTS
from lbsd_jax.training.devices import Devices
from lbsd_jax.training.feed import feed
from lbsd_jax.training.packing import Packed, pack
from lbsd_jax.training.spec import RunSpec
from lbsd_jax.training.tasks.base import Task
from lbsd_jax.training.tasks.device import OnDevice, best_class

Outputs = dict[str, Any]
_IN_FLIGHT = 4
_TABLE_SHARE = 0.6  # Of a device's free memory, the most that features may take.


def ensemble(one: Float[Array, "*shape"], two: Float[Array, "*shape"]) -> Float[Array, "*shape"]:
    """Returns the logarithm of the mean of two students' probabilities."""
    return jnp.logaddexp(jax.nn.log_softmax(one), jax.nn.log_softmax(two)) - jnp.log(2)


@dataclasses.dataclass(frozen=True, eq=False)
class _Pass:
    """One pass of the students over a shard, as a pure function."""

    task: OnDevice
    top_k: int
    students: tuple[Student, ...]
    devices: Devices
    keep_logits: bool
    with_adjustments: bool  # Whether it can answer at every logit adjustment too.

    def __call__(self, params: tuple[Params, ...], shard: Packed, shared: Any) -> Packed:
        constants, adjustments, wants_curve = shared
        batch: Any = self.task.expand(shard.unpacked(), constants, None)
        outputs, logits = self._run_students(gathered(params), batch)

        def adjusted(logits: Array, strength: Array) -> Array:
            return self.task.adjusted(logits, strength, batch, constants)

        def curve(logits: Array) -> Array:
            return jax.lax.map(lambda strength: best_class(adjusted(logits, strength)), adjustments)

        def no_curve(logits: Array) -> Array:
            return jnp.zeros((len(adjustments), len(logits)), jnp.int32)

        adjustable = not any(student.method.why_not_adjusted for student in self.students)
        for model, unadjusted in logits.items():
            debiased = adjusted(unadjusted, constants["logit_adjustment"])
            outputs["debiased"][model] = self._read_out(debiased, constants)
            if self.with_adjustments and adjustable:
                # It doubles the cost of a pass, and a choice in Python would compile each twice.
                outputs["curve"][model] = jax.lax.cond(wants_curve, curve, no_curve, unadjusted).T
        return pack(Parallel(self.devices.axis_name).gather(outputs), jnp)

    def _run_students(self, params: Sequence[Params], batch: Any) -> tuple[Outputs, Outputs]:
        """Returns the outputs that need no adjustment, and each model's debiased logits."""
        outputs: Outputs = {"fused": {}, "curve": {}, "debiased": {}}
        logits = {}
        for i, student in enumerate(self.students):
            model, encoded = f"student_{i + 1}", student.encode(params[i], batch)
            fused, logits[model] = student.heads(params[i], encoded, batch)
            if student.method.fuses:
                outputs["fused"][model] = self.task.read_out(fused)
            if i == 0 and "attention" in encoded.views:
                outputs["attention"] = encoded.views["attention"].astype(jnp.float16)
        if len(logits) == 2:
            first, second = logits.values()
            outputs["gu"] = per_example(lbsd.generalization_uncertainty(first, second, self.top_k))
            logits["ensemble"] = ensemble(first, second)
        return outputs, logits

    def _read_out(self, logits: Array, constants: Shard) -> Outputs:
        outputs = self.task.read_out(logits)
        outputs["confidence"] = per_example(jax.nn.softmax(logits).max(axis=-1))
        outputs["uncertainty"] = per_example(lbsd.topk_uncertainty(logits, self.top_k))
        if "yes_and_no" in constants:
            outputs["p_yes"] = jax.nn.softmax(logits[:, constants["yes_and_no"]])[:, 0]
        if self.keep_logits:
            outputs["logits"] = logits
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
        fixed = task.on_device(), top_k, self.students, devices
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
        curve: bool = False,
        ranked: bool = False,
        tables: Mapping[str, Any] = {},
    ) -> Outputs:
        """Returns every example's outputs, in the examples' order.

        With `curve`, they include the answers at each logit adjustment; if `ranked`, all logits.
        `tables` are more constants for `OnDevice.adjusted`, or another `logit_adjustment`.
        """
        # A power of two, so that calls with few examples share a few compilations.
        batch_size = min(self.config.batch_size, 1 << (len(examples) - 1).bit_length())
        plan = examples.plan(batch_size, self.devices.count, None)
        tables = {"logit_adjustment": np.float32(self.config.logit_adjustment), **tables}
        constants = self.constants | self.devices.replicate(tables)
        shared = constants, np.array(self.adjustments, np.float32), np.bool(curve)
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
