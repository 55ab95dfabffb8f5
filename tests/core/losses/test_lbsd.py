import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from lbsd_jax import generalization_uncertainty, mutual_loss, topk_entropy, topk_uncertainty

# Halves, so that ties are common and a shift is exact.
halves = st.integers(-400, 400).map(lambda n: n / 2) | st.sampled_from([0.0, 1.0])
finite = arrays(np.float32, (4, 6), elements=halves)
with_zeros = arrays(np.float32, (4, 6), elements=halves | st.just(-np.inf)).filter(
    lambda z: np.isfinite(z).any(axis=1).all()
)
ks = st.sampled_from([2, 3, 6])


def logs(*probabilities):
    return jnp.log(jnp.array([probabilities]))


@pytest.mark.parametrize(
    ("probabilities", "k", "expected"),
    [
        ((0.5, 0.25, 0.25), 2, 0.9183),
        ((0.5, 0.25, 0.25), 3, 0.9464),
        ((0.5, 0.5, 0.0), 2, 1),
        ((0.5, 0.5, 0.0), 3, 0.6309),
        ((0.0, 1.0, 0.0), 3, 0),
    ],
)
def test_the_papers_examples(probabilities, k, expected):
    np.testing.assert_allclose(topk_uncertainty(logs(*probabilities), k), [expected], atol=5e-5)


def test_entropy_is_in_nats_and_ignores_the_tail():
    np.testing.assert_allclose(topk_entropy(logs(0.1, 0.4, 0.1, 0.4), 2), [np.log(2)], rtol=1e-6)


def test_gu_is_e_between_a_sure_student_and_a_guessing_one():
    gu = generalization_uncertainty(logs(1.0, 0.0, 0.0), jnp.zeros((1, 3)))
    np.testing.assert_allclose(gu, [np.e], rtol=1e-6)


def test_a_sure_peer_costs_a_guessing_student_e_log_three():
    student, peer = jnp.zeros((1, 3)), logs(1.0, 0.0, 0.0)
    np.testing.assert_allclose(mutual_loss(student, peer, use_gu=False), [np.log(3)], rtol=1e-6)
    np.testing.assert_allclose(mutual_loss(student, peer), [np.e * np.log(3)], rtol=1e-6)


def test_js_is_log_two_between_disjoint_students():
    js = mutual_loss(logs(1.0, 0.0, 0.0), logs(0.0, 1.0, 0.0), divergence="js")
    np.testing.assert_allclose(js, [np.log(2)], rtol=1e-6)


def test_the_gradient_is_gu_times_the_difference_of_probabilities():
    student, peer = jax.random.normal(jax.random.key(0), (2, 3, 5))
    to_student, to_peer = jax.grad(lambda *z: mutual_loss(*z).sum(), (0, 1))(student, peer)
    gu = generalization_uncertainty(student, peer)[:, None]
    expected = gu * (jax.nn.softmax(student) - jax.nn.softmax(peer))
    np.testing.assert_allclose(to_student, expected, atol=1e-6)
    assert not to_peer.any()


@pytest.mark.parametrize("k", [0, 1, 4])
def test_k_must_lie_between_two_and_the_classes(k):
    with pytest.raises(ValueError, match="between 2 and the 3 classes"):
        topk_uncertainty(jnp.zeros((1, 3)), k)


@given(with_zeros, with_zeros, ks)
def test_ranges_and_symmetry(first, second, k):
    assert ((topk_uncertainty(first, k) >= 0) & (topk_uncertainty(first, k) <= 1)).all()
    gu = generalization_uncertainty(first, second, k)
    assert ((gu >= 1) & (gu <= np.e + 1e-6)).all()
    np.testing.assert_array_equal(gu, generalization_uncertainty(second, first, k))
    js = mutual_loss(first, second, use_gu=False, divergence="js")
    assert ((js >= -1e-6) & (js <= np.log(2) + 1e-6)).all()
    np.testing.assert_allclose(
        js, mutual_loss(second, first, use_gu=False, divergence="js"), atol=1e-6
    )


@given(with_zeros, halves, st.permutations(range(6)), ks)
def test_shift_and_order_do_not_matter(logits, shift, order, k):
    moved = topk_uncertainty(logits[:, order] + np.float32(shift), k)
    np.testing.assert_allclose(moved, topk_uncertainty(logits, k), atol=1e-6)


@given(halves, ks)
def test_a_tie_is_wholly_uncertain(value, k):
    np.testing.assert_allclose(topk_uncertainty(jnp.full((1, 6), value), k), 1, rtol=1e-6)


@given(with_zeros, st.sampled_from(["kl", "js"]))
def test_a_student_has_nothing_to_learn_from_itself(logits, divergence):
    np.testing.assert_allclose(mutual_loss(logits, logits, divergence=divergence), 0, atol=1e-6)


@given(with_zeros, finite, ks)
def test_gradients_are_finite(sparse, dense, k):
    def total(sparse, dense):
        losses = mutual_loss(dense, sparse, k=k) + mutual_loss(sparse, sparse, k=k)
        return (
            losses + topk_entropy(sparse, k) + mutual_loss(sparse, sparse[::-1], divergence="js")
        ).sum()

    value, grads = jax.value_and_grad(total, (0, 1))(sparse, dense)
    assert np.isfinite(value) and np.isfinite(grads).all()
