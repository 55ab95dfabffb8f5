"""Declares a command's flags to absl, parses into fresh values, and runs the command."""

import contextlib
import dataclasses
import errno
import functools
import io
import os
import signal
import sys
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from absl import flags

from lbsd_jax.cli.flag_files import Argument, expand, split_command
from lbsd_jax.config import flag_name, format_value, parse_value
from lbsd_jax.errors import Interrupted, LbsdError, UserError, is_out_of_memory

_HELP = ("help", "h", "helpfull")
_STOPPED = "Stopped, unfinished. The same command continues."
_NO_MEMORY = (
    "The machine ran out of memory. What was saved before is whole: free some memory or use a "
    "larger machine, and run the same command again."
)


class Flag(NamedTuple):
    kind: Any
    default: Any
    help: str
    repeats: bool = False  # Whether every value is kept, instead of the last.
    adds: bool = False  # Whether the lists of a repeated flag are joined.
    once: bool = False  # Whether it names an input, which a later value must not silently drop.


Values = dict[str, Any]
ANY_NUMBER = range(1, sys.maxsize)


class Command(NamedTuple):
    run: Callable[[list[str], Values], None]  # Its docstring is its help.
    flags: Mapping[str, Flag]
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


def flags_of(settings: Any) -> dict[str, Flag]:
    """Returns a flag for each field of a dataclass that is declared with `setting`."""
    declared = {}
    for field in dataclasses.fields(settings):
        if about := field.metadata:
            rules = {rule: rule in about for rule in ("repeats", "adds", "once")}
            declared[flag_name(field.name)] = Flag(
                field.type, field.default, about["help"], **rules
            )
    return declared


def booleans_of(declared: Mapping[str, Flag]) -> set[str]:
    return {*_HELP, *(name for name, flag in declared.items() if flag.kind in (bool, bool | None))}


def _define(declared: Mapping[str, Flag]) -> flags.FlagValues:
    """Returns new absl flags. A notebook or a study parses again and again, so none is global."""
    values, booleans = flags.FlagValues(), booleans_of(declared)
    where = {"flag_values": values, "module_name": "Flags"}
    for name, (kind, default, help, repeats, *_) in declared.items():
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


def dotted(arguments: Sequence[Argument]) -> dict[str, str]:
    """Returns the options of methods, backbones and extractors, which are `--NAME.OPTION`."""
    return {a.name: "true" if a.value is None else a.value for a in arguments if "." in a.name}


def assign(arguments: Sequence[Argument], declared: Mapping[str, Flag]) -> dict[str, Any]:
    """Returns every flag's value. absl parses them one by one, so an error can name its line."""
    values, earlier = _define(declared), dict[str, str | None]()
    for argument in arguments:
        flag, before = declared.get(argument.name), earlier.get(argument.name)
        if flag and flag.once and before and before != argument.value:
            raise argument.error(
                f"--{argument.name} is given twice ({before} and {argument.value}), and takes one. "
                "Run the command for each, or join the files."
            )
        if flag and flag.adds and before and argument.value:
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


@contextlib.contextmanager
def _stopping_on_sigterm() -> Iterator[None]:
    """Makes SIGTERM exit at once. An exception could be swallowed, or taken for a damaged file."""

    def stop(number: int, frame: Any) -> None:
        os.write(2, f"{_STOPPED}\n".encode())
        os._exit(Interrupted.exit_status)

    with contextlib.ExitStack() as stack:
        if threading.current_thread() is threading.main_thread():
            before = signal.signal(signal.SIGTERM, stop) or signal.SIG_DFL
            stack.callback(signal.signal, signal.SIGTERM, before)
        yield


def run(command: Callable[[], int | None]) -> int:
    """Runs a command and returns its exit status. An expected failure is one message."""
    if isinstance(sys.stdout, io.TextIOWrapper):  # An ASCII terminal must not crash on an answer.
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        with _stopping_on_sigterm():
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
    print(message if status > 2 else f"error: {message}", file=sys.stderr)
    return status


def describe_os_error(error: OSError) -> tuple[str, int]:
    """Returns a message with a remedy, and an exit status."""
    place = error.filename or "The output"
    if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
        remedy = "What was saved before is whole: free some space, and run the same command again."
        return f"{place} could not be written ({error.strerror}). {remedy}", 1
    return f"{place}: {error.strerror or error}. Check the path and its permissions.", 2
