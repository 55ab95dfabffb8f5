"""Declares a command's flags to absl, parses into fresh values, and runs the command."""

import dataclasses
import errno
import functools
import io
import os
import sys
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from absl import flags

from lbsd_jax.cli.flag_files import Argument, expand, split_command
from lbsd_jax.config import flag_name, format_value, parse_value
from lbsd_jax.errors import LbsdError, UserError

_HELP = ("help", "h", "helpfull")


class Flag(NamedTuple):
    kind: Any
    default: Any
    help: str
    repeats: bool = False  # Whether every value is kept, instead of the last.


class HelpShown(Exception):
    pass


class _Typed(flags.ArgumentParser):
    """Reads a value as `Config` does, so that a flag and an argument in Python mean the same."""

    def __init__(self, name: str, kind: Any) -> None:
        self.parse = functools.partial(parse_value, name, kind=kind)  # type: ignore[method-assign]


class _Shown(flags.ArgumentSerializer):
    serialize = staticmethod(format_value)


def flags_of(settings: Any) -> dict[str, Flag]:
    """Returns a flag for each field of a dataclass that is declared with `setting`."""
    return {
        flag_name(f.name): Flag(f.type, f.default, f.metadata["help"], "repeats" in f.metadata)
        for f in dataclasses.fields(settings)
        if f.metadata
    }


def booleans_of(declared: Mapping[str, Flag]) -> set[str]:
    return {*_HELP, *(name for name, flag in declared.items() if flag.kind in (bool, bool | None))}


def _define(declared: Mapping[str, Flag]) -> flags.FlagValues:
    """Fresh values each time, since a notebook or a study parses again and again."""
    values, booleans = flags.FlagValues(), booleans_of(declared)
    where = {"flag_values": values, "module_name": "Flags"}
    for name, (kind, default, help, repeats) in declared.items():
        define: Any = flags.DEFINE_multi if repeats else flags.DEFINE
        parser = _Typed(name, str if repeats else kind)
        shown = None if default in (None, ()) else format_value(default)
        define(
            parser,
            serializer=_Shown(),
            name=name,
            default=shown,
            help=help.rstrip(".") if repeats else help,
            boolean=name in booleans,
            **where,
        )
    return values


def assign(arguments: Sequence[Argument], declared: Mapping[str, Flag]) -> dict[str, Any]:
    """Has absl parse the flags one by one, so that an error can name its file and line."""
    values = _define(declared)
    for argument in arguments:
        if not argument.name:
            raise argument.error(f"{argument.value!r} is not a flag. Write --name=value.")
        try:
            if argument.name == "undefok":  # absl would pass it over.
                raise flags.UnrecognizedFlagError(argument.name)
            values(["", f"--{argument.name}" + f"={argument.value}" * (argument.value is not None)])
        except (flags.Error, ValueError) as error:
            cause = error.__context__ if isinstance(error.__context__, UserError) else error
            raise argument.error(
                f"{str(cause).rstrip('.').replace(' ?', '')}. --help lists the flags."
            ) from None
    given = {name: values[name].value for name in declared if values[name].present}
    return {name: flag.default for name, flag in declared.items()} | given


def read_arguments(
    argv: Sequence[str],
    usage: str,
    declared: Mapping[str, Flag],
    folders: Sequence[Path] = (),
    passed_on: Mapping[str, Flag] | None = None,
) -> list[Argument]:
    """Returns a command line with its flag files expanded, or prints the help if it asks."""
    arguments = split_command(argv, booleans_of({**(passed_on or {}), **declared}))
    if any(argument.name in _HELP for argument in arguments):
        print(usage.strip(), _define(declared).module_help("Flags"), sep="\n")
        raise HelpShown
    return expand(arguments, folders)


def run(command: Callable[[], int | None]) -> int:
    """Runs a command and returns its exit status. An expected failure is one message."""
    if isinstance(sys.stdout, io.TextIOWrapper):  # An ASCII terminal must not crash on an answer.
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        return command() or 0
    except HelpShown:
        return 0
    except LbsdError as error:
        message, status = str(error), error.exit_status
    except KeyboardInterrupt:
        message, status = "Stopped, unfinished. The same command continues.", 130
    except BrokenPipeError:  # The reader has gone, as after `| head`.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except OSError as error:
        message, status = describe_os_error(error)
    print(message if status > 2 else f"error: {message}", file=sys.stderr)
    return status


def describe_os_error(error: OSError) -> tuple[str, int]:
    place = error.filename or "The output"
    if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
        remedy = "What was saved before is whole: free some space, and run the same command again."
        return f"{place} could not be written ({error.strerror}). {remedy}", 1
    return f"{place}: {error.strerror or error}. Check the path and its permissions.", 2
