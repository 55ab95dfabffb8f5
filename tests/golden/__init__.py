"""Numbers from running the reference implementations on made-up inputs, in float64.

Each file names its source repositories and commits. Matrices are in PyTorch's [out, in] layout.
"""

import json
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest


def load(name):
    return json.loads((Path(__file__).parent / f"{name}.json").read_text("utf-8"))


def each_case(name, key="cases"):
    cases = load(name)[key]
    return pytest.mark.parametrize("case", cases, ids=[str(case.get("name")) for case in cases])


def arrays(mapping):
    return {name: jnp.asarray(value) for name, value in mapping.items()}


def close(got, expected, tolerance=1e-9):
    np.testing.assert_allclose(got, expected, rtol=tolerance, atol=tolerance)


def trees_close(got, expected, tolerance=1e-9):
    jax.tree.map(lambda a, b: close(a, b, tolerance), got, expected)


def linear(params, name):
    return {
        "kernel": jnp.array(params[f"{name}.weight"]).T,
        "bias": jnp.array(params[f"{name}.bias"]),
    }


def mlp(params, name):
    return {f"layer_{i}": linear(params, f"{name}.linears.{i}") for i in range(3)}


def mixin_params(params, prefix=""):
    found = {}
    if f"{prefix}smooth_param" in params:
        found["smoothing"] = jnp.array(params[f"{prefix}smooth_param"][0])
    if f"{prefix}bias_lin.weight" in params:
        found["gate"] = linear(params, f"{prefix}bias_lin")
    return found


def updn_words(ids, pad_id):
    """The reference pads with its last id; we pad with 0, and its words start at our 2."""
    ids = np.array(ids)
    return np.where(ids == pad_id, 0, ids + 2)


def weight_norm(params, name):
    found = {
        "kernel": jnp.array(params[f"{name}.weight_v"]).T,
        "bias": jnp.array(params[f"{name}.bias"]),
    }
    return found | {"gain": jnp.array(params[f"{name}.weight_g"]).reshape(())}


def question_params(params):
    gru = {
        f"{side}_{ours}": jnp.array(params[f"q_emb.rnn.{theirs}_{short}_l0"]).T
        for side, short in (("input", "ih"), ("state", "hh"))
        for ours, theirs in (("kernel", "weight"), ("bias", "bias"))
    }
    embedding = jnp.pad(jnp.array(params["w_emb.emb.weight"])[:-1], ((2, 0), (0, 0)))
    return {"embedding": embedding, "gru": gru}


def updn_params(params):
    """Renames the reference's parameters, or their gradients, to a student's."""
    body = {
        "question": question_params(params),
        "attention": {
            "image": weight_norm(params, "v_att.v_proj.main.0"),
            "question": weight_norm(params, "v_att.q_proj.main.0"),
            "score": weight_norm(params, "v_att.linear"),
        },
        "question_net": weight_norm(params, "q_net.main.0"),
        "image_net": weight_norm(params, "v_net.main.0"),
    }
    head = {
        "hidden": weight_norm(params, "classifier.main.0"),
        "output": weight_norm(params, "classifier.main.3"),
    }
    return {"body": body, "head": head, "method": mixin_params(params, "debias_loss_fn.")}


def optimizer(learning_rate=0.002):
    """The published LMH code's."""
    return optax.chain(optax.clip_by_global_norm(0.25), optax.adamax(learning_rate))
