"""Declares a command's flags to absl, parses into fresh values, and runs the command."""

import errno
import io
import os
import sys
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from absl import flags

from lbsd_jax.cli.flag_files import Argument, expand, split_command
from lbsd_jax.config import format_value, parse_value
from lbsd_jax.errors import LbsdError, did_you_mean


class Flag(NamedTuple):
    kind: Any
    default: Any
    help: str
    repeats: bool = False  # Whether every value is kept, instead of the last.


class Parsed(NamedTuple):
    given: dict[str, Any]  # Only the flags that the user set.
    values: dict[str, Any]  # Every flag.
    positional: list[str]
    others: list[Argument]  # Flags that the command passes on.


class HelpShown(Exception):
    pass


class _TypedParser(flags.ArgumentParser):
    def __init__(self, name: str, kind: Any) -> None:
        self._name, self._kind = name, kind

    def parse(self, argument: Any) -> Any:
        return parse_value(self._name, argument, self._kind)


def _is_boolean(flag: Flag) -> bool:
    return flag.kind in (bool, bool | None)


def booleans_of(declared: Mapping[str, Flag]) -> set[str]:
    return {"help", "h", "helpfull"} | {name for name, f in declared.items() if _is_boolean(f)}


def _declare(declared: Mapping[str, Flag]) -> flags.FlagValues:
    values = flags.FlagValues()
    for name, flag in declared.items():
        parser = _TypedParser(name, flag.kind)
        flags.DEFINE_flag(flags.Flag(parser, None, name, None, flag.help), values, __name__)
    return values


def help_text(usage: str, declared: Mapping[str, Flag]) -> str:
    lines = [usage.strip(), "", "Flags:"]
    for name, flag in declared.items():
        default = "" if flag.default in (None, ()) else f"={format_value(flag.default)}"
        lines += [f"  --{name}{default}", flags.text_wrap(flag.help, 88, "      ")]
    return "\n".join(lines)


def assign(
    arguments: Sequence[Argument],
    declared: Mapping[str, Flag],
    passes_on: Callable[[str], bool] = lambda name: False,
) -> Parsed:
    """Gives each argument to its flag, in order, so that the last one wins."""
    given: dict[str, Any] = {}
    values, positional, others = _declare(declared), [], []
    for argument in arguments:
        name, value = argument.name, argument.value
        negated = name not in declared and name.removeprefix("no") in booleans_of(declared)
        if negated and value is None:
            name, value = name.removeprefix("no"), "false"
        if not name:
            positional.append(str(value))
        elif name not in declared and passes_on(name):
            others.append(argument)
        elif name not in declared:
            hint = did_you_mean(f"--{name}", (f"--{known}" for known in declared))
            raise argument.error(f"There is no flag --{name}.{hint} --help lists them all.")
        elif value is None and not _is_boolean(declared[name]):
            raise argument.error(f"--{name} needs a value. Write --{name}=VALUE.")
        else:
            try:
                values[name].parse("true" if value is None else value)
            except flags.IllegalFlagValueError as error:
                raise argument.error(str(error.__context__)) from None
            parsed = values[name].value
            given[name] = (*given.get(name, ()), parsed) if declared[name].repeats else parsed
    defaults = {name: flag.default for name, flag in declared.items()}
    return Parsed(given, defaults | given, positional, others)


def read_arguments(
    argv: Sequence[str],
    usage: str,
    declared: Mapping[str, Flag],
    folders: Sequence[Path] = (),
    passed_on: Mapping[str, Flag] | None = None,
) -> list[Argument]:
    """Returns a command line with its flag files expanded, or prints the help if it asks."""
    arguments = split_command(argv, booleans_of({**(passed_on or {}), **declared}))
    if any(argument.name in ("help", "h", "helpfull") for argument in arguments):
        print(help_text(usage, declared))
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
