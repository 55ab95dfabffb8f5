"""An exported model gives its run's answers, and gives nothing else away."""

import json
import shutil
import subprocess
import sys

import huggingface_hub
import pytest

import lbsd_jax
from lbsd_jax.inference.exported import without_paths
from lbsd_jax.io import hub
from lbsd_jax.report import figures
from tests import toy

QUESTIONS = toy.questions(range(41, 53))
METHOD = """
import pathlib
import lbsd_jax

pathlib.Path("ran").touch()


@lbsd_jax.register_method("exported_method")
class Mine(lbsd_jax.Method):
    pass
"""


@pytest.fixture(scope="module")
def exported(seeing_run, tmp_path_factory):
    return seeing_run.export(tmp_path_factory.mktemp("export") / "colors")


@pytest.fixture
def images(seeing_run):
    return seeing_run.workdir.parent / "images"


def predictions(run):
    return [
        row["answer"] for row in json.loads((run.workdir / "predictions/test.json").read_text())
    ]


@pytest.mark.slow
def test_it_gives_its_runs_answers(seeing_run, exported, images):
    model = lbsd_jax.load(exported)
    assert model.predict(QUESTIONS, images) == predictions(seeing_run)
    asked = images / "41.png", "What color is it?"
    assert (
        model.ask(*asked, logit_adjustment=1).answers
        == seeing_run.ask(*asked, logit_adjustment=1).answers
    )
    assert model.results["scores"] == seeing_run.results["scores"]
    assert str(model) == str(seeing_run)


@pytest.mark.slow
def test_it_answers_in_a_new_process_once_its_run_is_gone(tmp_path):
    (tmp_path / "work").mkdir()
    run = toy.train(toy.prepare_photos(tmp_path / "work"), tmp_path / "work/run")
    photo = shutil.copy(tmp_path / "work/images/41.png", tmp_path)
    expected = str(run.ask(photo, "What color is it?"))
    run.export(tmp_path / "model")
    shutil.rmtree(tmp_path / "work")
    words = ["ask", "model", f"--image={photo}", "--question=What color is it?", "--out=a.png"]
    done = subprocess.run(
        [sys.executable, "-m", "lbsd_jax", *words], cwd=tmp_path, capture_output=True, text=True
    )
    assert expected in done.stdout, done.stderr


@pytest.mark.slow
def test_it_has_no_question_and_no_path(seeing_run, exported):
    names = {path.name for path in exported.glob("[!.]*")}
    assert names == {"README.md", "lbsd_model.json", "model.safetensors", "vocabulary.json"}
    whole = b"".join(path.read_bytes() for path in exported.iterdir())
    assert seeing_run.workdir.parent.name.encode() not in whole
    assert not any(row["question"].encode() in whole for row in QUESTIONS)
    words = json.loads((exported / "vocabulary.json").read_text())["words"]
    assert words == sorted(words)  # In their first order, they would spell out questions.


@pytest.mark.slow
def test_its_card_has_its_scores_and_verdicts(seeing_run, exported):
    card = huggingface_hub.ModelCard.load(exported / "README.md")
    assert card.data.pipeline_tag == "visual-question-answering"
    assert f"{seeing_run.results['scores']['test']['student_1']['overall']:.2f}" in card.text
    assert "uses the image" in card.text


@pytest.mark.parametrize("backbone", [pytest.param("smrl", marks=pytest.mark.slow), "updn"])
def test_one_on_stored_features_needs_their_store(backbone, toy_data, toy_run, tmp_path, lbsd):
    run = (
        toy_run if backbone == "updn" else toy.train(toy_data, tmp_path / "run", backbone=backbone)
    )
    lbsd("export", run.workdir, f"--out={tmp_path / 'model'}")
    model, store = lbsd_jax.load(tmp_path / "model"), run._answerer.features(None).folder
    assert model.predict(QUESTIONS, features=store) == predictions(run)
    asked = "ask", tmp_path / "model", "--image=41", "--question=Is it red?"
    assert "--features" in lbsd(*asked, status=2)
    assert "give its run folder" in lbsd("evaluate", tmp_path / "model", status=2)


@pytest.mark.slow
def test_an_audit_asks_it(seeing_run, exported, images, lbsd, tmp_path, monkeypatch):
    monkeypatch.setattr(figures, "guessing_figures", lambda *_: ())
    given = f"--annotations={images.parent / 'test.jsonl'}", f"--images={images}"
    expected = seeing_run.results["scores"]["test"]["student_1"]["overall"]
    answered = zip(QUESTIONS, predictions(seeing_run), strict=True)
    yes_or_no = sum({row["answer"], answer} <= {"yes", "no"} for row, answer in answered)
    for flag in ("model", "predictions"):
        lbsd("audit", *given, f"--{flag}={exported}", f"--out={tmp_path / flag}")
        results = json.loads((tmp_path / flag / "audit.json").read_text())
        assert results["scores"]["test"]["colors"]["overall"] == expected
        assert results["verdicts"]["test"]["colors"]["uses_image"] == "yes"
        assert results["calibration"]["test"]["colors"]["questions"] == yes_or_no
    assert lbsd_jax.audit(lbsd_jax.load(exported), QUESTIONS, images).results["models"] == [
        "colors"
    ]


@pytest.mark.slow
def test_it_loads_by_its_hub_name(seeing_run, exported, images, monkeypatch):
    def download(repository, name, revision):
        assert repository == "someone/colors"
        return str(exported / name)

    monkeypatch.setattr(huggingface_hub, "hf_hub_download", download)
    monkeypatch.setattr(hub, "_commits", {})
    assert lbsd_jax.load("someone/colors").predict(QUESTIONS, images) == predictions(seeing_run)
    assert lbsd_jax.audit("someone/colors", QUESTIONS, images).results["models"] == ["colors"]


def test_its_own_code_runs_only_when_trusted(toy_data, tmp_path, monkeypatch, lbsd):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "mine.py").write_text(METHOD)
    run = toy.train(toy_data, "run", imports="mine.py", students="exported_method", epochs=1)
    run.export("model")
    (tmp_path / "ran").unlink()
    copy = tmp_path / "model/code/0/mine.py"
    copy.write_text(METHOD + "# Not the text that has run already.\n")
    with pytest.raises(lbsd_jax.UserError, match=r"code/0/mine\.py.*--trust_remote_code"):
        lbsd_jax.load("model").ask(toy.features(41), "Is it red?")
    assert not (tmp_path / "ran").exists()
    answer = lbsd_jax.load("model", trust_remote_code=True).ask(toy.features(41), "Is it red?")
    assert answer.answers == run.ask(toy.features(41), "Is it red?").answers
    card = (tmp_path / "model/README.md").read_text()
    assert "--features=STORE --trust_remote_code" in card and "for 1 epoch," in card
    words = json.loads((tmp_path / "model/vocabulary.json").read_text())["words"]
    assert words == sorted(words)


@pytest.mark.slow
def test_code_that_reads_the_ids_of_words_is_not_exported(toy_data, tmp_path):
    heads = """def heads(self, encoded, batch):
        logits = encoded.logits * batch["words"].sum(axis=1, keepdims=True)
        return lbsd_jax.Heads(logits, logits)"""
    code = METHOD.replace("pass", heads).replace("exported_", "id_").replace(".touch()", "")
    (tmp_path / "ids.py").write_text(code)
    settings = {"imports": str(tmp_path / "ids.py"), "students": "id_method", "epochs": 1}
    with pytest.raises(lbsd_jax.UserError, match="reads the ids of words"):
        toy.train(toy_data, tmp_path / "run", **settings).export(tmp_path / "model")


@pytest.mark.slow
def test_words_that_only_test_has_are_left_out(tmp_path, lbsd):
    test = [row | {"question": f"{row['question']} okapi"} for row in QUESTIONS]
    (tmp_path / "glove.txt").write_text("okapi 1 2 3 4 5 6\ncolor 6 5 4 3 2 1\n")
    lbsd(*toy.write_sources(tmp_path, test=test), f"--glove={tmp_path / 'glove.txt'}")
    run = toy.train(tmp_path / "data", tmp_path / "run", students="plain", epochs=1)
    model = lbsd_jax.load(run.export(tmp_path / "model"))
    assert "okapi" in (run.workdir / "vocabulary.json").read_text()
    assert "okapi" not in (model.workdir / "vocabulary.json").read_text()
    asked = toy.features(41), "What color is it?"
    assert model.ask(*asked).answers == run.ask(*asked).answers


@pytest.mark.parametrize(
    ("setting", "value", "kept"),
    [
        ("encoder", "jane/bert", "bert"),
        ("model", "clinic/jane/dino", "dino"),
        ("model", "./jane/dino/", "dino"),
        ("model", "/home/jane/dino@2", "dino@2"),
        ("mine.weights", "jane/net.npy", "net.npy"),
        ("mine.model", "facebook/dinov2-small", "facebook/dinov2-small"),
        ("model", "facebook/dinov2-small@ed25f3a", "facebook/dinov2-small@ed25f3a"),
        ("code", "half = 1 / 2", "half = 1 / 2"),
    ],
)
def test_a_path_loses_its_folders_and_a_hub_name_stays(setting, value, kept):
    assert without_paths({"outer": {setting: [value]}}) == {"outer": {setting: [kept]}}


def test_only_the_same_model_replaces_an_export(toy_run, tmp_path, lbsd):
    toy_run.export(tmp_path / "model")
    toy_run.export(tmp_path / "model")
    before = toy.snapshot(tmp_path / "model")
    other = shutil.copytree(toy_run.workdir, tmp_path / "other") / "run.json"
    other.write_text(other.read_text().replace('"logit_adjustment": 0.0', '"logit_adjustment": 1'))
    out = f"--out={tmp_path / 'model'}"
    assert "another model" in lbsd("export", other.parent, out, status=2)
    labels = f"--questions={toy.write_jsonl(tmp_path / 'labels.jsonl', QUESTIONS)}"
    assert "another model" in lbsd("adapt", toy_run.workdir, labels, out, status=2)
    assert toy.snapshot(tmp_path / "model") == before


@pytest.mark.slow
def test_an_extractors_code_runs_only_when_trusted(exported, images, tmp_path):
    model = shutil.copytree(exported, tmp_path / "model")
    vocabulary = json.loads((model / "vocabulary.json").read_text())
    vocabulary["image"]["extractor"]["code"] = "raise SystemExit"
    (model / "vocabulary.json").write_text(json.dumps(vocabulary))
    with pytest.raises(lbsd_jax.UserError, match="--trust_remote_code"):
        lbsd_jax.load(model).ask(images / "41.png", "Is it red?")


@pytest.mark.slow
@pytest.mark.parametrize("name", ["lbsd_model.json", "vocabulary.json", "model.safetensors"])
def test_a_file_that_was_cut_short_is_named(exported, images, tmp_path, lbsd, name):
    path = shutil.copytree(exported, tmp_path / "model") / name
    path.write_bytes(path.read_bytes()[:200])
    asked = f"--image={images / '41.png'}", "--question=Is it red?"
    assert name in lbsd("ask", path.parent, *asked, status=2)


@pytest.mark.slow
def test_a_users_file_is_never_replaced(seeing_run, tmp_path, lbsd):
    (tmp_path / "README.md").write_text("Mine")
    assert "files of yours" in lbsd("export", seeing_run.workdir, f"--out={tmp_path}", status=2)
    assert [path.name for path in tmp_path.iterdir()] == ["README.md"]
