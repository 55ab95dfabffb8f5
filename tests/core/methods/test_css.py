import jax
import jax.numpy as jnp
import numpy as np
import pytest

from lbsd_jax import core
from lbsd_jax.core.methods import css
from lbsd_jax.core.models import updn
from lbsd_jax.training.tasks.vqa_examples import VqaExamples
from tests import golden
from tests.core.models.test_updn import Regions

REFERENCE = golden.load("vqa/css_step")
BACKBONE = core.UpDn(words=13, answers=12, word_size=4, question_size=6, joint_size=6)


def reference_softmax(scores, mask):
    """The reference's masked softmax, which depends on the whole batch."""
    if mask is None:
        return jax.nn.softmax(scores)
    weights = mask * jnp.exp(scores - scores.max())
    return weights / (weights.sum(axis=-1, keepdims=True) + 1e-5)


def context():
    params = golden.updn_params(REFERENCE["params"])
    return core.Student(BACKBONE, core.CSS(), golden.optimizer()).bind(params, core.Context())


@golden.each_case("vqa/css_step")
def test_both_updates_match_the_reference(case, float64, monkeypatch):
    monkeypatch.setattr(updn, "masked_softmax", reference_softmax)
    x, expected = golden.arrays(REFERENCE["inputs"]), case["outputs"]
    batch = {"regions": x["v"], "words": golden.updn_words(x["q"], 11), "targets": x["labels"]}
    batch |= {
        "prior": x["bias"],
        "hints": x["hint"],
        "content_mask": x["type_mask"] > 0,
        "mask_word": 12,
    }
    if "topq" in case["config"]:
        method = css.CSS(counterfactual="question")
        golden.close(jax.jit(lambda: css.word_scores(context(), batch))(), expected["word_scores"])
    else:
        method = css.CSS(counterfactual="image", critical_objects=max(case["config"]["topv"], 0))
        scores = jax.jit(lambda: css.object_scores(context(), batch))()
        golden.close(scores, expected["object_scores"])
        np.testing.assert_array_equal(
            method.critical_mask(scores, batch), expected["critical_mask"]
        )
    student = core.Student(BACKBONE, method, golden.optimizer())
    states = [student.start(golden.updn_params(REFERENCE["params"]))]
    (state,), metrics = jax.jit(lambda: core.train_step(states, batch, None, students=[student]))()
    golden.close(metrics["loss_1"], expected["loss_original"])
    golden.trees_close(state.params, golden.updn_params(expected["params_after"]))


@pytest.mark.parametrize("score", [css.word_scores, css.object_scores])
def test_a_questions_scores_do_not_depend_on_the_other_rows(score, float64):
    words = np.array([[0, 3, 4], [0, 3, 5], [6, 3, 4], [0, 3, 4]])
    arrays = {"words": words, "targets": np.eye(4, 12)}
    examples = VqaExamples(
        arrays, np.array([0, 0, 1, 0]), Regions(np.full(2, 4)), 4, questions_per_image=4, pack=True
    )

    def scores(rows):
        shard = examples.padded_shard(rows, examples.shapes(rows[None, None], None)[0])
        return jax.jit(lambda batch: score(context(), batch))(shard)

    together = scores(np.arange(4))
    assert together.any(axis=1).all()
    golden.close(together, np.vstack([scores(np.array([row])) for row in range(4)]))


def test_without_hints_every_real_object_is_a_candidate():
    scores, real = jnp.array([[9.0, 0.0, 0.03, 0.02, -1.0, 0.01]]), jnp.arange(6)[None] > 0
    # The shares are 0.29, 0.26, 0.24 and 0.21, so two stay within 0.65.
    mask = css.CSS().critical_mask(scores, {"region_mask": real})
    assert mask.nonzero()[1].tolist() == [2, 3]


def test_the_intended_rule_takes_the_best_scoring_candidate():
    scores, batch = jnp.array([[0.0, 1.0, 5.0]]), {"hints": jnp.array([[0.9, 0.5, 0.1]])}
    for order, chosen in (("hints", 0), ("scores", 1)):
        method = css.CSS(candidates=2, dynamic_order=order)
        assert method.critical_mask(scores, batch).nonzero()[1].tolist() == [chosen]
