from functools import partial

import jax
import jax.numpy as jnp
import optax
import pytest

import lbsd_jax
from lbsd_jax import core
from tests import golden

REFERENCE = golden.load("vqa/updn")


def student(method):
    model = core.UpDn(words=14, answers=7, word_size=5, question_size=6, joint_size=6)
    return core.Student(model, method, golden.optimizer())


def batch(number):
    x = golden.arrays(REFERENCE["batches"][number])
    words = golden.updn_words(x["q"], 12)
    return {"regions": x["v"], "words": words, "targets": x["labels"], "prior": x["bias"]}


@golden.each_case("vqa/updn", "runs")
def test_three_clipped_adamax_steps_match_the_reference(case, float64):
    learner = student(core.Plain() if case["kind"] == "plain" else core.LMH())
    params = golden.updn_params(REFERENCE["params"] | case["loss_params"])
    advance, states = jax.jit(partial(core.train_step, students=[learner])), [learner.start(params)]
    gradient = jax.jit(jax.grad(lambda p, b: learner.apply(p, b, core.Context())[0].mean()))
    for number, expected in enumerate(case["steps"]):
        golden.trees_close(
            gradient(states[0].params, batch(number)), golden.updn_params(expected["grads"])
        )
        states, metrics = advance(states, batch(number), None)
        golden.close(metrics["loss_1"], expected["loss"])
        golden.close(metrics["grad_norm_1"], expected["grad_norm"])
        golden.trees_close(states[0].params, golden.updn_params(expected["params_after"]))
    golden.close(core.predict(states, batch(0), students=[learner])[0], case["final_logits_batch0"])


@pytest.mark.parametrize(
    ("order", "options"),
    [
        ("simultaneous", {}),
        ("sequential", {}),
        ("simultaneous", {"divergence": "js", "use_gu": False}),
    ],
)
def test_a_pair_follows_equations_11_and_12(order, options, float64):
    pair, data = (student(core.LMH()), student(core.Reweight())), batch(0)
    first = golden.updn_params(REFERENCE["params"] | REFERENCE["runs"][1]["loss_params"])
    second = jax.tree.map(jnp.sin, golden.updn_params(REFERENCE["params"]))
    advance = jax.jit(partial(core.train_step, students=pair, update_order=order, **options))
    states, _ = advance([pair[0].start(first), pair[1].start(second)], data, None)

    def by_hand(i, params, peer_params):
        def loss(params):
            task, logits, _ = pair[i].apply(params, data, core.Context())
            peer = pair[1 - i].predict(peer_params, data).debiased
            return (task + 2 * lbsd_jax.mutual_loss(logits, peer, **options)).mean()

        optimizer = golden.optimizer()
        updates, state = optimizer.update(jax.grad(loss)(params), optimizer.init(params))
        return optax.apply_updates(params, updates), state[1][0].mu

    by_hand = jax.jit(by_hand, static_argnums=0)
    new_first = by_hand(0, first, second)
    new_second = by_hand(1, second, new_first[0] if order == "sequential" else first)
    golden.trees_close([(s.params, s.optimizer[1][0].mu) for s in states], [new_first, new_second])
