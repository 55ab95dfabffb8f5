"""`lbsd`: the subcommands around training. Each imports only what it uses."""

import inspect
import json
import sys
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, Literal, NamedTuple

from lbsd_jax import __version__, console
from lbsd_jax.cli import parsing
from lbsd_jax.cli.experiment import quiet_libraries
from lbsd_jax.cli.parsing import Flag
from lbsd_jax.errors import UserError, did_you_mean
from lbsd_jax.features.fill import FeatureOptions, fill_store

Values = dict[str, Any]


class Command(NamedTuple):
    run: Callable[[list[str], Values], None]  # Its docstring is its help.
    flags: Mapping[str, Flag]
    required: tuple[str, ...] = ()
    positional: range = range(1, 2)


_ANY_NUMBER = range(1, sys.maxsize)
_USUAL = FeatureOptions()
_FEATURE_FLAGS = {
    "model": Flag(str, _USUAL.model, "For photographs: a DINOv2 on the hub, or a folder."),
    "pixels": Flag(int, _USUAL.pixels, "The side of the square that a photograph is resized to."),
    "grid": Flag(int, _USUAL.grid, "A photograph becomes grid x grid regions."),
    "skip_bad_rows": Flag(bool, False, "Pass over damaged rows or pictures, with a warning."),
}
_COLUMNS = Flag(tuple[str, ...], (), "Your column names, as in question=Frage,image_id=Bild.")


def _feature_options(values: Values) -> FeatureOptions:
    return FeatureOptions(**{name: values.pop(name) for name in _FEATURE_FLAGS})


def _prepare(words: list[str], values: Values) -> None:
    """Reads and checks a data set's files, and stores them for training.

    lbsd prepare {vqacp_v2,vqacp_v1,vqa_v2} --data_dir=D (--source=DIR | --download) --features=PATH
    lbsd prepare custom --data_dir=D --train=FILE --test=FILE --features=PATH
    """
    from lbsd_jax.api import prepare

    options, data_dir = _feature_options(values), Path(values.pop("data_dir")).expanduser()
    prepare.prepare(
        prepare.Request(name=words[0], data_dir=data_dir, feature_options=options, **values)
    )


def _features(words: list[str], values: Values) -> None:
    """Fills a feature store from photographs or published features. Rerunning continues.

    lbsd features SOURCE... --out=STORE
    """
    store = fill_store(words, Path(values["out"]).expanduser(), _feature_options(values))
    regions = "-".join(map(str, sorted({store.counts.min(), store.counts.max()})))
    console.say(
        f"{store.folder}: {len(store.entries):,} images of {regions} x {store.size} features."
    )


def _evaluate(words: list[str], values: Values) -> None:
    """Scores a run's checkpoint again, and rewrites its predictions and results.

    lbsd evaluate W [--data_dir=D]
    """
    from lbsd_jax.api.run import load

    run = load(words[0])
    run.evaluate(**values)
    console.say(f"\n{run}")


def _score(words: list[str], values: Values) -> None:
    """Scores predictions from any code with the official metric.

    lbsd score --annotations=FILE --predictions=FILE [--json]
    """
    from lbsd_jax.evaluation import score_files

    as_json = values.pop("json")
    report = score_files.score(score_files.Request(**values))
    console.say(json.dumps(report.figures) if as_json else report.table())


COMMANDS = {
    "prepare": Command(
        _prepare,
        {
            "data_dir": Flag(str, None, "Where prepared data goes."),
            "source": Flag(str, None, "The folder with the official files, zipped or not."),
            "download": Flag(bool, False, "Fetch the official files, and for VQA, GloVe."),
            "mirror": Flag(str, None, "Download from this URL, which has files of the same names."),
            "train": Flag(str, (), "A table; or, given twice, questions and annotations.", True),
            "test": Flag(str, (), "As --train. Its questions may lack answers.", True),
            "test_ids": Flag(str, None, "VQA-CP's test ids, to rebuild it from VQA's files."),
            "columns": _COLUMNS,
            "group": Flag(str, None, "A column whose groups stay whole in holdout and resampling."),
            "features": Flag(str, (), "A store, or what `lbsd features` takes. May repeat.", True),
            "glove": Flag(str, None, "Word vectors in GloVe's text format; empty for none."),
            "skip_missing_images": Flag(bool, False, "Drop questions whose image has no features."),
            **_FEATURE_FLAGS,
        },
        required=("data_dir",),
    ),
    "features": Command(
        _features,
        {"out": Flag(str, None, "The store to make, or to add to."), **_FEATURE_FLAGS},
        required=("out",),
        positional=_ANY_NUMBER,
    ),
    "evaluate": Command(
        _evaluate,
        {
            "data_dir": Flag(str, None, "The run's data, if it has moved."),
            "features": Flag(str, None, "The run's feature store, if it has moved."),
        },
    ),
    "score": Command(
        _score,
        {
            "task": Flag(Literal["vqa"], "vqa", "Whose metric to use."),
            "annotations": Flag(str, None, "The true answers: official annotations, or a table."),
            "predictions": Flag(str, None, "The predictions, in the official submission format."),
            "metric": Flag(Literal["current", "legacy"], "current", "The VQA metric's version."),
            "columns": _COLUMNS,
            "json": Flag(bool, False, "Print one JSON object instead of a table."),
        },
        required=("annotations", "predictions"),
        positional=range(1),
    ),
}


def _overview() -> str:
    rows = [[f"  {name}", str(c.run.__doc__).partition("\n")[0]] for name, c in COMMANDS.items()]
    return (
        f"Usage: lbsd COMMAND [--help]\n\n{console.table(rows, labels=2)}\n\n"
        "To train: python -m experiments.vqacp_v2 --flagfile=lmh.flags"
    )


def _dispatch(argv: Sequence[str]) -> None:
    name = argv[0] if argv else "--help"
    if name in ("--help", "-h", "help", "--version"):
        console.say(f"lbsd-jax {__version__}" if name == "--version" else _overview())
        return
    if name not in COMMANDS:
        raise UserError(
            f"There is no command {name!r}.{did_you_mean(name, COMMANDS)} See lbsd --help."
        )
    command = COMMANDS[name]
    usage = inspect.getdoc(command.run) or ""
    parsed = parsing.assign(parsing.read_arguments(argv[1:], usage, command.flags), command.flags)
    missing = [f"--{flag}" for flag in command.required if not parsed.values[flag]]
    if missing or len(parsed.positional) not in command.positional:
        problem = (
            f"needs {' and '.join(missing)}"
            if missing
            else f"got {len(parsed.positional)} plain arguments"
        )
        raise UserError(f"lbsd {name} {problem}. Usage:\n{usage.partition(chr(10) * 2)[2]}")
    quiet_libraries()
    command.run(parsed.positional, parsed.values)


def main(argv: Sequence[str] | None = None) -> int:
    """Runs a subcommand, and returns the exit status."""
    return parsing.run(lambda: _dispatch(sys.argv[1:] if argv is None else argv))
