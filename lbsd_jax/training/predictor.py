"""Runs trained students over examples."""

import math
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
from lbsd_jax.training.devices import Devices
from lbsd_jax.training.feed import feed
from lbsd_jax.training.spec import RunSpec
from lbsd_jax.training.student import per_example

Outputs = dict[str, Any]
_IN_FLIGHT = 4


def ensemble(one: Float[Array, "*shape"], two: Float[Array, "*shape"]) -> Float[Array, "*shape"]:
    """Returns the logarithm of the mean of two students' probabilities."""
    return jnp.logaddexp(jax.nn.log_softmax(one), jax.nn.log_softmax(two)) - jnp.log(2)


class Predictor:
    """Given a data set, it keeps that set's inputs on the device if they fit.

    Without one it serves single questions, and keeps their logits to rank all answers.
    """

    def __init__(
        self, spec: RunSpec, task: Task, devices: Devices, dataset: Dataset | None = None
    ) -> None:
        self.task, self.devices, self._for_one = task, devices, dataset is None
        self.students = spec.students(task, devices.mixed_precision)
        free = {None: devices.free_bytes, True: math.inf, False: 0}[spec.config.device_features]
        table = task.resident(dataset) if dataset and free else None
        self.resident = table is not None and table.nbytes <= free
        if self.resident:
            console.say("The features stay on the device.")
        tables = task.constants() | ({"resident": table} if self.resident else {})
        self.constants = devices.replicate(tables)
        self._compiled = devices.compile(self._step)

    def _step(self, params: tuple[Params, ...], shard: Shard, constants: Any) -> Outputs:
        task, k = self.task.on_device(), min(self.task.config.top_k, self.task.classes)
        batch = task.expand(shard, constants, None)
        logits: dict[str, Array] = {}
        outputs: Outputs = {"fused": {}}
        for i, (student, own) in enumerate(zip(self.students, params, strict=True), 1):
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
            model: task.read_out(z)
            | ({"logits": z} if self._for_one else {})
            | {"confidence": per_example(jax.nn.softmax(z).max(axis=-1))}
            | {"uncertainty": per_example(lbsd.topk_uncertainty(z, k))}
            for model, z in logits.items()
        }
        return self.devices.concatenate(outputs)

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
