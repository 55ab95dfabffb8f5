"""LBSD beside the plain model, on the built-in scenes. This is `make run`."""

import os
import shlex
import sys
from pathlib import Path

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


def _first_run(argv: list[str]) -> None:
    configs = {}
    for name, file in _METHODS.items():
        words = [f"--flagfile={file}", *argv]
        arguments = parsing.read_arguments(words, __doc__, experiment.FLAGS, [FLAG_FILES])
        configs[name] = experiment.to_config(arguments, "scenes")
    process.prepare_for_training()
    from lbsd_jax.api.training import complete

    runs, rows = {}, {}
    for name, config in configs.items():
        console.say(f"== {name}, on the built-in scenes")
        runs[name] = complete(config.replace(workdir=config.workdir and f"{config.workdir}/{name}"))
        results = runs[name].results
        cells = ("scores", "holdout"), ("scores", "test"), ("shuffled_images", "test")
        rows[name] = [results[view][split]["student_1"]["overall"] for view, split in cells]
    blind = [
        results["controls"][split]["prior"]["overall"] for split in ("holdout", "test", "test")
    ]
    table = [
        [name, *map("{:.1f}".format, own)] for name, own in (rows | {"blind guess": blind}).items()
    ]
    console.say("\n" + console.table([["", "holdout", "test", "test, images shuffled"], *table]))
    console.say(f"\n{_HOW_TO_READ}")
    python = shlex.quote(os.path.relpath(sys.executable))
    lbsd = shlex.quote(os.path.relpath(Path(sys.executable).with_name("lbsd")))
    folders = shlex.join(os.path.relpath(run.workdir) for run in runs.values())
    console.say(f"\nFor tables and figures: {lbsd} report {folders}\n")
    console.say(_REAL_BENCHMARK.format(lbsd=lbsd, python=python))


if __name__ == "__main__":
    sys.exit(parsing.run(lambda: _first_run(sys.argv[1:])))
