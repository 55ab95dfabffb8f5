"""A new extractor, benchmark, backbone and method need this file and no other edit."""

import subprocess
import sys
from typing import ClassVar

import flax.linen as nn
import numpy as np
import pytest
from PIL import Image

import lbsd_jax
from lbsd_jax import columns
from lbsd_jax.benchmarks.base import BENCHMARKS
from lbsd_jax.benchmarks.vqa import VqaBenchmark
from lbsd_jax.core.models import regions
from lbsd_jax.core.models.backbone import Body, Joined
from lbsd_jax.data.features.extractors.base import EXTRACTORS, Extractor
from lbsd_jax.training.backbones.base import BACKBONES, BackboneSpec
from lbsd_jax.training.tasks.vqa import Vqa
from lbsd_jax.training.tasks.vqa_words import Words

COLORS = ("red", "lime", "blue")


@EXTRACTORS.register("mean_color")
class MeanColor(Extractor):
    size = 3

    def encode(self, squares):
        return np.repeat(squares.mean(axis=(1, 2))[:, None], self.grid**2, axis=1)


@BENCHMARKS.register("paints")
class Paints(VqaBenchmark):
    roles, private = ("holdout", "shop"), False

    def find_questions(self, request):
        return {}

    def read_questions(self, request, sources):
        def split(numbers):
            rows = [
                (str(n), str(n % 9), "Which paint?", "", COLORS[n % 3], "other") for n in numbers
            ]
            names = "question_id image_id question question_type answer answer_type".split()
            table = dict(zip(names, map(columns.texts, zip(*rows, strict=True)), strict=True))
            return table | {"answers": table["answer"][:, None]}

        return {"train": split(range(60)), "shop": split(range(60, 69))}, False


class Bag(Body):
    words: int

    @nn.compact
    def __call__(self, batch):
        asked = nn.Embed(self.words, 8)(batch["words"]).mean(axis=1)
        return nn.tanh(asked + nn.Dense(8)(regions.mean_region(batch))), {}


class Classes(nn.Module):
    count: int

    @nn.compact
    def __call__(self, hidden, batch):
        return nn.Dense(self.count)(hidden)


@BACKBONES.register("bag")
class BagOfWords(BackboneSpec):
    tasks, text = (Vqa,), Words()
    recipe: ClassVar = {**BACKBONES["updn"].recipe, "learning_rate": 0.1, "batch_size": 9}

    def build(self, task):
        return Joined(Bag(task.words), Classes(task.classes))


@lbsd_jax.register_method("smoothed")
class Smoothed(lbsd_jax.Method):
    share: float = 0.1

    def loss(self, encoded, batch, context):
        return self.objective.loss(encoded.logits, (1 - self.share) * batch["targets"])


@pytest.mark.slow
def test_they_prepare_train_answer_and_report(tmp_path):
    for number in range(9):
        Image.new("RGB", (4, 4), COLORS[number % 3]).save(tmp_path / f"{number}.png")
    lbsd_jax.prepare("paints", tmp_path / "data", features=tmp_path, model="mean_color", grid=1)
    run = lbsd_jax.train(
        lbsd_jax.Config(
            dataset="paints",
            backbone="bag",
            students="smoothed,plain",
            options={"smoothed.share": 0.2},
            data_dir=tmp_path / "data",
            workdir=tmp_path / "run",
            epochs=10,
            devices=1,
        )
    )
    assert run.results["scores"]["shop"]["student_1"]["overall"] == 100
    assert run.ask(Image.new("RGB", (9, 9), "blue"), "Which paint?").answer == "blue"
    page = lbsd_jax.write_report(run.workdir, tmp_path / "report").read_text("utf-8")
    assert "OOD (shop)" in page and "LBSD smoothed,plain" in page


def test_scoring_and_reporting_load_no_jax(toy_run, toy_data, tmp_path):
    files = (
        f"--annotations={toy_data.parent}/test.jsonl",
        f"--predictions={toy_run.workdir}/predictions/test.json",
    )
    code = (
        "import sys; from lbsd_jax.cli.main import main\n"
        f"assert main(['score', *{files}]) == 0\n"
        "assert not {'pandas', 'sklearn'} & set(sys.modules)\n"  # A report's AUROC loads both.
        f"assert main(['report', {str(toy_run.workdir)!r}, {f'--out={tmp_path}'!r}]) == 0\n"
        "assert not {'jax', 'tensorflow_datasets'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True)
