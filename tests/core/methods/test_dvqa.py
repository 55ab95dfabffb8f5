import jax
import jax.numpy as jnp
import numpy as np
import pytest

from lbsd_jax import core
from lbsd_jax.core.methods.base import Context
from lbsd_jax.core.methods.dvqa import DVQA
from tests import golden
from tests.golden import close, trees_close

GOLDEN = golden.load("newer/dvqa")
BODY = {"question_net": "q_net.main.0", "image_net": "gv_net.main.0"} | {
    f"{glimpse}_{name}": f"gv_att_{number}.{published}"
    for number, glimpse in ((1, "first"), (2, "second"))
    for name, published in {
        "image": "v_proj.main.0",
        "question": "q_proj.main.0",
        "joint": "nonlinear.main.0",
        "score": "linear",
    }.items()
}
BRANCHES = {
    "mix": "q_and_v_bias_detect.0",
    "d_0": "debias_only.main.0",
    "d_answers": "debias_cls",
} | {
    f"{k}_{name}": f"{k}_{published}"
    for k in "qv"
    for name, published in {
        "0": "only.main.0",
        "1": "only.main.3",
        "gate": "detect.0",
        "answers": "cls",
    }.items()
}
HEAD = {"hidden": "classifier.main.0", "output": "classifier.main.3"}


def converted(reference):
    body, branches, head = (
        {name: golden.weight_norm(reference, published) for name, published in names.items()}
        for names in (BODY, BRANCHES, HEAD)
    )
    question = golden.question_params(reference)
    body |= {"gru": question.pop("gru"), "question": question}
    return {"body": body, "head": {}, "method": {"branches": branches, "twin": {"head": head}}}


@golden.each_case("newer/dvqa")
def test_the_whole_model_before_and_after_the_pairs_start(case, float64):
    inputs, expected = golden.arrays(GOLDEN["inputs"]), case["outputs"]

    class Fixed(DVQA):
        def draw(self, context):
            return jnp.stack([inputs["image_order"], jnp.argsort(inputs["question_order"])])

    student = core.Student(core.SSL(8, 7, 3, 5, 5), Fixed(), golden.optimizer())
    batch = {
        "regions": inputs["v"],
        "words": golden.updn_words(inputs["q"], 6),
        "mask": np.ones(6, bool),
    }
    batch |= dict.fromkeys(("targets", "prior"), 0.9 * inputs["labels"])
    state = {"state": {"state": {"norm": {"mean": jnp.zeros(5), "variance": jnp.ones(5)}}}}

    def loss(params):
        output = student.apply(
            params | state,
            batch,
            Context(epoch=case["config"]["epoch"], rows=np.arange(6), mask=batch["mask"]),
        )
        return output.cross_entropy.mean(), output.state

    (value, after), grads = jax.jit(jax.value_and_grad(loss, has_aux=True))(
        params := converted(GOLDEN["params"])
    )
    close(value, expected["loss"])
    trees_close(grads, converted(case["grads"]))
    close(after["state"]["norm"]["mean"], expected["running_mean"])
    close(after["state"]["norm"]["variance"], expected["running_var"])
    close(student.predict(params | {"state": after}, batch).debiased, expected["prediction"])


@pytest.mark.parametrize("real", [5, 8])
def test_pairs_are_two_permutations_of_the_real_rows(real):
    keys, rows = jax.random.split(jax.random.key(0), 8), jnp.arange(8)
    drawn = DVQA().draw(Context(None, None, keys=keys, rows=rows, mask=rows < real))[:, :real]
    assert np.sort(drawn).tolist() == [[*range(real)]] * 2 and (drawn[0] != drawn[1]).any()
