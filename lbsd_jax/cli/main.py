"""`lbsd`: finds the subcommand, reads its flags and runs it."""

import inspect
import sys
from collections.abc import Sequence

from lbsd_jax import __version__, console
from lbsd_jax.cli import parsing
from lbsd_jax.cli.commands import COMMANDS
from lbsd_jax.cli.process import quiet_libraries, share_the_gpu
from lbsd_jax.errors import UserError, did_you_mean


def _overview() -> str:
    rows = [
        [f"  {name}", str(command.run.__doc__).partition("\n")[0]]
        for name, command in COMMANDS.items()
    ]
    return (
        f"Usage: lbsd COMMAND [--help]\n\n{console.table(rows, labels=2)}\n\n"
        "To train: python -m experiments.vqacp_v2 --flagfile=lmh.flags"
    )


def _dispatch(argv: Sequence[str]) -> None:
    name = argv[0] if argv else "--help"
    if name in ("--help", "-h", "help", "--version"):
        console.say(f"lbsd-jax {__version__}" if name == "--version" else _overview())
        return
    if name not in COMMANDS:
        raise UserError(
            f"There is no command {name!r}.{did_you_mean(name, COMMANDS)} See lbsd --help."
        )
    command = COMMANDS[name]
    usage = inspect.getdoc(command.run) or ""
    arguments = parsing.read_arguments(argv[1:], usage, parsing.flags_of(command.settings))
    words = [str(argument.value) for argument in arguments if not argument.name]
    flags: object = parsing.parse(command.settings, [flag for flag in arguments if flag.name])
    missing = [f"--{name}" for name in command.required if not getattr(flags, name)]
    forms = usage.partition("\n\n")[2]
    if missing:
        raise UserError(f"lbsd {name} needs {' and '.join(missing)}. Usage:\n{forms}")
    if len(words) not in command.positional:
        raise UserError(f"lbsd {name} got {len(words)} plain arguments. Usage:\n{forms}")
    quiet_libraries()
    share_the_gpu()
    command.run(words, flags)


def main(argv: Sequence[str] | None = None) -> int:
    """Runs a subcommand, and returns the exit status."""
    return parsing.run(lambda: _dispatch(sys.argv[1:] if argv is None else argv))
