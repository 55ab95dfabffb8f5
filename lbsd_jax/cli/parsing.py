"""Reads a command's flags through absl, into fresh values, and runs the command.

We expand `--flagfile` ourselves. absl takes a byte-order mark, an indented comment or
`--use_gu false` for something else without a word, and looks only in the working directory.
"""

import ast
import contextlib
import dataclasses
import errno
import functools
import io
import os
import re
import signal
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from absl import flags

from lbsd_jax import console, migrate
from lbsd_jax.config import flag_name, format_value, parse_value
from lbsd_jax.errors import (
    Interrupted,
    LbsdError,
    UserError,
    did_you_mean,
    handling,
    is_out_of_memory,
)
from lbsd_jax.io import files
from lbsd_jax.io.paths import local

_FLAG = re.compile(r"--?([A-Za-z_][\w.-]*)(?:\s*=\s*(.*)|\s+(.*))?", re.DOTALL)
_QUOTED = re.compile(r"""(["'])(.*?)\1(\s+#.*)?""")
_NEXT_FLAG = re.compile(r"\s+(?=--[A-Za-z])")
_MOST_FLAGS = 10_000
_HELP = ("help", "h", "helpfull")
_STOPPED = "Stopped, unfinished. The same command continues."
_NO_SPACE = "What was saved before is whole: free some space, and run the same command again."
_NO_MEMORY = (
    "The machine ran out of memory. What was saved before is whole: free some memory or use a "
    "larger machine, and run the same command again."
)
Flags = Mapping[str, dataclasses.Field]  # By their names on the command line.
Settings = TypeVar("Settings")  # A dataclass whose fields are declared with `setting`.


class Argument(NamedTuple):
    """A flag, or with an empty name, a positional argument."""

    name: str
    value: str | None
    place: str = ""  # "FILE, line N: " if it came from a file.
    folder: Path | None = None  # That file's folder.

    def error(self, message: str) -> UserError:
        return UserError(f"{self.place}{message}")


def _unquoted(value: str) -> str:
    if value.startswith(("$'", '$"')):
        with contextlib.suppress(SyntaxError, ValueError):
            return str(ast.literal_eval(value[1:]))
    if quoted := _QUOTED.fullmatch(value):
        return quoted[2]
    return re.sub(r"\s+#.*", "", value)


def _locate(argument: Argument, folders: Sequence[Path]) -> Path:
    typed = local(argument.value or "")
    for path in (typed, *(folder / typed for folder in folders)):
        if path.exists() and not path.is_dir():
            return path
    known = sorted(path.name for folder in folders for path in folder.glob("*.flags"))
    raise argument.error(
        f"The flag file {str(typed)!r} does not exist.{did_you_mean(typed.name, known)} "
        f"Those at hand are: {', '.join(known) or 'none'}."
    )


def _lines(path: Path) -> Iterator[Argument]:
    for number, line in enumerate(files.read_text(files.single(path)).splitlines(), 1):
        line, place = line.strip().removesuffix(" \\"), f"{path}, line {number}: "
        if not line or line.startswith(("#", "//")):
            continue
        # A study's row is flags itself. Elsewhere, several flags on a line are several flags.
        if line.startswith("--row") or re.search(r"""=\s*\$?["']""", line):
            flags = [line]
        else:
            flags = [flag.strip() for flag in _NEXT_FLAG.split(_unquoted(line))]
        for match in map(_FLAG.fullmatch, flags):
            if not match:
                raise UserError(f"{place}{line[:80]!r} is not a flag. Write --name=value.")
            name, value = match[1].replace("-", "_"), match[3] if match[2] is None else match[2]
            yield Argument(name, _unquoted(value) if value else value, place, path.parent)


def expand(
    arguments: Sequence[Argument], folders: Sequence[Path], within: Sequence[Path] = ()
) -> list[Argument]:
    """Replaces each flag file by its flags. It may also lie beside its includer or in `folders`."""
    expanded: list[Argument] = []
    for argument in arguments:
        if argument.name != "flagfile":
            expanded.append(argument)
            continue
        path = _locate(argument, [*(path.parent for path in within[-1:]), *folders])
        if path.resolve() in within:
            raise argument.error(f"{path} includes itself. Remove this line.")
        if not files.head(files.single(path)).strip():
            raise argument.error(f"The flag file {path} is empty. Save it again, or leave it out.")
        expanded += expand(list(_lines(path)), folders, [*within, path.resolve()])
        if len(expanded) > _MOST_FLAGS:
            raise argument.error(f"{path} has over {_MOST_FLAGS:,} flags. Is it the right file?")
    return expanded


def split_command(argv: Sequence[str], booleans: set[str], place: str = "") -> list[Argument]:
    """Pairs a command line's flags with their values, as in `--seed 1` or `--use_gu false`."""
    arguments, rest = [], list(argv)
    while rest:
        word = rest.pop(0)
        if not re.match(r"--?[A-Za-z_]", word):
            arguments.append(Argument("", word, place))
            continue
        name, equals, value = word.lstrip("-").partition("=")
        name = name.replace("-", "_")
        if not equals and rest and not rest[0].startswith("--"):
            is_switch = name in booleans or name.removeprefix("no") in booleans
            if not is_switch or rest[0].lower() in ("true", "false"):
                equals, value = "=", rest.pop(0)
        arguments.append(Argument(name, value if equals else None, place))
    return arguments


class HelpShown(Exception):
    """Ends a command that only had to print its help."""


class _Typed(flags.ArgumentParser, flags.ArgumentSerializer):
    """Reads a value as `Config` does, so that a flag and an argument in Python mean the same."""

    serialize = staticmethod(format_value)

    def __init__(self, name: str, kind: Any) -> None:
        self.parse = functools.partial(parse_value, name, kind=kind)  # type: ignore[method-assign]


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
            typed := _Typed(name, str if repeats else flag.type),
            serializer=typed,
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
        if argument.name == "estimate_priors":
            raise argument.error(
                "--estimate_priors is gone, since priors that are estimated without labels did "
                "more harm than good. Leave it out, and give a few labels to `lbsd adapt`."
            )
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
    declared = flags_of(kind)
    arguments = [a for a in arguments if not migrate.is_idle_flag(a.name, a.value, a.folder)]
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
        elif not isinstance(error, OSError):
            raise
        elif error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            place, status = error.filename or "The output", 1
            message = f"{place} could not be written ({error.strerror}). {_NO_SPACE}"
        else:
            place, status = error.filename or "The output", 2
            message = f"{place}: {error.strerror or error}. Check the path and its permissions."
    print(console.visible(message if status > 2 else f"error: {message}"), file=sys.stderr)
    return status
