"""Every method, through the one loop."""

import json

import jax
import numpy as np
import pytest

import lbsd_jax
from lbsd_jax.core.losses.objectives import random_image_loss
from lbsd_jax.core.models.regions import own_image, with_other_images
from lbsd_jax.training import checkpoints
from lbsd_jax.training.backbones.smrl import read_skip_thoughts
from tests import toy

PAIRS = [
    {"students": "css,rubi"},
    {"students": "cfvqa,gge", "random_image_weight": 1, "random_image_start": 1},
    {"students": "introd,bias_product", "train_teacher": "lm", "teacher_epochs": 1},
    {"students": "reweight,plain", "objective": "softmax", "update_order": "sequential"},
    {"students": "rubi,cfvqa", "backbone": "smrl", "options": {"cfvqa.fusion": "hm"}},
    {"students": "genb,rmlvqa", "options": {"rmlvqa.min_count": 2, "rmlvqa.margin_epochs": 1}},
    {
        "students": "dvqa,adavqa",
        "backbone": "ssl",
        "options": {"dvqa.start": 1, "adavqa.min_count": 2},
    },
]


@pytest.mark.slow
@pytest.mark.parametrize("settings", PAIRS, ids=lambda settings: settings["students"])
def test_a_pair_resumes_on_four_devices_as_it_trains_on_one(settings, toy_data, tmp_path):
    settings = settings | {"dropout": False, "learning_rate": 1e-4}
    toy.train(toy_data, tmp_path / "one", **settings)
    toy.train(toy_data, tmp_path / "four", **settings, epochs=1)
    run = toy.train(toy_data, tmp_path / "four", **settings, devices=toy.up_to(4))
    assert run.results["epoch"] == 2
    if "random_image_weight" not in settings:  # Like dropout, its draws differ by device.
        one, four = (
            [
                *checkpoints.read_newest(tmp_path / n / "checkpoints", "optimizer")[1],
                toy.weights(tmp_path / n)[0].get("state"),
            ]
            for n in ("one", "four")
        )
        toy.assert_trees_close(one, four, 2e-4)


@pytest.mark.slow
@pytest.mark.parametrize("settings", [PAIRS[0], PAIRS[4]], ids=["updn", "smrl"])
def test_bfloat16_on_two_devices_gives_float32s_losses(settings, toy_data, tmp_path):
    settings = settings | {"dropout": False, "learning_rate": 1e-4, "epochs": 1}
    full = toy.train(toy_data, tmp_path / "full", **settings)
    with jax.default_matmul_precision(None):  # As outside the tests, for the same kernels.
        settings |= {"precision": "bfloat16", "devices": toy.up_to(2)}
        half = toy.train(toy_data, tmp_path / "half", **settings)
    for name in ("loss_1", "loss_2"):
        np.testing.assert_allclose(half.metrics[0][name], full.metrics[0][name], rtol=0.01)


@pytest.mark.slow
@pytest.mark.parametrize(("size", "learns"), [(43, False), (44, True)])
def test_an_smrl_too_narrow_to_learn_is_warned_of(size, learns, toy_data, tmp_path, capsys):
    toy.train(toy_data, tmp_path, students="plain", backbone="smrl", joint_size=size, epochs=1)
    (moments,) = checkpoints.read_newest(tmp_path / "checkpoints", "optimizer")[1]
    assert (np.abs(moments["0:1:mu:body:gru:input_kernel"]).max() > 1e-6) == learns
    assert ("--joint_size of 44 or more" in capsys.readouterr().err) != learns


@pytest.mark.slow
def test_methods_with_state_and_parts_resume_exactly_and_adavqa_teaches(toy_data, tmp_path):
    settings = {"students": "dvqa,genb", "options": {"dvqa.start": 1}, "random_image_weight": 1}
    toy.train(toy_data, tmp_path / "whole", **settings)
    for epochs in (1, 2):
        run = toy.train(toy_data, tmp_path / "resumed", **settings, epochs=epochs)
    toy.assert_trees_equal(weights := toy.weights(run.workdir), toy.weights(tmp_path / "whole"))
    assert weights[0]["head"] == {} and weights[0]["state"]["state"]["norm"]["mean"].any()
    assert run.ask(41, "What color is it?").peer_answer
    settings = {"train_teacher": "adavqa", "options": {"adavqa.min_count": 2}, "epochs": 1}
    toy.train(toy_data, tmp_path / "introd", students="introd", **settings)
    assert lbsd_jax.load(tmp_path / "introd/teacher").results["fused"]["test"]


@pytest.mark.slow
def test_css_makes_two_updates_a_batch_with_its_hints(toy_data, tmp_path):
    hints = {row["question_id"]: list(range(12)) for row in toy.questions(range(1, 41))}
    (tmp_path / "hints.json").write_text(json.dumps(hints))
    toy.train(toy_data, tmp_path / "run", students="css", epochs=1, hints=tmp_path / "hints.json")
    progress, (optimizer,) = checkpoints.read_newest(tmp_path / "run/checkpoints", "optimizer")
    assert optimizer["0:1:count"] == 2 * progress.step
    (tmp_path / "hints.json").write_text(json.dumps(hints | {201: [1, 2]}))
    with pytest.raises(lbsd_jax.UserError, match="question 201: expected 12"):
        toy.train(toy_data, tmp_path / "other", students="css", hints=tmp_path / "hints.json")


def test_classifier_only_introd_keeps_the_first_students_body(toy_run, toy_data, tmp_path):
    settings = {"students": "introd", "teacher": toy_run.workdir, "joint_size": None}
    toy.train(toy_data, tmp_path, **settings, options={"introd.classifier_only": True})
    student, teacher = toy.weights(tmp_path)[0], toy.weights(toy_run.workdir)[0]
    toy.assert_trees_equal(student["body"], teacher["body"])
    assert not np.allclose(student["head"]["output"]["bias"], teacher["head"]["output"]["bias"])


@pytest.mark.slow
def test_a_trained_teacher_is_the_run_that_its_flags_would_give(toy_run, toy_data, tmp_path):
    run = toy.train(toy_data, tmp_path, students="introd", train_teacher="lmh,lmh")
    toy.assert_trees_equal(toy.weights(tmp_path / "teacher"), toy.weights(toy_run.workdir))
    assert not run.results["fused"] and list(toy_run.results["fused"]["test"]) == [
        "student_1",
        "student_2",
    ]


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"students": "introd"}, "needs a teacher"),
        ({"students": "lmh", "train_teacher": "lmh"}, "no student that uses one"),
        (
            {"students": "introd", "train_teacher": "reweight"},
            "fused and debiased predictions are the same",
        ),
        ({"students": "introd", "train_teacher": "rmlvqa"}, "Its margin reads the true answer"),
        ({"students": "dvqa", "micro_batches": 2}, "whole batch at once"),
        (
            {"students": "introd,css", "train_teacher": "lmh", "backbone": "smrl"},
            "css needs a backbone",
        ),
    ],
)
def test_what_cannot_work_is_refused_before_anything_trains(settings, words, toy_data, tmp_path):
    with pytest.raises(lbsd_jax.UserError, match=words):
        toy.train(toy_data, tmp_path, **settings)
    assert not toy.snapshot(tmp_path)


def test_a_teacher_of_other_data_is_refused(toy_run, toy_data, tmp_path):
    settings = {"students": "introd", "teacher": toy_run.workdir}
    with pytest.raises(lbsd_jax.UserError, match=r"(?s)other data.*--holdout: 8000 before, 3 now"):
        toy.train(toy_data, tmp_path / "run", **settings, holdout=3)
    other = toy.prepare(tmp_path, train=toy.questions(range(2, 41)))
    with pytest.raises(lbsd_jax.UserError, match=r"(?s)other data.*data \(train\)"):
        toy.train(other, tmp_path / "run", **settings)


def test_the_random_image_term_is_the_true_answers_probability():
    logits, targets = np.log([[1, 3.0], [1, 1]]), np.array([[0.3, 0.9], [0, 0]])
    np.testing.assert_allclose(random_image_loss(logits, targets), [0.75, 0], rtol=1e-6)


def test_random_images_are_other_real_images_with_their_own_masks():
    batch = {
        "regions": np.array([10, 20, 99])[:, None, None],  # The last is padding.
        "members": np.array([[0, 1], [2, 0], [0, 0]]),
        "seat": np.array([0, 1, 2, 0]),
        "mask": np.array([True, True, True, False]),
        "region_mask": np.array([[True, False], [True, False], [True, True], [True, False]]),
    }
    other = with_other_images(jax.device_put(batch))
    assert own_image(other, other["regions"])[:3, 0, 0].tolist() == [20, 20, 10]
    assert other["region_mask"][:3, 1].tolist() == [True, True, False]
    assert other["mask"].tolist() == batch["mask"].tolist()
    for same in ({"regions": np.ones((3, 1, 1))}, {"mask": np.arange(4) < 2}):
        assert not with_other_images(jax.device_put(batch | same))["mask"].any()


def test_skip_thought_files_are_read_by_gate(tmp_path):
    (tmp_path / "dictionary.txt").write_text("<eos>\nUNK\ncat\n")
    table = np.empty(3, object)
    table[:] = [np.full((1, 2), float(row), np.float32) for row in range(3)]
    np.save(tmp_path / "utable.npy", table)
    gates = {"W": np.arange(8).reshape(2, 4), "U": np.ones((2, 4)), "b": np.arange(4)}
    candidate = {f"{name}x": -value[..., :2] for name, value in gates.items()}
    np.savez(
        tmp_path / "uni_skip.npz", **{f"encoder_{k}": v for k, v in (gates | candidate).items()}
    )
    params = read_skip_thoughts(tmp_path, ["cat", "unheard"])
    assert params["embedding"].tolist() == [[2, 2], [1, 1]]
    assert params["gru"]["input_kernel"][:, 1].tolist() == [[4, 5], [6, 7], [-4, -5]]
    assert params["gru"]["bias"].tolist() == [0, 1, 2, 3, 0, -1]
