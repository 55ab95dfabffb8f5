"""`python -m experiments.NAME`: flags to a config, and a config to a run."""

import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from lbsd_jax.cli import parsing, process
from lbsd_jax.cli.flag_files import Argument
from lbsd_jax.cli.parsing import Flag
from lbsd_jax.config import SETTINGS, Config, flag_name
from lbsd_jax.errors import UserError

FLAGS = {
    flag_name(name): Flag(field.type, field.default, field.metadata["help"], name == "imports")
    for name, field in SETTINGS.items()
}
_USAGE = """Trains, scores and saves one run. The same command continues a stopped one.

  python -m experiments.{name} --flagfile=lmh.flags --data_dir=D --workdir=W

Later wins: the benchmark's recipe, the backbone's, the flag file, the command line.
A method's own option is written --METHOD.OPTION, as in --lmh.entropy_weight=0.36."""


def to_config(arguments: Sequence[Argument], dataset: str) -> Config:
    parsed = parsing.assign(arguments, FLAGS, passes_on=lambda name: "." in name)
    if parsed.positional:
        raise UserError(f"{parsed.positional[0]!r} is not a flag. Write --name=value.")
    imports = tuple(
        dict.fromkeys(path for paths in parsed.given.pop("import", ()) for path in paths)
    )
    options = {flag.name: "true" if flag.value is None else flag.value for flag in parsed.others}
    settings: dict[str, Any] = {"dataset": dataset} | parsed.given
    return Config(**settings, imports=imports, options=options)


def main(dataset: str, flag_folder: Path, argv: Sequence[str] | None = None) -> int:
    """Runs a benchmark's experiment, and returns the exit status."""

    def command() -> None:
        usage = _USAGE.format(name=dataset)
        words = sys.argv[1:] if argv is None else argv
        config = to_config(parsing.read_arguments(words, usage, FLAGS, [flag_folder]), dataset)
        process.prepare_for_training()
        from lbsd_jax.api.training import train

        train(config)

    return parsing.run(command)
