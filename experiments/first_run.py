"""LBSD beside the plain model, on the built-in scenes. This is `make run`."""

import os
import shlex
import sys
from pathlib import Path
from typing import Any

from experiments import FLAG_FILES
from lbsd_jax import console
from lbsd_jax.cli import experiment, parsing, process

_METHODS = {"plain": "plain_alone.flags", "LBSD": "lmh.flags"}
_HOW_TO_READ = """\
The holdout has training's usual answers, and test has others. A model that looks is high on
both, and falls when the images are shuffled; a blind guess is high on one at most."""
_REAL_BENCHMARK = """\
These pictures are made up. To train on VQA-CP v1 itself, with COCO's annotated objects as regions:

  {lbsd} prepare vqacp_v1 --data_dir=data --download --features=coco_objects
  {python} -m experiments.vqacp_v1 --flagfile=laptop.flags --flagfile=lmh.flags --data_dir=data"""


def _table(results: dict[str, dict[str, Any]]) -> str:
    """Returns each method's three scores, above those of the prior, which needs no image."""
    cells = ("scores", "holdout"), ("scores", "test"), ("shuffled_images", "test")
    rows = [["", "holdout", "test", "test, images shuffled"]]
    for name, run in results.items():
        scores = [run[section][split]["student_1"]["overall"] for section, split in cells]
        rows.append([name, *map("{:.1f}".format, scores)])
    priors = [results["plain"]["controls"][split]["prior"]["overall"] for _, split in cells]
    return console.table([*rows, ["blind guess", *map("{:.1f}".format, priors)]])


def _first_run(argv: list[str]) -> None:
    configs = {}
    for name, file in _METHODS.items():
        words = [f"--flagfile={file}", *argv]
        arguments = parsing.read_arguments(words, __doc__, experiment.FLAGS, [FLAG_FILES])
        configs[name] = experiment.to_config(arguments, "scenes")
    process.prepare_for_training()
    from lbsd_jax.run import Run
    from lbsd_jax.training.launch import complete

    runs = {}
    for name, config in configs.items():
        console.say(f"== {name}, on the built-in scenes")
        if config.workdir:
            config = config.replace(workdir=f"{config.workdir}/{name}")
        runs[name] = Run(complete(config).path)
    console.say("\n" + _table({name: run.results for name, run in runs.items()}))
    console.say(f"\n{_HOW_TO_READ}")
    python = shlex.quote(os.path.relpath(sys.executable))
    lbsd = shlex.quote(os.path.relpath(Path(sys.executable).with_name("lbsd")))
    folders = shlex.join(os.path.relpath(run.workdir) for run in runs.values())
    console.say(f"\nFor tables and figures: {lbsd} report {folders}\n")
    console.say(_REAL_BENCHMARK.format(lbsd=lbsd, python=python))


if __name__ == "__main__":
    sys.exit(parsing.run(lambda: _first_run(sys.argv[1:])))
