import jax
import numpy as np
import pytest

import lbsd_jax
from experiments.speed import compare, products, workload
from lbsd_jax import core


def test_products_are_counted_with_their_repeats_and_without_unused_ones():
    def function(x, kernel):
        _ = x.T @ x
        return jax.lax.scan(lambda x, _: (x @ kernel, None), x, length=5)[0]

    assert (
        products.flops(
            products.products_of(jax.jit(function).trace(np.ones((2, 3)), np.ones((3, 3))))
        )
        == 5 * 36
    )


def test_the_workload_has_vqa_cps_statistics():
    random = np.random.default_rng(0)
    images = workload.image_numbers(7200, random, workload.QUESTIONS_PER_IMAGE)
    lengths = [len(text.split()) for text in workload.make_questions(images, random)["question"]]
    assert len(set(images)) == 2000
    assert np.mean(lengths) == pytest.approx(6.2, abs=0.1)


@pytest.mark.slow
def test_the_pytorch_baseline_has_our_loss_and_gradient_on_our_weights(tmp_path):
    pytest.importorskip("torch")
    from experiments.speed.pytorch import Baseline, Pair

    config = workload.reference_config(
        question_size=8, joint_size=8, batch_size=16, devices=1, precision="float32"
    )
    ours = compare.Ours(workload.made_up(config, tmp_path, 4, size=8), steps=1)
    shard, params = next(ours.shards()).unpacked(), jax.device_get(ours.trainer.params)
    shard["region_mask"] = np.arange(36) < np.arange(20, 36)[:, None]
    batch, student = (
        ours.trainer.step.expand(shard, ours.trainer.constants, jax.random.key(0)),
        ours.trainer.step.students[0],
    )

    def losses(params):
        passes = [student.apply(own, batch, core.Context()) for own in params]
        each = [
            (passes[i][0] + 2 * lbsd_jax.mutual_loss(passes[i][1], passes[1 - i][1])).mean()
            for i in (0, 1)
        ]
        return sum(each), each

    grads, expected = jax.jit(jax.grad(losses, has_aux=True))(params)
    pair = Pair(params).eval()
    loaded = Baseline(params, "eager float32", config).load(ours.direct_batch(shard))
    found = pair({name: tensor.cpu() for name, tensor in loaded.items()})
    found.sum().backward()
    np.testing.assert_allclose(found.detach(), expected, rtol=1e-5)
    np.testing.assert_allclose(
        pair.students[1].gru.weight_hh_l0.grad.T,
        grads[1]["body"]["question"]["gru"]["state_kernel"],
        atol=1e-5,
    )
