"""Tables of classes by name: methods, backbones, benchmarks and extractors.

A built-in entry is a file in its table's package, and nothing else lists it. A user's entry comes
from `--import` or a notebook, and its code is fingerprinted.
"""

import ast
import dataclasses
import functools
import importlib
import inspect
import pkgutil
import re
import sys
import traceback
import types
import typing
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, Generic, TypeVar

from lbsd_jax import console
from lbsd_jax.config import parse_value
from lbsd_jax.errors import UserError, did_you_mean
from lbsd_jax.io import storage
from lbsd_jax.io.paths import local
from lbsd_jax.migrate import with_todays_imports

T = TypeVar("T")
_running: list[str] = []  # The user's file that is being run, while it is.


def file_text(entry: type) -> str | None:
    """Returns the text of the file that defines a class, unless that is a script or a notebook."""
    module = sys.modules.get(entry.__module__)
    path = Path(getattr(module, "__file__", None) or "")
    if entry.__module__ != "__main__" and path.is_file():
        return path.read_text("utf-8", "replace")
    return getattr(module, "__text__", None)


def _code_of(entry: type) -> str:
    """Returns the text of the file that defines a class; in a notebook, of its functions."""
    entry = vars(entry).get("made_from", entry)
    if text := file_text(entry):
        return text
    parts = []
    for value in map(inspect.unwrap, filter(inspect.isfunction, vars(entry).values())):
        if not value.__name__.startswith("__"):
            try:
                parts.append(inspect.getsource(value))
            except OSError:  # Typed at a prompt, so only its compiled form exists.
                constants = [c for c in value.__code__.co_consts if not inspect.iscode(c)]
                parts.append(value.__code__.co_code.hex() + repr(constants))
    return "".join(parts)


def run_code(code: bytes, origin: str) -> None:
    """Runs the user's Python, which registers what it defines."""
    name = f"lbsd_user_{storage.digest(origin)}"
    module = sys.modules[name] = types.ModuleType(name)
    vars(module).update(__file__=origin, __text__=code.decode("utf-8", "replace"))
    _running.append(origin)
    try:
        exec(compile(with_todays_imports(ast.parse(code, origin)), origin, "exec"), vars(module))
    except Exception as error:
        frames = traceback.extract_tb(error.__traceback__)
        lines = [frame.lineno for frame in frames if frame.filename == origin]
        line = lines[-1] if lines else getattr(error, "lineno", 1)
        raise UserError(
            f"{origin}, line {line}: {type(error).__name__}: {error}. Mend the file."
        ) from error
    finally:
        _running.pop()


def import_files(paths: Iterable[str | Path]) -> None:
    """Runs each of the user's Python files."""
    for path in map(local, paths):
        if path.suffix != ".py" or not path.is_file():
            raise UserError(f"--import: {path} is not a Python file. Check the path.")
        # Not through a loader, whose cache misses an edit made within the same second.
        run_code(path.read_bytes(), str(path))


class Registry(Generic[T]):
    """Holds subclasses of `base`. The fields that one adds are its options, as `--NAME.FIELD`."""

    def __init__(self, kind: str, base: Any, classes: dict[str, type[T]] | None = None) -> None:
        self._kind, self._base, self._package = kind, base, base.__module__.rpartition(".")[0]
        self._classes: dict[str, type[T]] = {} if classes is None else classes
        self._code: dict[str, str] = {}  # Of the user's entries, as they were registered.
        self._files: dict[str, str] = {}  # The imported file that registered each of those.

    @functools.cached_property
    def classes(self) -> Mapping[str, type[T]]:
        for module in pkgutil.iter_modules(sys.modules[self._package].__path__):
            importlib.import_module(f"{self._package}.{module.name}")
        return self._classes

    @property
    def built_in(self) -> list[str]:
        return sorted(self.classes.keys() - self._code.keys())

    def register(self, name: str, entry: Any = None) -> Any:
        """Adds a class to the table, and returns it. Without one, returns a decorator."""
        if entry is None:
            return functools.partial(self.register, name)
        if not (isinstance(entry, type) and issubclass(entry, self._base)):
            raise UserError(
                f"The {self._kind} {name!r} must be a subclass of {self._base.__name__}."
            )
        if not entry.__module__.startswith(self._package) or entry in self._classes.values():
            if not re.fullmatch(r"[a-z][a-z0-9_]*", name):
                raise UserError(
                    f"A {self._kind} cannot be called {name!r}. Choose a name of small letters, "
                    "digits and underscores."
                )
            if name in self.built_in:  # Allowed, since a stored run's name may be older than ours.
                console.warn(
                    f"Your {self._kind} {name} replaces the built-in one in this process. To use "
                    "both, rename yours."
                )
            self._code[name] = _code_of(entry)
            self._files[name] = _running[-1] if _running else ""
        self._classes[name] = entry
        return entry

    def __getitem__(self, name: str) -> type[T]:
        if name not in self.classes:
            raise UserError(
                f"There is no {self._kind} {name!r}.{did_you_mean(name, self.classes)} Choose from "
                f"{', '.join(sorted(self.classes))}, or add your own with --import."
            )
        return self.classes[name]

    def lacks(self, name: str, code: str) -> bool:
        """Returns true unless `name` was registered from this code."""
        return self._code.get(name) != code

    def files(self, names: Iterable[str]) -> set[str]:
        """Returns the imported files that registered these entries."""
        return {self._files[name] for name in names if name in self._files}

    def fingerprints(self, names: Iterable[str]) -> dict[str, str]:
        """Returns a fingerprint of each of these that is the user's."""
        users = [name for name in names if name in self._code]
        return {f"the code of {name}": storage.digest(self._code[name]) for name in users}

    def _fields(self, name: str) -> dict[str, dataclasses.Field]:
        entry: Any = self[name]
        inherited = {*getattr(self._base, "__dataclass_fields__", ()), *self._base.__annotations__}
        fields = dataclasses.fields(entry) if dataclasses.is_dataclass(entry) else ()
        return {field.name: field for field in fields if field.name not in inherited}

    def arguments(self, name: str, typed: Mapping[str, Any]) -> dict[str, Any]:
        """Returns one entry's options by their bare names, passing over those of others."""
        prefix = f"{name}."
        chosen = {flag: value for flag, value in typed.items() if flag.startswith(prefix)}
        options = self.options([name], chosen)
        return {flag.removeprefix(prefix): value for flag, value in options.items()}

    def options(self, names: Iterable[str], typed: Mapping[str, Any]) -> dict[str, Any]:
        """Returns every option of these entries, as `name.option`, with the given ones parsed."""
        options = {
            f"{name}.{option}": None if field.default is dataclasses.MISSING else field.default
            for name in names
            for option, field in self._fields(name).items()
        }
        for flag, value in typed.items():
            name, _, option = flag.partition(".")
            fields = self._fields(name)
            if option not in fields:
                raise UserError(
                    f"--{flag}: {name} has no such option.{did_you_mean(option, fields)} "
                    f"Its options are: {', '.join(fields) or 'none'}."
                )
            kind = fields[option].type
            if isinstance(kind, str):  # Under `from __future__ import annotations`.
                kind = eval(kind, vars(typing) | vars(sys.modules[self[name].__module__]))
            parsed = parse_value(flag, value, kind)
            if flag in options:  # One command may serve several entries, as in a study.
                options[flag] = parsed
        return options
