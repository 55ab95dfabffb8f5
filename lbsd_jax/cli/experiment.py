"""`python -m experiments.NAME`: flags to a config, and a config to a run."""

import dataclasses
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Literal

from lbsd_jax import console
from lbsd_jax.cli import parsing, process
from lbsd_jax.cli.parsing import Argument
from lbsd_jax.config import Config, setting


@dataclasses.dataclass(frozen=True)
class DataFlags:
    download: bool = setting(False, "Fetch and prepare what is missing, by default into data/.")
    preview: bool = setting(False, "Show the downloads, the disk and the runs, and do nothing.")
    mirror: str | None = setting(None, "Download from this URL, which has files of the same names.")
    model: str = setting(None, "With --features=coco_photographs: the extractor, if not DINOv2.")
    default_features: Literal["bottom_up", "coco_photographs", "coco_objects"] = setting(
        "bottom_up", "What --download prepares where --features names none.", rare=True
    )


FLAGS = parsing.flags_of(Config, DataFlags)
_USAGE = """Trains, scores and saves one run. The same command continues a stopped one.

  python -m experiments.{name} --flagfile=lmh.flags [--download] --data_dir=D --workdir=W

Later wins: the benchmark's recipe, the backbone's, the flag file, the command line.
A method's own option is written --METHOD.OPTION, as in --lmh.entropy_weight=0.36."""


def to_config(arguments: Sequence[Argument], dataset: str) -> Config:
    """Returns the run that these flags describe, on `dataset` unless they name another."""
    expanded = [Argument("dataset", dataset)]
    for argument in parsing.split_off(DataFlags, arguments)[1]:
        if argument.name == "import" and argument.value and not Path(argument.value).is_file():
            expanded += [argument._replace(value=p.strip()) for p in argument.value.split(",")]
        else:
            expanded.append(argument)
    config = parsing.parse(Config, expanded)
    return config.replace(imports=tuple(dict.fromkeys(config.imports)))


def _experiment(arguments: Sequence[Argument], dataset: str) -> None:
    to_config(arguments, dataset)  # A mistyped flag is refused before JAX is imported.
    process.prepare_for_training()
    from lbsd_jax.cli import planning
    from lbsd_jax.run import train
    from lbsd_jax.training import launch

    typed = planning.TypedRun.of(arguments, dataset)
    datasets, flags = [typed.config.dataset], typed.flags
    config, missing = typed.to_train(datasets), planning.missing_data([typed], datasets)
    if flags.preview or missing:
        planned = launch.planned(config)
        planning.show(missing, flags, [planned])
        console.say(f"The run: {planned.workdir}\n")
    if flags.preview:
        return
    if missing:
        planning.prepare(missing, [config])
    train(config)


def main(dataset: str, flag_folder: Path, argv: Sequence[str] | None = None) -> int:
    """Runs a benchmark's experiment, and returns the exit status."""
    words, usage = sys.argv[1:] if argv is None else argv, _USAGE.format(name=dataset)
    return parsing.run(
        lambda: _experiment(parsing.read_arguments(words, usage, FLAGS, [flag_folder]), dataset)
    )
