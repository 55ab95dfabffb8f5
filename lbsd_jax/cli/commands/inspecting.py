"""The commands that read a data set, or predictions for it."""

from typing import Literal

from lbsd_jax import console
from lbsd_jax.auditing import score
from lbsd_jax.auditing.request import InspectRequest
from lbsd_jax.cli.parsing import Command, Flag, Values, flags_of
from lbsd_jax.data.request import Reading
from lbsd_jax.io.paths import local


def _split(words: list[str], values: Values) -> None:
    """Splits one table into train.jsonl and test.jsonl.

    lbsd split FILE --by={random,priors} [--group=COLUMN] --out=DIR
    """
    from lbsd_jax.inspection import splitting
    from lbsd_jax.io import files

    reading = Reading(columns=values.pop("columns"), encoding=values.pop("encoding"))
    with files.encoding(reading.encoding):
        splitting.split_table(words[0], local(values.pop("out")), renames=reading.renames, **values)


def _inspect(words: list[str], values: Values) -> None:
    """Finds a data set's shortcuts, from its questions and answers alone.

    lbsd inspect [--train=FILE] --test=FILE --out=DIR
    """
    from lbsd_jax.inspection.inspect import inspect

    inspect(InspectRequest(**values))


def _score(words: list[str], values: Values) -> None:
    """Scores predictions from any code by their benchmark's rule.

    lbsd score [--task={vqa,squad,hans}] [--annotations=FILE] --predictions=FILE [--json]
    """
    console.say(score.score(score.Request(**values)))


COMMANDS = {
    "split": Command(
        _split,
        {
            "by": Flag(Literal["random", "priors"], "random", "With priors, as VQA-CP is split."),
            "out": Flag(str, None, "The folder for the two tables."),
            "group": Flag(str, None, "A column, such as patient, whose groups stay on one side."),
            "test_share": Flag(float, 0.3, "The share of questions to aim for in test."),
            "seed": Flag(int, 0, "Fixes the split."),
            **flags_of(Reading),
        },
        required=("out",),
    ),
    "inspect": Command(_inspect, flags_of(InspectRequest), ("test",), range(1)),
    "score": Command(_score, flags_of(score.Request), ("predictions",), range(1)),
}
