"""The one way from what a user typed to a path."""

import contextlib
import os
import re
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

from lbsd_jax.errors import UserError

# `Path` makes one slash of two, so that form counts for the usual schemes.
_ADDRESS = re.compile(r"[a-z][a-z0-9+]+://|(gs|s3|az|hf|https?):/", re.IGNORECASE)


class Named(NamedTuple):
    """`NAME=FILE` as Python gives it, where the file may be a table."""

    name: str
    table: Any


def by_name(arguments: Iterable[Any], usual: str, flag: str) -> dict[str, tuple[Any, ...]]:
    """Groups `[NAME=]FILE` by name. A file that exists is never taken apart."""
    groups: dict[str, tuple[Any, ...]] = {}
    for argument in arguments:
        name, path = usual, argument
        if isinstance(argument, Named):
            name, path = argument
        elif isinstance(argument, str) and "=" in argument and not os.path.lexists(argument):
            name, _, path = argument.partition("=")
            if not (name.strip() and path):
                raise UserError(f"{flag} is {argument!r}. Write FILE, or NAME=FILE.")
        groups[name] = (*groups.get(name, ()), path)
    return groups


def local(path: str | os.PathLike[str]) -> Path:
    """Expands `~`, and refuses an address such as gs://, which would become a folder named gs:."""
    text = os.fspath(path)
    if _ADDRESS.match(text):
        raise UserError(
            f"{text} is an address, and only local paths work. Copy the files here, or mount the "
            "bucket (with gcsfuse, for gs://) and give that folder."
        )
    return Path(os.path.expanduser(text))


@contextlib.contextmanager
def plainly_named(folder: Path) -> Iterator[Path]:
    """Yields a way to `folder` for Orbax and TFDS, which take `[`, `*` or `\\` in it for syntax."""
    if re.fullmatch(r"[\w/. ()~=+,'&!-]+", folder.absolute().as_posix().removeprefix(folder.drive)):
        yield folder
        return
    with tempfile.TemporaryDirectory() as temporary:
        link = Path(temporary, "folder")
        try:
            link.symlink_to(folder.absolute(), target_is_directory=True)
        except OSError as error:  # Windows allows links only in Developer Mode.
            raise UserError(
                f"{folder} has a sign in its path that needs a symbolic link, which this system "
                "does not allow. Use a folder whose path has only letters, digits and spaces."
            ) from error
        yield link
