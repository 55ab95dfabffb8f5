"""What the user sees while work goes on: lines, warnings, tables and progress bars."""

import contextlib
import io
import re
import sys
from collections.abc import Sequence
from typing import Any, TextIO

from tqdm import tqdm

_muted = False
# What a terminal would obey, and the marks that reverse the text after them.
_CONTROLS = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


def visible(text: str) -> str:
    """Spells control characters out as JSON does, so that users' text stays text."""
    return _CONTROLS.sub(lambda control: f"\\u{ord(control[0]):04x}", text)


def mute() -> None:
    """Silences this process, so that several hosts speak with one voice."""
    global _muted
    _muted = True


def _is_live() -> bool:
    return sys.stderr.isatty() or "ipykernel" in sys.modules


def _print(text: str, file: TextIO) -> None:
    if not _muted:
        with tqdm.external_write_mode(file) if _is_live() else contextlib.nullcontext():
            print(visible(text), file=file, flush=True)


def say(text: str = "") -> None:
    _print(text, sys.stdout)


def note(text: str) -> None:
    """Prints how input was understood, to stderr, so that it stays out of a piped result."""
    _print(text, sys.stderr)


def warn(text: str) -> None:
    _print(f"warning: {text}", sys.stderr)


class _LogLines(io.StringIO):
    """Gives each drawing of a bar a line of its own."""

    def write(self, text: str) -> int:
        if line := text.replace("\x1b[A", "").strip():
            _print(line, sys.stderr)
        return len(text)


def progress(label: str, **options: Any) -> tqdm:
    """Returns a progress bar. In a log file it is a line every half minute."""
    if not _is_live():
        options |= {"file": _LogLines(), "mininterval": 30, "maxinterval": 3600, "delay": 30}
    return tqdm(desc=visible(label), leave=False, dynamic_ncols=True, disable=_muted, **options)


def table(rows: Sequence[Sequence[str]], *, labels: int = 1) -> str:
    """Aligns rows as text: the first `labels` columns to the left, the others to the right."""
    from tabulate import tabulate  # A tenth of a second that --help need not wait.

    align = ["left" if i < labels else "right" for i in range(len(rows[0]))]
    cells = [[visible(str(cell)) for cell in row] for row in rows]
    return tabulate(cells, tablefmt="plain", colalign=align, disable_numparse=True)
