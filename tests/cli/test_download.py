"""From an empty folder to a table, with every file from a mirror on this machine."""

import importlib.util
import json
import shutil
from pathlib import Path

import pytest

from experiments import FLAG_FILES
from lbsd_jax.benchmarks.official_vqa import VqacpV2
from lbsd_jax.cli import study as study_command
from lbsd_jax.data import prepared, store
from lbsd_jax.data.features import fill
from lbsd_jax.io import download
from lbsd_jax.training.runs.folder import RunFolder
from tests import mirror, toy
from tests.benchmarks.test_prepare import write_vqa
from tests.data.features.test_objects import toy_instances
from tests.training.tasks.text.toy import write_encoder

SMALL = *toy.FLAGS, "--epochs=1", "--min_answer_count=1"


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    (tmp_path / "empty").mkdir()
    monkeypatch.chdir(tmp_path / "empty")
    monkeypatch.setattr(download, "FIRST_PAUSE", 0)
    monkeypatch.setenv("no_proxy", "127.0.0.1")


@pytest.fixture
def study(capsys):
    def run(*words, status=0):
        return toy.outcome(capsys, lambda argv: study_command.main(FLAG_FILES, argv), words, status)

    return run


@pytest.fixture
def server(tmp_path, monkeypatch):
    """Serves a made-up VQA v2, with both extractions of `bottom_up`."""
    write_vqa(tmp_path)
    files = {path.name: path.read_bytes() for path in tmp_path.glob("*.zip")}
    files["qid2type_cpv2.json"] = json.dumps({"1000": "other", "41001": "yes/no"}).encode()
    files["glove.6B.zip"] = mirror.zipped({"glove.6B.300d.txt": "red 1 2 3 4 5 6\n"})
    for part, images in (("train", range(1, 41)), ("val", range(41, 53))):
        rows = "".join(map(toy.tsv_row, images))
        files[f"{part}2014_obj36.zip"] = mirror.zipped({f"{part}2014_obj36.tsv": rows})
    others = {f"COCO_train2014_{n:012}": toy.features(n) + 1 for n in range(1, 53)}
    files[f"{mirror.LIP6}.tar"] = mirror.lip6_archive(others)
    objects = {"annotations/instances_train2014.json": json.dumps(toy_instances(range(1, 53)))}
    files["annotations_trainval2014.zip"] = mirror.zipped(objects)
    monkeypatch.setattr(VqacpV2, "counts", {"train": 128, "test": 2})
    with mirror.serving(files) as server:
        server.flags = "--download", f"--mirror={server.url}"
        yield server


@pytest.fixture
def prepare(server, lbsd):
    def run(*words, name="vqacp_v2", status=0):
        return lbsd("prepare", name, "--data_dir=data", *server.flags, *words, status=status)

    return run


@pytest.fixture
def card(server, experiment, monkeypatch):
    """Runs the experiment up to its training, and returns what it printed."""
    monkeypatch.setattr("lbsd_jax.run.train", lambda config: print("trains on", config.features))
    return lambda *words, status=0: experiment("vqacp_v2", *server.flags, *words, status=status)


def extractor(name="vqacp_v2"):
    return prepared.load("data", name).features.extractor


def test_bottom_up_is_the_default_and_its_store_outlives_its_archives(prepare, server, tmp_path):
    prepare()
    assert extractor() == {"kind": "imported", "source": "LXMERT"}
    for archive in tmp_path.glob("empty/data/downloads/*obj36.zip"):
        archive.unlink()
    server.asked.clear()
    prepare(name="vqa_v2")
    assert not server.asked
    assert len(list(tmp_path.glob("empty/data/features/*"))) == 1


def test_the_other_extraction_is_taken_whole_where_one_file_fails(prepare, server):
    missing = server.files.pop("val2014_obj36.zip")
    assert "Trying another extraction" in prepare()
    features = prepared.load("data", "vqacp_v2").features
    assert features.extractor["source"] == "LIP6"
    assert min(features.image(row).regions.min() for row in range(52)) >= 1
    server.files["val2014_obj36.zip"] = missing
    prepare(name="vqa_v2")
    assert extractor("vqa_v2")["source"] == "LIP6"


def test_pytorchs_files_are_read_in_a_tar_archive_and_a_cut_one_is_refused(lbsd, tmp_path):
    saved = Path(__file__).parents[1] / "data/features/saved_by_torch"
    members = {f"./{path.name}": path.read_bytes() for path in saved.glob("COCO*")}
    (tmp_path / "whole.tar").write_bytes(mirror.tarred(members))
    (tmp_path / "cut.tar").write_bytes(mirror.tarred(members)[:700])
    lbsd("features", tmp_path / "whole.tar", "--out=packed")
    lbsd("features", *saved.glob("COCO*"), "--out=loose")
    assert Path("packed/regions.f16").read_bytes() == Path("loose/regions.f16").read_bytes()
    assert "cut short" in lbsd("features", tmp_path / "cut.tar", "--out=cut", status=2)


def test_a_store_never_mixes_two_extractions(server, lbsd, tmp_path):
    archives = [tmp_path / name for name in ("val2014_obj36.zip", f"{mirror.LIP6}.tar")]
    for path in archives:
        path.write_bytes(server.files[path.name])
    assert "would mix" in lbsd("features", *archives, "--out=store", status=2)
    lbsd("features", archives[0], "--out=store")
    before = toy.snapshot(tmp_path / "empty")
    assert "LXMERT against LIP6" in lbsd("features", archives[1], "--out=store", status=2)
    assert toy.snapshot(tmp_path / "empty") == before


def test_without_any_server_the_other_kinds_are_named_and_not_taken(prepare, server, tmp_path):
    del server.files["train2014_obj36.zip"], server.files[f"{mirror.LIP6}.tar"]
    printed = prepare(status=2)
    assert "put it at data/downloads/train2014_obj36.zip" in printed
    assert "--features=coco_photographs or --features=coco_objects" in printed
    assert not prepared.names_in("data")


def test_an_import_that_was_killed_continues(prepare, server, monkeypatch):
    def killed(writer, origin):
        writer.commit()
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(store.StoreWriter, "finish", killed)
        prepare(status=130)
    server.asked.clear()
    prepare()
    assert len(prepared.load("data", "vqacp_v2").features.entries) == 52 and not server.asked


def test_prepared_data_keeps_its_store(card, prepare, server):
    card("--flagfile=laptop.flags")
    assert extractor()["kind"] == "objects" and "glove.6B.zip" not in server.asked
    server.asked.clear()
    for words in ([], ["--features=coco_objects"]):
        assert "trains on None" in card(*words)
    prepare()
    assert "another --data_dir" in card("--features=bottom_up", status=2)
    assert extractor()["kind"] == "objects" and not server.asked
    assert "--replace" in prepare("--features=bottom_up", status=2)
    assert not server.asked


def test_features_from_a_path_are_prepared_once(card, server, tmp_path):
    toy.write_sources(tmp_path)
    for _ in range(2):
        assert "trains on None" in card(f"--features={tmp_path / 'features.tsv'}")
    assert not any("obj36" in name for name in server.asked)
    assert "other features" in card(f"--features={tmp_path / 'train.jsonl'}", status=2)


@pytest.mark.parametrize(
    "flag",
    [
        "--students=lmhh",
        "--lmh.entropy=1",
        "--tensorboard",
        pytest.param("--require_accelerator", marks=toy.CPU_ONLY),
        "--features=botom_up",
        "--model=pixels",
        "--features=coco_photographs --model=.",
    ],
)
def test_a_mistake_is_refused_before_the_first_byte(flag, card, study, server, monkeypatch):
    def find_spec(name, find=importlib.util.find_spec):
        return None if name == "tensorboardX" else find(name)

    monkeypatch.setattr(importlib.util, "find_spec", find_spec)
    card(*flag.split(), status=2)
    study("--row=mine", *server.flags, *flag.split(), status=2)
    assert not server.asked


def test_a_disk_that_cannot_take_the_store_is_refused_before_the_first_byte(
    card, server, monkeypatch
):
    wanted = [name for name in server.files if not name.endswith((".tar", "trainval2014.zip"))]
    usage = shutil.disk_usage(".")._replace(free=sum(len(server.files[name]) for name in wanted))
    monkeypatch.setattr(fill.shutil, "disk_usage", lambda folder: usage)
    assert "another --data_dir" in card(status=2)
    assert not server.asked


@pytest.mark.parametrize(
    ("words", "runs", "file"),
    [
        ("--flagfile=table2.flags --download", 24, "train2014_obj36.zip"),
        ("--flagfile=table6.flags --data_dir=D", 48, "val2014_obj36.zip"),
        ("--flagfile=tableA4.flags", 15, "multinli_1.0.zip"),
        ("--flagfile=text.flags --download --seeds=0", 8, "valid_1st.p"),
    ],
)
def test_a_preview_needs_no_data_and_writes_nothing(words, runs, file, study, server, tmp_path):
    printed = study(*words.split(), f"--mirror={server.url}", "--preview")
    assert (printed.count("to do"), printed.count(file)) == (runs, 1)
    assert not server.asked and not list(tmp_path.glob("empty/*"))


def test_an_experiments_preview_adds_up_the_disk(card, tmp_path):
    # VQA's files, the test ids, GloVe and the features, each with what is prepared from it.
    assert f"about {0.044 * 11 + 0.005 + 0.892 + 25 + 18.3:.1f} GB" in card("--preview")
    assert not list(tmp_path.glob("empty/*"))


@pytest.fixture(scope="module")
def real_vqa(real_data):
    return mirror.vqa_files(real_data)


@pytest.fixture
def real_server(real_vqa, monkeypatch):
    monkeypatch.setattr(
        VqacpV2, "counts", {"test": len(json.loads(real_vqa["qid2type_cpv2.json"]))}
    )
    with mirror.serving(real_vqa) as server:
        yield "--download", f"--mirror={server.url}"


@pytest.mark.real_data
@pytest.mark.slow
@pytest.mark.parametrize(
    ("words", "kind"),
    [
        ("--word_size=300", "imported"),
        ("--features=coco_photographs --model=pixels", "pixels"),
        ("--features=coco_objects", "objects"),
    ],
)
def test_the_first_command_with_each_kind_of_features(words, kind, real_server, experiment):
    command = "vqacp_v2", "--flagfile=lmh.flags", *real_server, *SMALL, *words.split()
    assert "student 2 (lmh)" in experiment(*command)
    assert extractor()["kind"] == kind
    assert "finished already" in experiment(*command)


@pytest.mark.real_data
@pytest.mark.slow
def test_table_two_ends_beside_the_published_figures(real_server, study, tmp_path):
    printed = study("--flagfile=table2.flags", *real_server, *SMALL, "--seeds=0", "--word_size=300")
    scores = RunFolder("runs/study/vqacp_v2/lbsd_lmh/seed0").results()["scores"]
    holdout, test = (scores[split]["student_1"]["overall"] for split in ("holdout", "test"))
    last = [line for line in printed.splitlines() if line.startswith("lbsd_lmh ")][-1]
    assert f" {holdout:.2f} {test:.2f} (54.27) " in " ".join(last.split())
    assert (tmp_path / "empty/runs/study/report/index.html").exists()


@pytest.mark.real_data
@pytest.mark.slow
def test_the_text_tasks_go_to_their_table(real_data, study, lbsd, tmp_path):
    encoder = f"--encoder={write_encoder(tmp_path / 'bert')}"
    with mirror.serving(mirror.text_files(real_data)) as server:
        fetching = "--download", f"--mirror={server.url}"
        sizes = "--seeds=0", "--epochs=1", "--max_length=32", "--devices=1", encoder
        printed = study("--flagfile=tableA4.flags", *fetching, *sizes)
        lbsd("prepare", "squad", "--data_dir=data", *fetching)
    last = [line for line in printed.splitlines() if line.startswith("introd_hypothesis ")][-1]
    hard = RunFolder("runs/study/nli/introd_hypothesis/seed0").results()["scores"][
        "mismatched_hard"
    ]
    assert last.endswith(f"{hard['student_1']['overall']:.2f} ( 80.5)")
    listed = prepared.load("data", "squad", tfds_name="squad_v1").splits["dev"]["listed_first"]
    assert 0 < listed.mean() < 1
