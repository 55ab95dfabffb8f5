"""LBSD on the built-in scenes, in your own loop: python -m experiments.own_loop DIR [EPOCHS]"""

import functools
import sys
from pathlib import Path

import jax
import numpy as np
import optax
import orbax.checkpoint as ocp

from experiments import scenes
from lbsd_jax import core

train, test, words = scenes.as_arrays()  # Each split has words, regions, targets and types.
train["prior"] = np.asarray(core.type_prior(train["types"], train["targets"]))[train["types"]]

model = core.UpDn(words, train["targets"].shape[1], word_size=64, question_size=64, joint_size=128)
optimizer = optax.chain(optax.clip_by_global_norm(0.25), optax.adamax(2e-3))
students = (core.Student(model, core.LMH(gate_cap=1.3), optimizer),) * 2  # Two make it LBSD.

key, devices = jax.random.key(0), jax.local_device_count()
size = 128 // devices * devices
state = core.init_state(key, jax.tree.map(lambda x: x[:1], train), students=students)
one_device = functools.partial(core.train_step, students=students, axis_name="devices")
step = jax.pmap(one_device, "devices", in_axes=(None, 0, None), out_axes=None)

with ocp.CheckpointManager(Path(sys.argv[1]).absolute()) as checkpoints:
    if epochs_done := checkpoints.latest_step() or 0:
        state = checkpoints.restore(epochs_done, args=ocp.args.StandardRestore(state))
    for epoch in range(epochs_done, int(sys.argv[2]) if sys.argv[2:] else 20):
        order = np.random.default_rng(epoch).permutation(len(train["words"]))
        batches = order[: len(order) // size * size].reshape(-1, devices, size // devices)
        for number, rows in enumerate(batches, epoch * len(batches)):
            batch = {name: array[rows] for name, array in train.items()}
            state, metrics = step(state, batch, jax.random.fold_in(key, number))
        print(f"Epoch {epoch + 1}: loss {metrics['loss_1']:.3f}, GU {metrics['gu']:.3f}")
        checkpoints.save(epoch + 1, args=ocp.args.StandardSave(state))

is_right = core.predict(state, test, students=students).argmax(-1) == test["targets"].argmax(-1)
print("Each student's test accuracy:", 100 * is_right.mean(axis=1))
