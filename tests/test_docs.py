"""The docs' commands are run as they are written."""

import gzip
import json
import os
import re
import subprocess
import sys
from pathlib import Path

import openpyxl
import pytest
from PIL import Image

import lbsd_jax
from experiments import FLAG_FILES
from lbsd_jax.cli.experiment import FLAGS
from tests import toy

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page, language):
    return re.findall(
        rf"^```{language}\n(.*?)^```", (ROOT / page).read_text("utf-8"), re.DOTALL | re.MULTILINE
    )


def shell(script, folder):
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    environment = os.environ | {"PATH": path, "JAX_NUM_CPU_DEVICES": "1", "XLA_FLAGS": ""}
    done = subprocess.run(
        ["bash", "-e", "-c", script], cwd=folder, env=environment, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout + done.stderr
    assert "Traceback" not in done.stderr and "WARNING" not in done.stderr
    return done.stdout


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_and_flag_files_exist(page):
    text = page.read_text("utf-8")
    for target in re.findall(r'(?:\]\(|src=")([^)#:"]+)[#)"]', text):
        assert (page.parent / target).exists() or target.endswith(".ipynb"), target
    packaged = {path.name for path in FLAG_FILES.rglob("*.flags")}
    assert set(re.findall(r"(?:--flagfile=|`)(\w+\.flags)", text)) <= {*packaged, "config.flags"}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_tables_have_as_many_cells_in_each_row(page):
    for table in re.findall(r"(?:^\|.*\n)+", page.read_text("utf-8"), re.MULTILINE):
        assert len({len(re.findall(r"(?<!\\)\|", row)) for row in table.splitlines()}) == 1, table


def test_every_flag_and_public_name_is_documented():
    assert set(
        re.findall(r"^\| `--(\w+)`", (ROOT / "docs/flags.md").read_text("utf-8"), re.MULTILINE)
    ) == set(FLAGS)
    assert set(lbsd_jax.__all__) <= set(
        re.findall(r"`(\w+)", (ROOT / "docs/api.md").read_text("utf-8"))
    )


@pytest.mark.slow
def test_the_documented_method_pairs_teaches_and_is_refused_once_edited(toy_data, tmp_path):
    path = tmp_path / "my_method.py"
    path.write_text(blocks("docs/own-method.md", "python")[0])
    settings = {"imports": [path], "students": "introd,tempered", "train_teacher": "tempered"}
    run = toy.train(
        toy_data, tmp_path / "run", **settings, options={"tempered.floor": "0.2"}, epochs=1
    )
    assert "--tempered.floor=0.2" in (run.workdir / "config.flags").read_text()
    assert toy.weights(run.workdir)[1]["method"]["strength"] != 1
    path.write_text(path.read_text().replace("strength * ", "2 * strength * "))
    with pytest.raises(lbsd_jax.UserError, match="the code of tempered"):
        toy.train(toy_data, tmp_path / "run", **settings, options={"tempered.floor": "0.2"})


@pytest.mark.slow
def test_the_own_method_page(tmp_path):
    (tmp_path / "my_method.py").write_text(blocks("docs/own-method.md", "python")[0])
    printed = shell(blocks("docs/own-method.md", "sh")[0], tmp_path)
    assert "Resuming from step" in printed and "student 1 (tempered)" in printed
    assert len(list(tmp_path.glob("runs/sweep/scenes/*/seed0/results.json"))) == 2


@pytest.mark.slow
def test_the_documented_method_with_state(tmp_path):
    (tmp_path / "running.py").write_text(blocks("docs/own-method.md", "python")[1])
    shell(blocks("docs/own-method.md", "sh")[1], tmp_path)
    mean = toy.weights(tmp_path / "runs/running")[0]["state"]["state"]["mean"]
    assert mean.sum() == pytest.approx(1, abs=1e-3) and mean.max() > 1.5 * mean.min()


@pytest.mark.slow
def test_the_own_backbone_page(tmp_path):
    page = "docs/own-backbone.md"
    for name, code in zip(
        ("my_backbone", "my_extractor", "test_mine"), blocks(page, "python"), strict=True
    ):
        (tmp_path / f"{name}.py").write_text(code)
    assert len(blocks(page, "python")[0].splitlines()) < 60
    (tmp_path / "images").mkdir()
    for number in range(1, 53):
        Image.new("RGB", (8, 8), toy.COLORS[number % 4]).save(tmp_path / f"images/{number}.png")
    toy.write_sources(tmp_path)
    (backbone, extractor), gone = blocks(page, "sh"), "rm -r my_*.py data\nlbsd ask"
    assert "2 passed" in shell("python -m pytest -q test_mine.py", tmp_path)
    assert "student 1 (css)" in shell(backbone, tmp_path)
    assert "--tiny.layers=1" in (tmp_path / "runs/tiny/config.flags").read_text()
    assert "the extractor colours" in shell(extractor.replace("lbsd ask", gone), tmp_path)
    assert (
        lbsd_jax.load(tmp_path / "runs/colours").results["scores"]["test"]["student_1"]["other"]
        > 90
    )


@pytest.mark.real_data
@pytest.mark.slow
def test_vqa_rad_as_the_docs_prepare_train_and_audit_it(real_data, tmp_path):
    for name in ("cp_train.json", "cp_test.json"):
        (tmp_path / name).write_bytes(
            gzip.decompress((real_data / f"vqa_rad/{name}.gz").read_bytes())
        )
    (tmp_path / "images").symlink_to(real_data / "vqa_rad/images")
    script = blocks("docs/own-data.md", "sh")[1].replace("--students", "--epochs=1 --students")
    printed = shell(script.replace("--features", "--model=pixels --pixels=12 --features"), tmp_path)
    assert "test (its priors differ" in printed and "With the images shuffled" in printed
    assert "by image_organ" in (tmp_path / "audit/index.html").read_text("utf-8")


@pytest.mark.download
def test_the_own_data_page(tmp_path):
    (tmp_path / "images").mkdir()
    book = openpyxl.Workbook()
    book.active.append(["image_id", "question", "answer", "patient", "site"])
    for number in range(1, 41):
        color, about = toy.COLORS[number % 4], [number // 2, ("north", "south")[number % 2]]
        Image.new("RGB", (30, 20), color).save(tmp_path / f"images/scan-{number}.png")
        book.active.append([f"scan-{number}.png", "What color is the marker?", color, *about])
        book.active.append([f"scan-{number}.png", "Is the marker green?", color == "green", *about])
    book.save(tmp_path / "questions.xlsx")
    assert "Uncertainty" in shell(blocks("docs/own-data.md", "sh")[0], tmp_path)
    assert "by site" in (tmp_path / "report/index.html").read_text("utf-8")


@pytest.mark.download
def test_the_audit_of_smolvlm(tmp_path):
    pytest.importorskip("transformers")
    (tmp_path / "images").mkdir()
    rows = [{"image_id": c, "question": "What color is it?", "answer": c} for c in ("red", "blue")]
    for row in rows:
        Image.new("RGB", (64, 64), row["answer"]).save(tmp_path / f"images/{row['image_id']}.png")
    for name in ("train", "test"):
        toy.write_jsonl(tmp_path / f"{name}.jsonl", rows)
    (tmp_path / "example.py").write_text(blocks("docs/audit.md", "python")[0])
    shell("python example.py", tmp_path)
    found = json.loads((tmp_path / "audit/audit.json").read_text())
    assert found["extracted"]["test"]["smolvlm"]["overall"] == 100
    assert found["diagnosis"]["test"]["smolvlm"]["shuffled_images"]["value"] == 0


@pytest.mark.slow
def test_the_readmes_commands_after_installing(tmp_path):
    printed = shell(blocks("README.md", "sh")[1], tmp_path)
    assert "student 2 (lmh)" in printed and "The students" in printed
    assert (tmp_path / "report/index.html").exists() and (tmp_path / "attention.png").exists()
    scores = lbsd_jax.load(tmp_path / "runs/first").results["scores"]
    prior = lbsd_jax.load(tmp_path / "runs/first").results["controls"]["test"]["prior"]
    assert scores["test"]["student_1"]["overall"] >= prior["overall"] + 15


@pytest.mark.real_data
@pytest.mark.slow
def test_the_readmes_benchmark_in_a_short_form(real_data, tmp_path):
    for path in (real_data / "coco_objects").glob("instances_*"):
        (tmp_path / path.name).symlink_to(path)
    for name in ("train.jsonl.gz", "test.jsonl.gz"):
        lines = gzip.decompress((real_data / "vqacp_v1_full" / name).read_bytes()).splitlines()
        (tmp_path / name).write_bytes(gzip.compress(b"\n".join(lines[::20])))
    shell(f"{blocks('README.md', 'sh')[2].strip()} --epochs=2 --workdir=run", tmp_path)
    results = lbsd_jax.load(tmp_path / "run").results
    assert len(json.loads((tmp_path / "run/predictions/test.json").read_text())) == 6266
    assert "annotated objects" in results["features"]
    assert results["scores"]["test"].keys() >= {"student_1", "student_2"}


@pytest.mark.slow
def test_the_api_page(tmp_path):
    (tmp_path / "example.py").write_text(
        blocks("docs/api.md", "python")[0].replace("epochs=10", "epochs=1")
    )
    assert "Report: report/index.html" in shell("python example.py", tmp_path)


@pytest.mark.slow
def test_the_notebook_runs_and_continues_after_a_lost_runtime(tmp_path, monkeypatch):
    import nbclient
    import nbformat

    monkeypatch.delenv("JAX_COMPILATION_CACHE_DIR")  # The notebook keeps a cache of its own.
    for epochs in (1, 2):
        notebook = nbformat.read(FLAG_FILES.parent / "lbsd_colab.ipynb", 4)
        for cell in notebook.cells:
            cell.source = cell.source.replace("EPOCHS = None", f"EPOCHS = {epochs}")
        nbclient.execute(notebook, cwd=tmp_path, timeout=900)
    assert nbformat.writes(notebook).count("Resuming from step") == 2
    shown = [
        kind for c in notebook.cells for o in c.get("outputs", ()) for kind in o.get("data", ())
    ]
    assert (shown.count("image/png"), shown.count("text/html")) == (2, 1)
    assert any((tmp_path / "lbsd/cache/compiled").iterdir())
