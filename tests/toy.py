"""A tiny VQA problem, and helpers that many tests share."""

import base64
import json
import os

import jax
import numpy as np
import pytest
from PIL import Image

import lbsd_jax
from lbsd_jax.cli.main import main
from lbsd_jax.training import checkpoints

COLORS = ("red", "green", "blue", "white")
SIZES = {
    "dataset": "custom",
    "question_size": 8,
    "joint_size": 12,
    "word_size": 6,
    "max_words": 5,
    "batch_size": 22,  # Divides neither the questions nor by four devices.
    "epochs": 2,
    "devices": 1,
    "precision": "float32",
}
FLAGS = [f"--{name}={value}" for name, value in SIZES.items() if name != "dataset"]
CPU_ONLY = pytest.mark.skipif(
    os.environ.get("JAX_PLATFORMS") != "cpu", reason="It needs a machine without an accelerator"
)


def features(image, regions=12, size=8):
    """One region shows the image's colour."""
    values = np.random.RandomState(image).uniform(0, 0.3, (regions, size)).astype(np.float32)
    values[image % regions, image % 4] = 3
    return values


def tsv_row(image, values=None):
    values = features(image) if values is None else values
    boxes = np.tile(np.float32([10, 20, 60, 80]), (len(values), 1))
    fields = (base64.b64encode(array.tobytes()).decode() for array in (boxes, values))
    return "\t".join([str(image), "200", "100", str(len(values)), *fields]) + "\n"


def questions(images):
    rows = []
    for image in images:
        color, guess = COLORS[image % 4], COLORS[image // 4 % 4]
        asked = [
            ("What color is it?", color),
            (f"Is it {guess}?", "yes" if guess == color else "no"),
            ("How many things are there in all?", str(image % 2 + 1)),
        ]
        for number, (question, answer) in enumerate(asked[: 2 + image % 2]):
            key = image * 100 + number
            rows.append(
                {"question_id": key, "image_id": image, "question": question, "answer": answer}
            )
    return rows


def write_jsonl(path, rows):
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


def write_sources(folder, train=None, test=None):
    """Writes tables and features, and returns the arguments that prepare them."""
    write_jsonl(folder / "train.jsonl", train or questions(range(1, 41)))
    write_jsonl(folder / "test.jsonl", test or questions(range(41, 53)))
    (folder / "features.tsv").write_text("".join(map(tsv_row, range(1, 53))))
    return [
        "prepare",
        "custom",
        f"--data_dir={folder / 'data'}",
        f"--train={folder / 'train.jsonl'}",
        f"--test={folder / 'test.jsonl'}",
        f"--features={folder / 'features.tsv'}",
    ]


def prepare(folder, **tables):
    assert main(write_sources(folder, **tables)) == 0
    return folder / "data"


def prepare_photos(folder):
    """Prepares the same questions about photographs, each of one color."""
    (folder / "images").mkdir()
    for number in range(1, 53):
        Image.new("RGB", (40, 20), COLORS[number % 4]).save(folder / f"images/{number}.png")
    tables = {"train": questions(range(1, 41)), "test": questions(range(41, 53))}
    paths = {name: write_jsonl(folder / f"{name}.jsonl", rows) for name, rows in tables.items()}
    features = {"features": folder / "images", "model": "pixels", "pixels": 4, "grid": 2}
    lbsd_jax.prepare("custom", folder / "data", **paths, **features)
    return folder / "data"


def need_devices(count):
    """Skips a test on too few accelerators. A CPU simulates four."""
    if count > jax.device_count():
        pytest.skip(f"It needs {count} devices")


def up_to(devices):
    """For tests that are worth running on fewer devices too."""
    return min(devices, jax.device_count())


def config(data_dir, workdir, **changes):
    need_devices(changes.get("devices") or 1)
    return lbsd_jax.Config(data_dir=data_dir, workdir=workdir, **SIZES | changes)


def train(data_dir, workdir, **changes):
    return lbsd_jax.train(config(data_dir, workdir, **changes))


def weights(workdir):
    return checkpoints.read_selected(workdir / "checkpoints")[1]


def assert_trees_equal(first, second):
    jax.tree.map(np.testing.assert_array_equal, first, second)


def assert_trees_close(first, second, tolerance=1e-5):
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, tolerance, tolerance), first, second)


def outcome(capsys, command, words, status):
    capsys.readouterr()
    found = command([str(word) for word in words])
    printed = capsys.readouterr()
    assert found == status, printed.out + printed.err
    assert status != 2 or printed.err.count("error: ") == 1
    return printed.out if "--json" in words else printed.out + printed.err


def snapshot(folder):
    """Every file's bytes, to show that a refusal changed nothing."""
    return {p: p.read_bytes() for p in folder.rglob("*") if p.is_file() and p.name != ".lock"}
