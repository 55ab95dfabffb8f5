import json
import shutil

import jax
import numpy as np
import pytest

import lbsd_jax
from lbsd_jax.io import storage
from lbsd_jax.training import checkpoints, loop
from tests import toy


def test_a_run_folder_holds_its_results_and_predictions(toy_run, toy_data, lbsd):
    results = json.loads((toy_run.workdir / "results.json").read_text())
    assert (results["format"], results["dataset"], results["selection"]) == (1, "custom", "last")
    for split in ("test", "holdout"):
        assert list(results["scores"][split]) == ["student_1", "student_2", "ensemble"]
    truth, predictions = toy_data.parent / "test.jsonl", toy_run.workdir / "predictions/test.json"
    scored = lbsd("score", f"--annotations={truth}", f"--predictions={predictions}", "--json")
    assert json.loads(scored) == results["scores"]["test"]["student_1"]
    assert json.loads(predictions.read_text())[0]["question_id"] == 4100
    assert [line["epoch"] for line in toy_run.metrics] == [1, 2]
    assert not any("test" in name for name in toy_run.metrics[0])


@pytest.mark.slow
def test_a_model_learns_to_see(toy_data, tmp_path):
    run = toy.train(
        toy_data,
        tmp_path,
        students="plain",
        epochs=40,
        learning_rate=0.02,
        joint_size=32,
        dropout=False,
    )
    assert run.results["scores"]["test"]["student_1"]["other"] > 90
    assert run.results["shuffled_images"]["test"]["student_1"]["other"] < 50


@pytest.mark.slow
def test_more_epochs_end_with_the_weights_of_an_unbroken_run(toy_run, toy_data, tmp_path):
    toy.train(toy_data, tmp_path, epochs=1)
    resumed = toy.train(toy_data, tmp_path)
    toy.assert_trees_equal(toy.weights(tmp_path), toy.weights(toy_run.workdir))
    assert resumed.results == toy_run.results


@pytest.mark.slow
def test_four_devices_give_one_devices_updates_on_padded_batches(toy_data, tmp_path):
    for devices in (1, 4):
        toy.train(toy_data, tmp_path / str(devices), devices=devices, dropout=False, epochs=1)
    # Adamax's first moments are linear in the gradients, so rounding noise stays small in them.
    one, four = (
        checkpoints.read_newest(tmp_path / n / "checkpoints", "optimizer")[1] for n in "14"
    )
    toy.assert_trees_close(one, four, 1e-6)
    assert lbsd_jax.load(tmp_path / "1").results == lbsd_jax.load(tmp_path / "4").results


@pytest.mark.slow
def test_without_the_peer_term_the_first_student_is_the_solo_run(toy_run, toy_data, tmp_path):
    toy.train(toy_data, tmp_path / "pair", kl_coefficient=0)
    toy.train(toy_data, tmp_path / "solo", students="lmh")
    (first, second), (solo,) = toy.weights(tmp_path / "pair"), toy.weights(tmp_path / "solo")
    # Two programs round differently, and Adamax magnifies that where the true gradient is zero.
    for params in (first, second, solo):
        del params["body"]["attention"]["score"]["bias"]
    toy.assert_trees_close(first, solo)
    for other in (second, toy.weights(toy_run.workdir)[0]):
        assert not np.allclose(jax.tree.leaves(other)[0], jax.tree.leaves(solo)[0], atol=1e-5)


def test_the_saved_flags_repeat_the_run(toy_run, tmp_path, experiment):
    flags = f"--flagfile={toy_run.workdir}/config.flags"
    experiment("vqacp_v2", flags, f"--workdir={tmp_path}", "--devices=1")
    toy.assert_trees_equal(toy.weights(tmp_path), toy.weights(toy_run.workdir))


@pytest.mark.parametrize("select", ["holdout", "test_holdout"])
@pytest.mark.slow
def test_selection_keeps_the_best_epoch(select, toy_data, tmp_path):
    run = toy.train(toy_data, tmp_path, select=select, epochs=6, learning_rate=0.05)
    curve = [line[f"{select}/student_1"] for line in run.metrics]
    assert run.results["epoch"] == 1 + np.argmax(curve)
    assert run.results["scores"][select]["student_1"]["overall"] == max(curve)
    tested = json.loads((tmp_path / "predictions/test.json").read_text())
    assert len(tested) == (27 if select == "test_holdout" else 30)


@pytest.mark.slow
def test_the_holdout_ignores_the_seed_and_stays_out_of_the_vocabulary(toy_run, tmp_path):
    held = {
        row["question_id"]
        for row in json.loads((toy_run.workdir / "predictions/holdout.json").read_text())
    }
    assert len(held) == 10
    rows = toy.questions(range(1, 41))
    for row in rows:
        if row["question_id"] in held:
            row |= {"question": "Secret?", "answer": "secret"}
    run = toy.train(toy.prepare(tmp_path, train=rows), tmp_path / "run", seed=5)
    assert "secret" not in (run.workdir / "vocabulary.json").read_text()


def test_other_settings_are_refused_and_nothing_is_overwritten(toy_run, toy_data):
    before = toy.snapshot(toy_run.workdir)
    with pytest.raises(lbsd_jax.UserError, match=r"(?s)--seed: 0 before, 1 now.*entropy_weight"):
        toy.train(toy_data, toy_run.workdir, seed=1, options={"lmh.entropy_weight": 0.1})
    with pytest.raises(lbsd_jax.UserError, match="trained past --epochs=1"):
        toy.train(toy_data, toy_run.workdir, epochs=1)
    assert toy.snapshot(toy_run.workdir) == before


def test_other_data_is_refused(toy_run, tmp_path, lbsd):
    other = toy.prepare(tmp_path, train=toy.questions(range(1, 40)))
    with pytest.raises(lbsd_jax.UserError, match=r"data \(train\)"):
        toy.train(other, toy_run.workdir)
    assert "data (train)" in lbsd("evaluate", toy_run.workdir, f"--data_dir={other}", status=2)


@pytest.mark.slow
def test_a_moved_run_evaluates_and_resumes_on_moved_data_and_other_devices(tmp_path, toy_run, lbsd):
    (tmp_path / "here").mkdir()
    toy.train(toy.prepare(tmp_path / "here"), tmp_path / "here/run")
    for source in ("train.jsonl", "test.jsonl", "features.tsv"):
        (tmp_path / "here" / source).unlink()
    there = shutil.move(tmp_path / "here", tmp_path / "there")
    (there / "run/results.json").unlink()
    assert "student 2 (lmh)" in lbsd("evaluate", there / "run", f"--data_dir={there / 'data'}")
    assert lbsd_jax.load(there / "run").results == toy_run.results
    resumed = toy.train(there / "data", there / "run", epochs=3, devices=toy.up_to(4))
    assert len(resumed.metrics) == 3


def test_a_second_process_and_a_foreign_folder_are_refused(toy_data, tmp_path):
    with (
        storage.locked(tmp_path / ".lock"),
        pytest.raises(lbsd_jax.UserError, match="Another process"),
    ):
        toy.train(toy_data, tmp_path)
    (tmp_path / "thesis.tex").write_text("mine")
    with pytest.raises(lbsd_jax.UserError, match="other files"):
        toy.train(toy_data, tmp_path)


@pytest.mark.slow
def test_unanswered_test_questions_get_predictions_and_no_score(tmp_path):
    test = [{"image_id": 41, "question": "Is " + "it very " * 9 + "unheard of?"}]
    run = toy.train(toy.prepare(tmp_path, test=test), tmp_path / "run")
    assert list(run.results["scores"]) == ["holdout"]
    assert [
        row["question_id"]
        for row in json.loads((run.workdir / "predictions/test.json").read_text())
    ] == [1]


@pytest.mark.slow
def test_embeddings_start_from_glove_and_other_words_at_zero(tmp_path, lbsd):
    (tmp_path / "glove.txt").write_text("red 1 2 3\nzebra 0 0 1\n")
    assert "Word vectors: 1 words" in lbsd(
        *toy.write_sources(tmp_path), f"--glove={tmp_path / 'glove.txt'}"
    )
    run = toy.train(
        tmp_path / "data", tmp_path / "run", students="plain", word_size=None, learning_rate=0
    )
    table = toy.weights(run.workdir)[0]["body"]["question"]["embedding"]
    red = 3 + json.loads((run.workdir / "vocabulary.json").read_text())["words"].index("red")
    assert table[red].tolist() == [1, 2, 3] and table.sum() == 6


@pytest.mark.slow
def test_a_model_without_images_does_not_notice_their_shuffling(toy_data, tmp_path):
    run = toy.train(toy_data, tmp_path, students="plain", use_images=False, epochs=1)
    assert run.results["shuffled_images"] == run.results["scores"]


def test_a_function_and_tensorboard_get_the_means_of_every_few_steps(
    toy_data, toy_run, tmp_path, monkeypatch
):
    monkeypatch.setattr(loop, "REPORT_EVERY", 2)
    logged = []
    run = lbsd_jax.train(toy.config(toy_data, tmp_path, tensorboard=True), on_metrics=logged.append)
    steps = [metrics["step"] for metrics in logged]
    # An accelerator queues its steps, so it may have finished more of them by each report.
    assert steps == [2, 4, 5, 7, 9, 10] or jax.default_backend() != "cpu"
    assert {metrics["learning_rate"] for metrics in logged} == {run.config.learning_rate}
    seen = np.cumsum([0, *[22, 22, 22, 22, 2] * 2])  # Questions, after each step.
    sizes, middle = np.diff(seen[[0, *steps]]), steps.index(5) + 1
    for epoch, part in zip(toy_run.metrics, (slice(middle), slice(middle, None)), strict=True):
        assert logged[part][-1]["holdout/student_1"] == epoch["holdout/student_1"]
        for name in ("loss_1", "loss_2", "kl", "gu"):
            mean = np.average([metrics[name] for metrics in logged[part]], weights=sizes[part])
            assert mean == pytest.approx(epoch[name])
    (events,) = (tmp_path / "tensorboard").iterdir()
    names = b"holdout/student_1", b"loss_2", b"learning_rate"
    assert [events.read_bytes().count(name) for name in names] == [2, len(steps), len(steps)]
