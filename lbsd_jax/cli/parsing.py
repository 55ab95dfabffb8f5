"""Declares a command's flags to absl, parses into fresh values, and runs the command."""

import dataclasses
import errno
import functools
import io
import os
import signal
import sys
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from absl import flags

from lbsd_jax import console
from lbsd_jax.cli import migrate
from lbsd_jax.cli.flag_files import Argument, expand, split_command
from lbsd_jax.config import flag_name, format_value, parse_value
from lbsd_jax.errors import Interrupted, LbsdError, UserError, handling, is_out_of_memory

_HELP = ("help", "h", "helpfull")
_STOPPED = "Stopped, unfinished. The same command continues."
_NO_MEMORY = (
    "The machine ran out of memory. What was saved before is whole: free some memory or use a "
    "larger machine, and run the same command again."
)


Flags = Mapping[str, dataclasses.Field]  # By their names on the command line.
Settings = TypeVar("Settings")  # A dataclass whose fields are declared with `setting`.
ANY_NUMBER = range(1, sys.maxsize)


class Command(NamedTuple):
    run: Callable[[list[str], Any], None]  # Gets plain arguments and settings. Its doc is its help.
    settings: type
    required: tuple[str, ...] = ()
    positional: range = range(1, 2)


class HelpShown(Exception):
    """Ends a command that only had to print its help."""


class _Typed(flags.ArgumentParser):
    """Reads a value as `Config` does, so that a flag and an argument in Python mean the same."""

    def __init__(self, name: str, kind: Any) -> None:
        self.parse = functools.partial(parse_value, name, kind=kind)  # type: ignore[method-assign]


class _Shown(flags.ArgumentSerializer):
    serialize = staticmethod(format_value)


def flags_of(*kinds: Any) -> Flags:
    """Returns the fields of these dataclasses that are declared with `setting`."""
    fields = (field for kind in kinds for field in dataclasses.fields(kind))
    return {flag_name(field.name): field for field in fields if field.metadata}


def booleans_of(declared: Flags) -> set[str]:
    return {*_HELP, *(name for name, flag in declared.items() if flag.type in (bool, bool | None))}


def _define(declared: Flags) -> flags.FlagValues:
    """Returns new absl flags. A notebook or a study parses again and again, so none is global."""
    values, booleans = flags.FlagValues(), booleans_of(declared)
    for name, flag in declared.items():
        repeats, help = "repeats" in flag.metadata, flag.metadata["help"]
        define: Any = flags.DEFINE_multi if repeats else flags.DEFINE
        define(
            _Typed(name, str if repeats else flag.type),
            serializer=_Shown(),
            name=name,
            default=None if flag.default in (None, ()) else format_value(flag.default),
            help=help.rstrip(".") if repeats else help,
            boolean=name in booleans,
            flag_values=values,
            module_name="Flags",
        )
    return values


def _values(arguments: Sequence[Argument], declared: Flags) -> dict[str, Any]:
    """Returns the flags that are set. absl parses them one by one, so an error names its line."""
    values, earlier = _define(declared), dict[str, str | None]()
    for argument in arguments:
        rules = declared[argument.name].metadata if argument.name in declared else {}
        before = earlier.get(argument.name)
        if "once" in rules and before and before != argument.value:
            raise argument.error(
                f"--{argument.name} is given twice ({before} and {argument.value}), and takes one. "
                "Run the command for each, or join the files."
            )
        if "adds" in rules and before and argument.value:
            argument = argument._replace(value=f"{before},{argument.value}")
        earlier[argument.name] = argument.value
        if not argument.name:
            raise argument.error(f"{argument.value!r} is not a flag. Write --name=value.")
        try:
            if argument.name == "undefok":  # absl would pass it over.
                raise flags.UnrecognizedFlagError(argument.name)
            suffix = "" if argument.value is None else f"={argument.value}"
            values(["", f"--{argument.name}{suffix}"])
        except (flags.Error, ValueError) as error:
            cause = error.__context__ if isinstance(error.__context__, UserError) else error
            raise argument.error(
                f"{str(cause).rstrip('.').replace(' ?', '')}. --help lists the flags."
            ) from None
    return {declared[name].name: values[name].value for name in declared if values[name].present}


def parse(kind: type[Settings], arguments: Sequence[Argument]) -> Settings:
    """Returns the settings that these flags make. Each `--NAME.OPTION` goes into its `options`."""
    declared, arguments = flags_of(kind), list(migrate.current_flags(arguments))
    dotted = [argument for argument in arguments if "." in argument.name and "import" in declared]
    values = _values([argument for argument in arguments if argument not in dotted], declared)
    if dotted:
        values["options"] = {a.name: "true" if a.value is None else a.value for a in dotted}
    return kind(**values)


def split_off(
    kind: type[Settings], arguments: Sequence[Argument]
) -> tuple[Settings, list[Argument]]:
    """Returns the settings of this kind, and the arguments that are for another."""
    declared = flags_of(kind)
    taken = [argument for argument in arguments if argument.name in declared]
    return parse(kind, taken), [argument for argument in arguments if argument not in taken]


def read_arguments(
    argv: Sequence[str],
    usage: str,
    declared: Flags,
    folders: Sequence[Path] = (),
    passed_on: Flags | None = None,
) -> list[Argument]:
    """Returns a command line with its flag files expanded, or prints the help if it asks."""
    arguments = split_command(argv, booleans_of({**(passed_on or {}), **declared}))
    if helps := {argument.name for argument in arguments}.intersection(_HELP):
        usual = {name: flag for name, flag in declared.items() if "rare" not in flag.metadata}
        shown = declared if "helpfull" in helps else usual
        print(usage.strip(), _define(shown).module_help("Flags"), sep="\n")
        if shown != declared:
            print("\n--helpfull also lists the flags that are rarely needed.")
        raise HelpShown
    return expand(arguments, folders)


def _exit_at_once(*_: object) -> None:
    """Handles SIGTERM. An exception could be swallowed, or taken for a damaged file."""
    os.write(2, f"{_STOPPED}\n".encode())
    os._exit(Interrupted.exit_status)


def run(command: Callable[[], int | None]) -> int:
    """Runs a command and returns its exit status. An expected failure is one message."""
    if isinstance(sys.stdout, io.TextIOWrapper):  # An ASCII terminal must not crash on an answer.
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        with handling(_exit_at_once, signal.SIGTERM):
            return command() or 0
    except HelpShown:
        return 0
    except LbsdError as error:
        message, status = str(error), error.exit_status
    except KeyboardInterrupt:
        message, status = _STOPPED, 130
    except BrokenPipeError:  # The reader has gone, as after `| head`.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except Exception as error:
        if is_out_of_memory(error):
            message, status = _NO_MEMORY, 1
        elif isinstance(error, OSError):
            message, status = describe_os_error(error)
        else:
            raise
    print(console.visible(message if status > 2 else f"error: {message}"), file=sys.stderr)
    return status


def describe_os_error(error: OSError) -> tuple[str, int]:
    """Returns a message with a remedy, and an exit status."""
    place = error.filename or "The output"
    if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
        remedy = "What was saved before is whole: free some space, and run the same command again."
        return f"{place} could not be written ({error.strerror}). {remedy}", 1
    return f"{place}: {error.strerror or error}. Check the path and its permissions.", 2
