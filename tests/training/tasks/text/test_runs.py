import json
import shutil

import huggingface_hub
import jax
import pytest

import lbsd_jax
from lbsd_jax.io import hub
from lbsd_jax.training import checkpoints
from lbsd_jax.training.runs.folder import RunFolder
from tests import toy as vqa_toy
from tests.training.tasks.text import toy


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return toy.prepare(tmp_path_factory.mktemp("text"))


def train(name, data, folder, backbone="bert", **changes):
    encoder = folder / "encoder"
    if not encoder.exists():
        toy.write_encoder(encoder, backbone)
    settings = {
        "workdir": folder / "run",
        "max_length": 24,
        "batch_size": 10,
        "epochs": 1,
        "devices": 1,
        "precision": "float32",
    }
    return lbsd_jax.train(
        lbsd_jax.Config(
            dataset=name, data_dir=data, backbone=backbone, encoder=encoder, **settings | changes
        )
    )


@pytest.mark.slow
@pytest.mark.parametrize("name", ["squad", "nli"])
def test_an_export_answers_without_its_encoders_folder(name, data, tmp_path):
    run = train(name, data, tmp_path, students="plain")
    out = run.export(tmp_path / "exported")
    (tmp_path / "encoder").rename(tmp_path / "gone")
    asked = "The cat is red. The dog is blue.", "What is red?"
    assert lbsd_jax.load(out).ask(*asked).answers == run.ask(*asked).answers
    assert not any(str(tmp_path).encode() in path.read_bytes() for path in out.iterdir())


@pytest.mark.slow
@pytest.mark.parametrize("backbone", ["bert", "xlnet"])
def test_bfloat16_gives_float32s_loss(backbone, data, tmp_path):
    def loss(precision):
        settings = {"students": "lm", "dropout": False, "workdir": tmp_path / precision}
        run = train("squad", data, tmp_path, backbone, precision=precision, **settings)
        return run.metrics[0]["loss_1"]

    with jax.default_matmul_precision(None):  # As outside the tests, for the same kernels.
        assert loss("bfloat16") == pytest.approx(loss("float32"), rel=0.01)


@pytest.mark.slow
def test_squad_trains_scores_answers_and_reports(data, tmp_path, lbsd):
    run = train(
        "squad",
        data,
        tmp_path,
        students="lm,plain",
        epochs=25,
        learning_rate=0.02,
        holdout=0,
        dropout=False,
    )
    scores = run.results["scores"]
    assert list(scores) == ["dev", "dev_id", "dev_ood"] and scores["dev_id"]["student_2"]["f1"] > 70
    files = (
        f"--annotations={data.parent / 'dev-v1.1.json'}",
        f"--predictions={run.workdir / 'predictions/dev.json'}",
    )
    assert json.loads(lbsd("score", "--task=squad", *files, "--json")) == scores["dev"]["student_1"]
    shutil.rmtree(tmp_path / "encoder")  # The run folder is enough from here on.
    assert lbsd(
        "ask", run.workdir, "--context=The door is green.", "--question=What color?"
    ).startswith("green")
    lbsd("report", run.workdir, f"--out={tmp_path / 'report'}")
    assert (tmp_path / "report/figures/squad-position.pdf").exists()


@pytest.mark.slow
def test_nli_trains_introd_and_names_its_collapse_rule(data, tmp_path, lbsd):
    run = train("nli", data, tmp_path, students="introd", train_teacher="lm", collapse="sum")
    assert (
        "HANS by sum" in str(run)
        and "subsequence/non-entailment" in run.results["scores"]["hans"]["student_1"]
    )
    files = (
        f"--annotations={data.parent / 'heuristics_evaluation_set.txt'}",
        f"--predictions={run.workdir / 'predictions/hans.json'}",
    )
    assert (
        json.loads(lbsd("score", "--task=hans", *files, "--json"))
        == run.results["scores"]["hans"]["student_1"]
    )
    assert sum(p for _, p in run.ask("The door is red.", "It is red.").answers) == pytest.approx(1)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "backbone", "settings"),
    [
        (
            "squad",
            "xlnet",
            {"students": "introd,bias_product", "train_teacher": "lmh", "answer_sentence": 0},
        ),
        ("nli", "xlnet", {"students": "reweight,lmh", "bias_model": "hypothesis"}),
    ],
)
def test_four_devices_give_one_devices_updates(name, backbone, settings, data, tmp_path):
    vqa_toy.need_devices(4)
    for devices in (1, 4):
        train(
            name,
            data,
            tmp_path,
            backbone,
            **settings,
            devices=devices,
            dropout=False,
            workdir=tmp_path / str(devices),
        )
    vqa_toy.assert_trees_close(
        *(checkpoints.read_newest(tmp_path / n / "checkpoints", "optimizer")[1] for n in "14")
    )


@pytest.mark.parametrize(
    ("settings", "config", "words"),
    [
        (
            {},
            {"intermediate_size": 13},
            r"do not fit the model: block_0/feed_forward/up/kernel is \[8, 12\]",
        ),
        ({}, {"num_hidden_layers": 3}, "have no encoder.layer.2"),
        ({}, {"model_type": "roberta"}, "describes roberta"),
        ({"max_length": 64}, {}, "has 32 positions"),
        ({"students": "rubi"}, {}, "rubi needs a backbone with the views question"),
        ({"answer_sentence": 4}, {}, "selects no training question"),
    ],
)
def test_what_does_not_fit_is_refused(settings, config, words, data, tmp_path):
    path = toy.write_encoder(tmp_path / "encoder") / "config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | config))
    with pytest.raises(lbsd_jax.UserError, match=words):
        train("squad", data, tmp_path, **{"students": "plain"} | settings)


@pytest.mark.parametrize("name", ["squad", "nli"])
def test_without_data_the_experiment_says_how_to_get_it(name, experiment):
    assert "add --download" in experiment(name, status=2)


@pytest.mark.slow
def test_a_run_keeps_its_encoders_revision_and_a_new_one_takes_the_current(
    data, tmp_path, monkeypatch
):
    old, new = (toy.write_encoder(tmp_path / (letter * 40)).name for letter in "ab")
    current, asked = [old], set()

    def download(repository, name, revision):
        asked.add(revision or current[0])
        return str((tmp_path / (revision or current[0]) / name).resolve(strict=True))

    def in_a_new_process(name, epochs):
        monkeypatch.setattr(hub, "_commits", {})
        asked.clear()
        sizes = {"max_length": 24, "epochs": epochs, "devices": 1, "schedule": "constant"}
        config = lbsd_jax.Config(dataset="squad", students="plain", encoder="maker/bert", **sizes)
        run = lbsd_jax.train(config.replace(data_dir=data, workdir=tmp_path / name))
        return RunFolder(run.workdir)

    monkeypatch.setattr(huggingface_hub, "hf_hub_download", download)
    first = in_a_new_process("first", 1)
    current[0] = new
    assert in_a_new_process("second", 1).identity.training != first.identity.training
    assert in_a_new_process("first", 2).record["made_by"][-1]["encoder"] == f"maker/bert@{old}"
    assert new not in asked
    record = json.loads((first.path / "run.json").read_text())
    del record["inputs"]["the encoder's revision"]  # As earlier releases recorded it.
    (first.path / "run.json").write_text(json.dumps(record))
    assert in_a_new_process("first", 3).record["made_by"][-1]["encoder"] == f"maker/bert@{old}"
