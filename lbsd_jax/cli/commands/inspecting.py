"""The commands that read a data set, or predictions for it."""

import dataclasses
from typing import Literal

from lbsd_jax import console
from lbsd_jax.auditing import score
from lbsd_jax.cli.parsing import Command
from lbsd_jax.config import setting
from lbsd_jax.data.request import Paths, Reading
from lbsd_jax.io.paths import local


@dataclasses.dataclass(frozen=True)
class _Split(Reading):
    by: Literal["random", "priors"] = setting("random", "With priors, as VQA-CP is split.")
    out: str = setting(None, "The folder for the two tables.")
    group: str | None = setting(None, "A column, such as patient, whose groups stay on one side.")
    test_share: float = setting(0.3, "The share of questions to aim for in test.")
    seed: int = setting(0, "Fixes the split.")


def _split(words: list[str], flags: _Split) -> None:
    """Splits one table into train.jsonl and test.jsonl.

    lbsd split FILE --by={random,priors} [--group=COLUMN] --out=DIR
    """
    from lbsd_jax.inspection import splitting
    from lbsd_jax.io import files

    options = {name: getattr(flags, name) for name in ("by", "group", "test_share", "seed")}
    with files.encoding(flags.encoding):
        splitting.split_table(words[0], local(flags.out), renames=flags.renames, **options)


@dataclasses.dataclass(frozen=True)
class _Inspect(Reading):
    test: Paths = setting((), "A table; or, given twice, questions and annotations.", repeats=True)
    train: Paths = setting((), "As --test: what the blind model learns from.", repeats=True)
    out: str = setting("inspection", "The folder to write in.")
    prune: bool = setting(False, "Also drop questions until a blind model is near chance.")


def _inspect(words: list[str], flags: _Inspect) -> None:
    """Finds a data set's shortcuts and leaks, from its questions and answers alone.

    lbsd inspect [--train=FILE] --test=FILE --out=DIR
    """
    from lbsd_jax.inspection.inspect import inspect

    keywords = dataclasses.asdict(flags)
    keywords["train"] = flags.train or None
    console.say(str(inspect(**keywords)))


def _score(words: list[str], request: score.Request) -> None:
    """Scores predictions from any code by their benchmark's rule.

    lbsd score [--task={vqa,squad,hans}] [--annotations=FILE] --predictions=FILE [--json]
    """
    console.say(score.score(request))


COMMANDS = {
    "split": Command(_split, _Split, ("out",)),
    "inspect": Command(_inspect, _Inspect, ("test",), range(1)),
    "score": Command(_score, score.Request, ("predictions",), range(1)),
}
