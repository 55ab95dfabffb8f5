"""Expands `--flagfile`, so that no line of a file is ever silently ignored.

absl's own reader takes a byte-order mark, an indented comment or `--use_gu false` for something
else without a word, and looks for files only in the working directory.
"""

import ast
import contextlib
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from lbsd_jax.errors import UserError, did_you_mean
from lbsd_jax.io import files
from lbsd_jax.io.paths import local

_FLAG = re.compile(r"--?([A-Za-z_][\w.-]*)(?:\s*=\s*(.*)|\s+(.*))?", re.DOTALL)
_QUOTED = re.compile(r"""(["'])(.*?)\1(\s+#.*)?""")
_NEXT_FLAG = re.compile(r"\s+(?=--[A-Za-z])")
_MOST_FLAGS = 10_000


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
