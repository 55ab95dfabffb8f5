import jax
import jax.numpy as jnp
import numpy as np
import pytest

from lbsd_jax import UserError
from lbsd_jax.core.losses.objectives import Span
from lbsd_jax.core.models.backbone import Joined
from lbsd_jax.data import subwords
from lbsd_jax.encoders import bert, xlnet
from lbsd_jax.encoders.pretrained import PretrainedWeights
from lbsd_jax.io import hub
from lbsd_jax.training.backbones.encoders import SpanHead
from tests import golden
from tests.training.tasks.text import toy

SMALL_BERT = "google/bert_uncased_L-2_H-128_A-2"
ENCODERS = {
    "bert": (bert.Bert, bert.bert_params, "bert."),
    "xlnet": (xlnet.Xlnet, xlnet.xlnet_params, "transformer."),
}


def batch_of(x):
    return {
        "tokens": x["input_ids"],
        "segments": x["token_type_ids"],
        "token_mask": x["attention_mask"] > 0,
    }


def body_params(name, weights, config, pooled=False):
    return ENCODERS[name][1](
        PretrainedWeights(name, golden.arrays(weights), ENCODERS[name][2]), config, pooled
    )


def check(name, config, expected):
    reference = golden.load(f"text/{name}_tiny")
    x, model = (
        golden.arrays(reference["inputs"]),
        Joined(ENCODERS[name][0](config, False), SpanHead()),
    )
    batch = batch_of(x)

    def renamed(weights):
        return {
            "body": body_params(name, weights, config),
            "head": {"output": golden.linear(weights, "qa_outputs")},
        }

    def loss(params):
        hidden, _ = model.apply({"params": params}, batch, method="encode")
        unmasked = {"token_mask": jnp.ones_like(batch["token_mask"])}  # As the reference has it.
        logits = model.apply({"params": params}, hidden, {}, unmasked, method="classify").logits
        targets = jax.nn.one_hot(jnp.stack([x["start_positions"], x["end_positions"]], 1), 8)
        return Span().loss(logits, targets).mean(), hidden

    (value, hidden), grads = jax.jit(jax.value_and_grad(loss, has_aux=True))(
        renamed(reference["params"])
    )
    golden.close(hidden, expected["outputs"]["hidden"], 1e-10)
    golden.close(value, expected["outputs"]["loss"], 1e-10)
    if name == "bert":  # Only the reference's unmasked loss reaches the padding's vector.
        grads["body"]["word"] = grads["body"]["word"].at[0].set(0)
    golden.trees_close(grads, renamed(expected["grads"]), 1e-10)


def test_bert_matches_the_reference(float64):
    reference = golden.load("text/bert_tiny")
    config = reference["config"]
    check("bert", config, reference)
    params = body_params("bert", reference["params"], config, pooled=True)
    pooled, _ = jax.jit(bert.Bert(config, True).apply)(
        {"params": params}, batch_of(golden.arrays(reference["inputs"]))
    )
    golden.close(pooled, reference["outputs"]["pooled"], 1e-10)


@golden.each_case("text/xlnet_tiny")
def test_xlnet_matches_the_reference(case, float64):
    activation = "gelu" if case["gelu"] == "erf" else "gelu_new"
    check("xlnet", golden.load("text/xlnet_tiny")["config"] | {"ff_activation": activation}, case)


def loaded(name, model, pooled, batch):
    config, (body, params_of, prefix) = hub.model_config(model), ENCODERS[name]
    params = params_of(PretrainedWeights(model, hub.model_weights(model), prefix), config, pooled)
    return jax.jit(body(config, pooled).apply)({"params": params}, batch)[0]


@pytest.mark.download
def test_bert_and_its_tokeniser_match_transformers_on_real_weights():
    torch, transformers = pytest.importorskip("torch"), pytest.importorskip("transformers")
    pieces = subwords.subwords_of(subwords.read_word_pieces(SMALL_BERT))
    for case in golden.load("text/wordpiece")["cases"]:
        assert pieces.ids(case["text"]) == case["ids"]
    laid = pieces.lay_out(pieces.ids("Who wrote it?"), pieces.ids("Zoë's aunt wrote it in 1895."))
    x = {
        "input_ids": laid.tokens,
        "token_type_ids": laid.segments,
        "attention_mask": [1] * len(laid.tokens),
    }
    x = {name: np.array([[*values, 0, 0]]) for name, values in x.items()}
    with torch.no_grad():
        theirs = transformers.BertModel.from_pretrained(SMALL_BERT).eval()(
            **{k: torch.tensor(v) for k, v in x.items()}
        )
    np.testing.assert_allclose(
        loaded("bert", SMALL_BERT, False, batch_of(x)), theirs.last_hidden_state, atol=1e-4
    )
    np.testing.assert_allclose(
        loaded("bert", SMALL_BERT, True, batch_of(x)), theirs.pooler_output, atol=1e-4
    )


@pytest.mark.slow
def test_right_padded_xlnet_matches_a_left_padded_one_saved_by_transformers(tmp_path):
    torch, transformers = pytest.importorskip("torch"), pytest.importorskip("transformers")
    config = transformers.XLNetConfig(
        vocab_size=20, d_model=16, n_layer=2, n_head=2, d_inner=24, initializer_range=0.3
    )
    model = transformers.XLNetForSequenceClassification(config).eval()
    model.save_pretrained(tmp_path)
    x = {
        "input_ids": [7, 8, 4, 9, 4, 3],
        "token_type_ids": [0, 0, 0, 1, 1, 2],
        "attention_mask": [1] * 6,
    }
    with torch.no_grad():
        states = model.transformer(**{k: torch.tensor([[0, 0, *v]]) for k, v in x.items()})[0]
        expected = model.sequence_summary(states)
    batch = batch_of({k: np.array([[*v, 0, 0]]) for k, v in x.items()})
    np.testing.assert_allclose(loaded("xlnet", str(tmp_path), True, batch), expected, atol=1e-5)

    safe, pickled = hub.model_weights(str(tmp_path)), tmp_path / "pytorch_model.bin"
    (tmp_path / "model.safetensors").unlink()
    for zipped in (True, False):
        torch.save(model.state_dict(), pickled, _use_new_zipfile_serialization=zipped)
        np.testing.assert_equal(hub.model_weights(str(tmp_path)), safe)
        pickled.write_bytes(pickled.read_bytes()[:-100])
        with pytest.raises(UserError, match="cut short"):
            hub.model_weights(str(tmp_path))


def test_xlnets_tokeniser_lays_out_a_pair_and_keeps_a_comma_off_a_number(tmp_path):
    pieces = subwords.subwords_of(
        subwords.read_sentence_pieces(str(toy.write_encoder(tmp_path / "m", "xlnet")))
    )
    assert pieces.lay_out([9, 9], [8]) == ([9, 9, 4, 8, 4, 3], [0, 0, 0, 1, 1, 2], 5)
    assert pieces.pieces("12,")[-1][1:] == (2, 3)
    assert pieces.ids("réd") == pieces.ids("red")


@pytest.mark.slow
def test_xlnets_tokeniser_is_the_same_as_transformers_saves_it(tmp_path):
    transformers = pytest.importorskip("transformers")
    name = str(toy.write_encoder(tmp_path / "m", "xlnet"))
    transformers.XLNetTokenizer.from_pretrained(name).save_pretrained(tmp_path)
    (tmp_path / "spiece.model").unlink(missing_ok=True)
    ours, saved = (subwords.read_sentence_pieces(model) for model in (name, str(tmp_path)))
    text = "In 1,984, Zoë's café (12, Rue Œuvre) cost $3.50 — ``quite'' a lot? 猫"
    assert subwords.subwords_of(saved).ids(text) == subwords.subwords_of(ours).ids(text)
