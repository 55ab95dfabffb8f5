"""`python -m experiments.NAME`: flags to a config, and a config to a run."""

import sys
from collections.abc import Sequence
from pathlib import Path

from lbsd_jax.cli import parsing, process
from lbsd_jax.cli.flag_files import Argument
from lbsd_jax.config import Config

FLAGS = parsing.flags_of(Config)
_USAGE = """Trains, scores and saves one run. The same command continues a stopped one.

  python -m experiments.{name} --flagfile=lmh.flags --data_dir=D --workdir=W

Later wins: the benchmark's recipe, the backbone's, the flag file, the command line.
A method's own option is written --METHOD.OPTION, as in --lmh.entropy_weight=0.36."""


def to_config(arguments: Sequence[Argument], dataset: str) -> Config:
    """Returns the run that these flags describe, on `dataset` unless they name another."""
    expanded = [Argument("dataset", dataset)]
    for argument in arguments:
        if argument.name == "import" and argument.value and not Path(argument.value).is_file():
            expanded += [argument._replace(value=p.strip()) for p in argument.value.split(",")]
        else:
            expanded.append(argument)
    config = parsing.parse(Config, expanded)
    return config.replace(imports=tuple(dict.fromkeys(config.imports)))


def main(dataset: str, flag_folder: Path, argv: Sequence[str] | None = None) -> int:
    """Runs a benchmark's experiment, and returns the exit status."""

    def command() -> None:
        usage = _USAGE.format(name=dataset)
        words = sys.argv[1:] if argv is None else argv
        config = to_config(parsing.read_arguments(words, usage, FLAGS, [flag_folder]), dataset)
        process.prepare_for_training()
        from lbsd_jax.run import train

        train(config)

    return parsing.run(command)
