import json
import shutil

import numpy as np
import pytest
import safetensors.numpy
from PIL import Image

import lbsd_jax
from lbsd_jax.data import prepared
from lbsd_jax.training.runs.folder import RunFolder
from tests import tiny_siglip, toy
from tests.training.tasks.text.toy import write_encoder


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("siglip")
    (folder / "images").mkdir()
    for number in range(1, 53):
        Image.new("RGB", (9, 7), toy.COLORS[number % 4]).save(folder / f"images/{number}.png")
    tables = {"train": toy.questions(range(1, 41)), "test": toy.questions(range(41, 53))}
    for row in tables["train"]:  # Soft targets.
        row["answers"] = [row.pop("answer")] * 9 + ["no"]
    paths = {name: toy.write_jsonl(folder / f"{name}.jsonl", rows) for name, rows in tables.items()}
    model = tiny_siglip.write(folder / "siglip")
    lbsd_jax.prepare(
        "custom", folder / "data", **paths, features=folder / "images", model=model, grid=2
    )
    write_encoder(folder / "encoder")
    return folder


def train(folder, workdir, **changes):
    return toy.train(
        folder / "data", workdir, backbone="siglip", encoder=folder / "encoder", **changes
    )


@pytest.fixture(scope="module")
def run(folder):
    return train(folder, folder / "run", students="plain", epochs=15, learning_rate=0.02)


def test_it_learns_to_see_from_soft_targets(run):
    assert run.results["scores"]["test"]["student_1"]["other"] == 100
    assert run.results["shuffled_images"]["test"]["student_1"]["other"] < 50


def test_an_export_has_no_paths_and_finds_local_models_by_their_names(run, folder, monkeypatch):
    out = run.export(folder / "exported")
    assert not any(str(folder).encode() in path.read_bytes() for path in out.iterdir())
    monkeypatch.chdir(folder)
    asked = folder / "images/41.png", "What color is it?"
    assert lbsd_jax.load(out).ask(*asked).answers == run.ask(*asked).answers


def test_matches_are_centred_on_trainings_pictures(run, folder):
    tables = RunFolder(run.workdir).statistics().arrays
    store = prepared.load(folder / "data", "custom").features
    whole = store.gather(store.require(np.array([*map(str, range(1, 41))], object)), 5)[
        :, 0
    ].astype(float)
    moved = whole / np.linalg.norm(whole, axis=1, keepdims=True) - tables["tables/region_mean"][0]
    match = moved @ tables["tables/answers"][:, :16].T / tables["tables/region_spread"][0]
    assert abs(match.mean(axis=0)).max() < 0.1 and match.std() == pytest.approx(1, abs=0.05)


def test_a_new_photograph_and_a_new_answer(run):
    photo, question = Image.new("RGB", (30, 20), "blue"), "What color is it?"
    known = dict(run.ask(photo, question).answers)
    offered = dict(run.ask(photo, question, answers=["teal", "blue", "red"], top=9).answers)
    assert max(known, key=known.get) == "blue" and set(offered) == {"teal", "blue", "red"}
    pair = dict(run.ask(photo, question, answers=["blue", "red"]).answers)
    assert offered["red"] / offered["blue"] == pytest.approx(pair["red"] / pair["blue"], rel=1e-3)


def test_another_encoder_in_the_runs_place_is_refused(run, tmp_path):
    workdir = shutil.copytree(run.workdir, tmp_path / "run")
    kept = json.loads((workdir / "vocabulary.json").read_text())
    kept["text"]["sentences"][1] += 1
    (workdir / "vocabulary.json").write_text(json.dumps(kept))
    with pytest.raises(lbsd_jax.UserError, match="no longer has the weights"):
        lbsd_jax.load(workdir).ask(41, "Is it red?")


def change_weights(model, part):
    weights = safetensors.numpy.load_file(model / "model.safetensors")
    changed = {name: -value for name, value in weights.items() if part in name}
    assert changed
    safetensors.numpy.save_file(weights | changed, model / "model.safetensors")


def with_a_copy_of_its_encoder(run, tmp_path, recorded):
    """Returns a copy of the run that has kept the first `recorded` facts about its encoder."""
    workdir = shutil.copytree(run.workdir, tmp_path / "run")
    kept = json.loads((workdir / "vocabulary.json").read_text())
    model, *facts = kept["text"]["sentences"][:recorded]
    kept["text"]["sentences"] = [str(shutil.copytree(model, tmp_path / "encoder")), *facts]
    (workdir / "vocabulary.json").write_text(json.dumps(kept))
    return lbsd_jax.load(workdir)


def test_a_run_notices_other_attention_weights_in_its_encoder(run, tmp_path):
    copy = with_a_copy_of_its_encoder(run, tmp_path, recorded=3)
    assert copy.ask(41, "Is it red?").answers == run.ask(41, "Is it red?").answers
    change_weights(tmp_path / "encoder", "value")
    with pytest.raises(lbsd_jax.UserError, match="no longer has the weights"):
        copy.ask(41, "Is it red?")


def test_a_run_that_recorded_only_its_encoders_norms_still_answers(run, tmp_path):
    copy = with_a_copy_of_its_encoder(run, tmp_path, recorded=2)
    assert copy.ask(41, "Is it red?").answers == run.ask(41, "Is it red?").answers


def test_features_from_weights_that_have_changed_since_are_refused(folder, tmp_path):
    model = shutil.copytree(folder / "siglip", tmp_path / "siglip")
    store = shutil.copytree(prepared.load(folder / "data", "custom").store.folder, tmp_path / "s")
    header = json.loads((store / "store.json").read_text())
    header["extractor"]["model"] = str(model)
    (store / "store.json").write_text(json.dumps(header))
    change_weights(model, "v_proj")
    with pytest.raises(lbsd_jax.UserError, match="no longer has the weights that filled"):
        train(folder, tmp_path / "run", features=store)


def test_what_cannot_work_is_refused_with_its_reason(folder, toy_data, tmp_path):
    with pytest.raises(lbsd_jax.UserError, match="no word or object can be hidden"):
        train(folder, tmp_path, students="css")
    with pytest.raises(lbsd_jax.UserError, match="has imported ones"):
        toy.train(toy_data, tmp_path, backbone="siglip", encoder=folder / "encoder")
    assert not toy.snapshot(tmp_path)


@pytest.mark.slow
@pytest.mark.parametrize(
    "settings",
    [
        {"students": "rubi,gge", "random_image_weight": 1},
        {"students": "cfvqa,reweight", "objective": "sigmoid", "devices": toy.up_to(4)},
        {"students": "introd,lmh", "train_teacher": "bias_product", "use_images": False},
    ],
    ids=lambda settings: settings["students"],
)
def test_every_other_method_trains_on_it(settings, folder, tmp_path):
    first, *_, last = train(folder, tmp_path, **settings, epochs=4, learning_rate=0.01).metrics
    assert last["loss_1"] < first["loss_1"] and last["loss_2"] < first["loss_2"]
