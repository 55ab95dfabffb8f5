"""The errors that reach a user as one message, without a traceback."""

import contextlib
import difflib
import re
import signal
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence


class LbsdError(Exception):
    """Work could not go on. Whatever was saved before is still usable."""

    exit_status = 1


class UserError(LbsdError, ValueError):
    """A mistake in the user's files or settings. The message names the place and the remedy."""

    exit_status = 2


class Interrupted(LbsdError):
    """A signal stopped training after its state was saved."""

    exit_status = 75  # EX_TEMPFAIL: the same command continues.


@contextlib.contextmanager
def handling(handler: Callable[..., None], *signals: int) -> Iterator[None]:
    """Handles these signals inside the block. Only the main thread can, so another does nothing."""
    with contextlib.ExitStack() as stack:
        for number in signals if threading.current_thread() is threading.main_thread() else ():
            stack.callback(signal.signal, number, signal.signal(number, handler) or signal.SIG_DFL)
        yield


def is_out_of_memory(error: BaseException) -> bool:
    """Tells whether Python, the system, a library's loader or XLA has run out of memory."""
    sign = "RESOURCE_EXHAUSTED|out of memory|cannot allocate memory|bad_alloc|failed to map segment"
    return isinstance(error, MemoryError) or bool(re.search(sign, str(error), re.IGNORECASE))


def some(items: Sequence[object], limit: int = 5, width: int = 60) -> str:
    """Lists the first few items, for a message."""
    shown = ", ".join(str(item)[:width] for item in items[:limit])
    return shown + (", ..." if len(items) > limit else "")


def did_you_mean(name: str, known: Iterable[str]) -> str:
    """Returns a sentence that suggests the nearest known name, or nothing."""
    nearest = difflib.get_close_matches(name, list(known), n=1)
    return f" Did you mean {nearest[0]}?" if nearest else ""


def missing_extra(what: str, extra: str) -> UserError:
    return UserError(
        f'{what} needs an optional package. In the project\'s folder, run: pip install ".[{extra}]"'
    )
