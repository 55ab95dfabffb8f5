"""The docs' commands are run as they are written."""

import csv
import gzip
import json
import os
import re
import subprocess
import sys
from pathlib import Path

import flax.linen
import jax
import numpy as np
import openpyxl
import optax
import pytest
from PIL import Image

import lbsd_jax
from experiments import FLAG_FILES
from lbsd_jax import core
from lbsd_jax.cli.experiment import FLAGS
from lbsd_jax.training.comparing.collection import collect
from lbsd_jax.training.comparing.page import analysis_of
from lbsd_jax.training.comparing.tables import headline_table
from lbsd_jax.training.recipes import resolve
from tests import toy

ROOT = Path(__file__).parent.parent
MANUAL = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
PAGES = [*MANUAL, ROOT / "CHANGELOG.md"]


def blocks(page, language):
    return re.findall(
        rf"^```{language}\n(.*?)^```", (ROOT / page).read_text("utf-8"), re.DOTALL | re.MULTILINE
    )


def shell(script, folder, xla_flags=os.environ["XLA_FLAGS"]):
    """Runs commands. Compiling well pays only for a whole training, with empty `xla_flags`."""
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    environment = os.environ | {"PATH": path, "JAX_NUM_CPU_DEVICES": "1", "XLA_FLAGS": xla_flags}
    done = subprocess.run(
        ["bash", "-e", "-c", script], cwd=folder, env=environment, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout + done.stderr
    assert "Traceback" not in done.stderr and "WARNING" not in done.stderr
    return done.stdout


# The recommended extractor and backbone would take minutes, and have tests of their own.
SMALL = (
    ("google/siglip2-base-patch16-224", "pixels --pixels=24 --grid=3"),
    ("siglip_plain", "plain_alone"),
)


def small(script):
    return script.replace(*SMALL[0]).replace(*SMALL[1])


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


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_lines_outside_tables_are_short(page):
    lines = page.read_text("utf-8").splitlines()
    assert not [line for line in lines if len(line) > 120 and not line.startswith("|")]


@pytest.mark.parametrize("page", MANUAL, ids=lambda page: page.name)
def test_paths_and_modules_of_ours_exist(page):
    text, package = page.read_text("utf-8"), ROOT / "lbsd_jax"
    folders = {path.name for path in package.iterdir()} | {
        "lbsd_jax",
        "experiments",
        "tests",
        ".ci",
    }
    for path in re.findall(r"`([\w.]+/[\w./]*)`", text):
        is_written = path.startswith("data/downloads") or path.endswith(".html")
        if path.endswith(".py") or (path.split("/")[0] in folders and not is_written):
            assert (ROOT / path).exists() or (package / path).exists(), path
    for module in re.findall(r"(?:-m|^from) ((?:experiments|lbsd_jax)\.[a-z0-9_.]+)", text, re.M):
        path = ROOT.joinpath(*module.split("."))
        assert path.is_dir() or path.with_suffix(".py").exists(), module


def test_the_changelog_opens_with_this_release():
    releases = re.findall(r"^## (.+)", (ROOT / "CHANGELOG.md").read_text("utf-8"), re.MULTILINE)
    assert releases[0] == lbsd_jax.__version__


def as_typed(value):
    if isinstance(value, tuple):
        return ",".join(value)
    return f"{value:g}" if isinstance(value, float) else str(value).lower()


def test_the_documented_defaults_are_the_codes():
    page = (ROOT / "docs/reference/flags.md").read_text("utf-8")
    vqa, *text = (resolve(lbsd_jax.Config(dataset=name)) for name in ("vqacp_v2", "squad", "nli"))
    for name, cell in re.findall(r"^\| `--(\w+)` \|([^|]*)\|", page, re.MULTILINE):
        values = [getattr(vqa, name, FLAGS[name].default)]
        if values == [None]:
            values = [getattr(config, name, None) for config in text]
        expected = [as_typed(value) for value in dict.fromkeys(values) if value not in (None, ())]
        assert cell.strip(), name
        assert name == "dataset" or re.findall(r"`(.+?)`", cell) == expected, name
    names = re.findall(r"`(\w+)`", re.search(r"^\| Recipe .*", page, re.MULTILINE)[0])
    recipes = re.findall(r"^\| `--(\w+)=(\w+)` \| (.*) \|", page, re.MULTILINE)
    assert recipes
    for flag, value, cells in recipes:
        config = resolve(lbsd_jax.Config(**{flag: value}))
        assert cells.split(" | ") == [as_typed(getattr(config, name)) for name in names]


def test_every_flag_and_public_name_is_documented():
    assert set(
        re.findall(
            r"^\| `--(\w+)`", (ROOT / "docs/reference/flags.md").read_text("utf-8"), re.MULTILINE
        )
    ) == set(FLAGS)
    assert set(lbsd_jax.__all__) <= set(
        re.findall(r"`(\w+)", (ROOT / "docs/reference/api.md").read_text("utf-8"))
    )


@pytest.mark.slow
def test_the_documented_method_pairs_teaches_and_is_refused_once_edited(toy_data, tmp_path):
    path = tmp_path / "my_method.py"
    path.write_text(blocks("docs/how-to/own-method.md", "python")[0])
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
def test_the_own_loop_page(tmp_path):
    page = "docs/how-to/own-loop.md"
    assert blocks(page, "python")[0] == (FLAG_FILES.parent / "own_loop.py").read_text("utf-8")
    command = f"JAX_NUM_CPU_DEVICES=2 {blocks(page, 'sh')[0].strip()}"
    printed = shell(f"{command} 1\n{command} 2", tmp_path, xla_flags="")
    losses = re.findall(r"Epoch (\d): loss ([\d.]+)", printed)
    assert [epoch for epoch, _ in losses] == ["1", "2"] and float(losses[1][1]) < float(
        losses[0][1]
    )


def test_the_own_loop_page_has_a_model_that_fits_and_every_name_of_the_core():
    names = {"core": core, "nn": flax.linen}
    exec(blocks("docs/how-to/own-loop.md", "python")[1], names)
    students = [core.Student(names["Mine"](), core.RUBi(), optax.sgd(1))]
    batch = {
        "words": np.ones((2, 3), int),
        "regions": np.ones((2, 1, 4)),
        "targets": np.eye(2, 100),
    }
    state = jax.eval_shape(lambda: core.init_state(jax.random.key(0), batch, students=students))
    assert state[0].params["body"]["Embed_0"]["embedding"].shape == (1000, 64)
    pages = [ROOT / "docs" / name for name in ("how-to/own-loop.md", "reference/api.md")]
    text = "".join(page.read_text("utf-8") for page in pages)
    assert set(core.__all__) <= set(re.findall(r"\w+", text))


@pytest.mark.slow
def test_the_own_method_page(tmp_path):
    (tmp_path / "my_method.py").write_text(blocks("docs/how-to/own-method.md", "python")[0])
    printed = shell(blocks("docs/how-to/own-method.md", "sh")[0], tmp_path)
    assert "Resuming from step" in printed and "student 1 (tempered)" in printed
    assert len(list(tmp_path.glob("runs/sweep/scenes/*/seed0/results.json"))) == 2


@pytest.mark.slow
def test_the_documented_method_with_state(tmp_path):
    (tmp_path / "running.py").write_text(blocks("docs/how-to/own-method.md", "python")[1])
    shell(blocks("docs/how-to/own-method.md", "sh")[1], tmp_path)
    mean = toy.weights(tmp_path / "runs/running")[0]["state"]["state"]["mean"]
    assert mean.sum() == pytest.approx(1, abs=1e-3) and mean.max() > 1.5 * mean.min()


@pytest.mark.slow
def test_the_own_backbone_page(tmp_path):
    page = "docs/how-to/own-backbone.md"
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
    script = small(blocks("docs/how-to/own-data.md", "sh")[1])
    printed = shell(script.replace("--workdir", "--epochs=1 --workdir"), tmp_path)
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
    assert "Uncertainty" in shell(blocks("docs/how-to/own-data.md", "sh")[0], tmp_path)
    assert "by site" in (tmp_path / "report/index.html").read_text("utf-8")


def follow(tutorial, folder, *changes):
    """Runs a tutorial's commands, and returns what they print and what the page says they do."""
    page = f"docs/tutorials/{tutorial}.md"
    script = "".join(blocks(page, "sh"))
    for old, new in changes:
        script = script.replace(old, new)
    return shell(script, folder, xla_flags=""), "".join(blocks(page, "text"))


@pytest.mark.slow
def test_the_training_tutorial(tmp_path):
    printed, _ = follow("train", tmp_path)
    for words in ("control: inverted prior", "share that survives", "one seed", "The students"):
        assert words in printed
    assert (tmp_path / "report/index.html").exists() and (tmp_path / "attention.png").exists()
    plain, lbsd = (lbsd_jax.load(tmp_path / "runs" / name).results for name in ("plain", "lbsd"))

    def lead(section, split):
        return (
            lbsd[section][split]["student_1"]["overall"]
            - plain[section][split]["student_1"]["overall"]
        )

    # The built-in data has a shortcut, and can be seen.
    assert printed.startswith("No --data_dir") and plain["dataset"] == "scenes"
    holdout, test = (plain["scores"][name]["student_1"]["overall"] for name in ("holdout", "test"))
    assert test <= 0.6 * holdout
    assert holdout - plain["shuffled_images"]["holdout"]["student_1"]["overall"] >= 15
    # What the page says of them holds on any machine.
    assert lead("scores", "holdout") < -10 < 10 < lead("scores", "test")
    assert lead("shuffled_images", "test") > lead("scores", "test") / 2


@pytest.mark.slow
def test_the_deployment_tutorial(tmp_path):
    shorter = ("--workdir=runs/home", "--workdir=runs/home --epochs=8"), ("=0.1", "=0.3")
    printed, _ = follow("deploy", tmp_path, *SMALL, *shorter)
    assert "--flagfile=plain_alone.flags --data_dir=data" in printed
    about = lbsd_jax.load(tmp_path / "model").results["adaptation"]
    assert about["after_gain"]["low"] > 10
    truths = map(json.loads, (tmp_path / "new.jsonl").read_text().splitlines())
    rows = zip(csv.DictReader((tmp_path / "answers.csv").open()), truths, strict=True)
    right = [
        row["prediction"] == true["answer"] for row, true in rows if row["abstains"] == "false"
    ]
    assert len(right) > 50 and np.mean(right) > 0.7
    home = lbsd_jax.load(tmp_path / "runs/home")
    row, split = home.results["with_labels"]["test"], (tmp_path / "split/test.jsonl").read_text()
    assert (row["labels"], row["questions"]) == (300, len(split.splitlines()) - 300)
    assert row["low"] < home.results["scores"]["test"]["student_1"]["overall"] < row["high"]
    (section,), _ = collect([home.workdir])
    last_row = " ".join(headline_table(section, analysis_of(section)).texts[-1])
    assert "300 labels" in last_row and f"{row['scores']['overall']:.2f} (" in last_row


@pytest.mark.download
def test_the_audit_tutorial(tmp_path):
    pytest.importorskip("transformers")
    printed, _ = follow("audit", tmp_path, ("--sample=200", "--sample=6"))
    for words in ("extracted, blank image", "calibration", "The blank contrast"):
        assert words in printed
    results = json.loads((tmp_path / "audit/audit.json").read_text())
    assert results["failed"]["test"]["SmolVLM-256M-Instruct"]["scores"] == 0
    assert results["extracted"]["test"]["SmolVLM-256M-Instruct"]["overall"] > 0
    verdicts = json.loads((tmp_path / "audit-habit/audit.json").read_text())["verdicts"]
    assert set(verdicts["test"]["habit"].values()) == {"yes"}


@pytest.mark.slow
def test_the_inspection_tutorial(tmp_path):
    printed, shown = follow("inspect", tmp_path)
    assert set(shown.splitlines()) <= set(printed.splitlines())
    (tmp_path / "test.jsonl").symlink_to("scenes/test.jsonl")
    (tmp_path / "images").symlink_to("scenes/images")
    (tmp_path / "example.py").write_text(blocks("docs/how-to/audit.md", "python")[0])
    assert "nothing shows that it uses the image" in " ".join(
        shell("python example.py", tmp_path).split()
    )


def test_the_readmes_commands_are_those_of_tested_pages():
    tested = ["tutorials/audit", "tutorials/inspect"]
    known = "".join(block for page in tested for block in blocks(f"docs/{page}.md", "sh"))
    _, experiment, others = blocks("README.md", "sh")
    assert set(others.splitlines()) <= set(known.splitlines())
    # tests/cli/test_download.py runs the first to its end, from a local mirror.
    assert experiment == "python -m experiments.vqacp_v2 --flagfile=lmh.flags --download\n"


def test_the_readmes_example_learns():
    names = {}
    exec(blocks("README.md", "python")[0], names)
    state, first = names["state"], names["metrics"]
    for _ in range(20):
        state, last = names["step"](state, names["batch"], jax.random.key(1))
    assert last["loss_1"] < first["loss_1"] and last["loss_2"] < first["loss_2"]


@pytest.mark.slow
def test_make_run_ends_with_a_table_and_a_written_report(tmp_path):
    printed = shell("python -m experiments.first_run --epochs=2", tmp_path)
    test_scores = dict(re.findall(r"^(\w.*?) +[\d.]+ +([\d.]+) +[\d.]+$", printed, re.MULTILINE))
    assert list(test_scores) == ["plain", "LBSD", "plain with 100 labels", "blind guess"]
    assert float(test_scores["plain with 100 labels"]) > float(test_scores["plain"]) + 10
    assert "epoch" not in printed and (tmp_path / printed.split()[-1]).is_file()


def test_the_manual_stays_short():
    assert sum(len(page.read_text("utf-8").split()) for page in MANUAL) <= 20_000


@pytest.mark.real_data
@pytest.mark.slow
def test_the_benchmark_in_a_short_form(real_data, tmp_path):
    for path in (real_data / "coco_objects").glob("instances_*"):
        (tmp_path / path.name).symlink_to(path)
    for name in ("train.jsonl.gz", "test.jsonl.gz"):
        lines = gzip.decompress((real_data / "vqacp_v1_full" / name).read_bytes()).splitlines()
        (tmp_path / name).write_bytes(gzip.compress(b"\n".join(lines[::20])))
    script = blocks("docs/how-to/benchmark.md", "sh")[2]
    shell(f"{script.strip()} --epochs=2 --workdir=run", tmp_path, xla_flags="")
    results = lbsd_jax.load(tmp_path / "run").results
    assert len(json.loads((tmp_path / "run/predictions/test.json").read_text())) == 6266
    assert "annotated objects" in results["features"]
    assert results["scores"]["test"].keys() >= {"student_1", "student_2"}


@pytest.mark.slow
def test_the_api_page(tmp_path):
    (tmp_path / "example.py").write_text(
        blocks("docs/reference/api.md", "python")[0].replace("epochs=10", "epochs=1")
    )
    assert "Report: report/index.html" in shell("python example.py", tmp_path)
