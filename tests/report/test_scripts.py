"""Questions, answers and columns in other scripts than Latin."""

import json
import shutil
import subprocess

import pytest

from lbsd_jax.data.vocabulary import Vocabulary
from lbsd_jax.report import drawing
from lbsd_jax.scoring import wording
from tests import toy


def chinese(images):
    """The ending decides the answer, and no sentence is asked twice."""
    return [
        {"image_id": i, "question": f"猫和{chr(0x4E00 + i)}{ending}？", "answer": answer}
        | {"部位": "胸腹"[i % 2], "医院": "दिल्ली"}
        for i in images
        for ending, answer in (("是什么颜色", "红色"), ("一共有几只", "两只"))
    ]


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("chinese")
    data = toy.prepare(folder, train=chinese(range(1, 41)), test=chinese(range(41, 53)))
    settings = {"students": "plain", "max_words": None, "epochs": 6, "learning_rate": 0.01}
    settings |= {"question_size": 32, "joint_size": 64, "word_size": 32, "batch_size": 8}
    return toy.train(data, folder / "run", **settings)


@pytest.mark.parametrize(
    ("question", "words", "kind"),
    [
        ("猫是T恤吗？", ["猫", "是", "t", "恤", "吗"], "猫 是"),
        ("कितने लोग हैं।", ["कितने", "लोग", "हैं"], "कितने लोग"),
        ("สีอะไร", ["สี", "อ", "ะ", "ไ", "ร"], "สี อ"),
        ("¿Que\u0301 es?", ["qué", "es"], "qué es"),
        ("What's in the t-shirt?", ["what", "'s", "in", "the", "t-shirt"], "what s"),
    ],
)
def test_words_and_types(question, words, kind):
    assert (wording.TOKENIZERS["unicode"](question), wording.opening_words(question)) == (
        words,
        kind,
    )


def test_an_old_run_keeps_its_types():
    assert Vocabulary([], [], ["क तन"], "updn", False).type_of("कितने लोग हैं?") == "क तन"


def test_chinese_is_learned(run):
    assert run.config.tokenizer == "unicode"
    assert run.results["scores"]["test"]["student_1"]["overall"] == 100


@pytest.mark.slow
def test_an_old_run_keeps_its_tokeniser(run, tmp_path):
    settings = {"students": "plain", "max_words": None}
    old = toy.train(run.config.data_dir, tmp_path, **settings, tokenizer="updn", epochs=1)
    record = json.loads((old.workdir / "run.json").read_text())
    del record["recipe"]
    (old.workdir / "run.json").write_text(json.dumps(record))
    assert toy.train(run.config.data_dir, tmp_path, **settings).config.tokenizer == "updn"


def test_labels_survive_in_file_names_latex_and_figures(run, tmp_path, lbsd):
    flags = f"--out={tmp_path}", "--by=部位", "--by=医院", "--name=plain=红色两只"
    printed = lbsd("report", run.workdir, *flags)
    assert ("Install Noto Sans CJK" in printed) == (drawing.family_with("红色两只") is None)
    assert "胸" in (tmp_path / "tables/custom-by-部位.tex").read_text("utf-8")
    assert "दिल्ली" in (tmp_path / "tables/custom-by-医院.tex").read_text("utf-8")
    for engine in filter(shutil.which, ("pdflatex", "xelatex")):
        command = [engine, "-halt-on-error", "-interaction=nonstopmode", "tables.tex"]
        done = subprocess.run(command, cwd=tmp_path, capture_output=True)
        assert done.returncode == 0, done.stdout[-1500:]
