"""The table of methods, built-in and the user's own, and their options."""

import dataclasses
import importlib.util
import inspect
import re
import sys
import traceback
import typing
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from lbsd_jax.config import parse_value
from lbsd_jax.errors import UserError, did_you_mean
from lbsd_jax.io import storage
from lbsd_jax.losses.objectives import Objective
from lbsd_jax.methods.base import Method
from lbsd_jax.methods.causal import CfVqa, Rubi
from lbsd_jax.methods.css import Css
from lbsd_jax.methods.gge import Gge
from lbsd_jax.methods.introd import IntroD
from lbsd_jax.methods.priors import BiasProduct, LearnedMixin, LearnedMixinH, Reweight

BUILT_IN: Mapping[str, type[Method]] = {
    "plain": Method,
    "reweight": Reweight,
    "bias_product": BiasProduct,
    "lm": LearnedMixin,
    "lmh": LearnedMixinH,
    "rubi": Rubi,
    "cfvqa": CfVqa,
    "css": Css,
    "gge": Gge,
    "introd": IntroD,
}
_methods = dict(BUILT_IN)
_sources: dict[str, str] = {}  # The code of each of the user's methods, as it was registered.


def _code_of(method: type[Method]) -> str:
    """Returns the file that defines a method; in a notebook, the functions of its class."""
    path = Path(getattr(sys.modules.get(method.__module__), "__file__", None) or "")
    if method.__module__ != "__main__" and path.is_file():
        return path.read_text("utf-8", "replace")
    parts = []
    for value in map(inspect.unwrap, filter(inspect.isfunction, vars(method).values())):
        if not value.__name__.startswith("__"):
            try:
                parts.append(inspect.getsource(value))
            except OSError:  # Typed at a prompt, so only its compiled form exists.
                constants = [c for c in value.__code__.co_consts if not inspect.iscode(c)]
                parts.append(value.__code__.co_code.hex() + repr(constants))
    return "".join(parts)


def register_method(name: str, method: type[Method] | None = None) -> Any:
    """Makes a `Method` subclass usable as a student called `name`. Also works as a decorator."""
    if method is None:
        return lambda method: register_method(name, method)
    if not (isinstance(method, type) and issubclass(method, Method)):
        raise UserError(f"The method {name!r} must be a subclass of lbsd_jax.Method.")
    if name in BUILT_IN or not re.fullmatch(r"[a-z][a-z0-9_]*", name):
        raise UserError(
            f"A method cannot be called {name!r}. Choose a name of small letters, digits and "
            "underscores that no built-in method has."
        )
    _methods[name], _sources[name] = method, _code_of(method)
    return method


def import_files(paths: Iterable[str | Path]) -> None:
    """Runs the user's Python files, which register their methods."""
    for path in map(Path, paths):
        name = f"lbsd_user_{storage.digest(str(path))}"
        spec = importlib.util.spec_from_file_location(name, path)
        if spec is None or not path.is_file():
            raise UserError(f"--import: {path} is not a Python file. Check the path.")
        module = sys.modules[name] = importlib.util.module_from_spec(spec)
        try:
            # Not through the loader, whose cache misses an edit made within the same second.
            exec(compile(path.read_bytes(), path, "exec"), vars(module))
        except Exception as error:
            frames = traceback.extract_tb(error.__traceback__)
            lines = [frame.lineno for frame in frames if frame.filename == str(path)]
            line = lines[-1] if lines else getattr(error, "lineno", 1)
            raise UserError(
                f"{path}, line {line}: {type(error).__name__}: {error}. Mend the file."
            ) from error


def code_fingerprints(names: Iterable[str]) -> dict[str, str]:
    """Returns a fingerprint of each of these methods that is the user's own."""
    return {name: storage.digest(_sources[name]) for name in names if name in _sources}


def method_class(name: str) -> type[Method]:
    if name not in _methods:
        raise UserError(
            f"There is no method {name!r}.{did_you_mean(name, _methods)} Choose from "
            f"{', '.join(_methods)}, or add your own with --import or register_method."
        )
    return _methods[name]


def option_fields(name: str) -> dict[str, dataclasses.Field]:
    fields = dataclasses.fields(method_class(name))
    return {f.name: f for f in fields if f.name not in ("objective", "parent", "name")}


def resolve_options(names: Iterable[str], given: Mapping[str, Any]) -> dict[str, Any]:
    """Returns every option of these methods, as `method.option`, with the given ones parsed."""
    options = {
        f"{name}.{option}": None if field.default is dataclasses.MISSING else field.default
        for name in names
        for option, field in option_fields(name).items()
    }
    for flag, value in given.items():
        name, _, option = flag.partition(".")
        fields = option_fields(name)
        if option not in fields:
            raise UserError(
                f"--{flag}: {name} has no such option.{did_you_mean(option, fields)} "
                f"Its options are: {', '.join(fields) or 'none'}."
            )
        kind = fields[option].type
        if isinstance(kind, str):  # Under `from __future__ import annotations`.
            kind = eval(kind, vars(typing) | vars(sys.modules[_methods[name].__module__]))
        parsed = parse_value(flag, value, kind)
        if flag in options:  # One command may serve several methods, as in a study.
            options[flag] = parsed
    return options


def make_method(name: str, options: Mapping[str, Any], objective: Objective) -> Method:
    kind = method_class(name)
    own = {k.partition(".")[2]: v for k, v in resolve_options([name], options).items()}
    return kind(objective=kind.choose_objective(objective, own), **own)
