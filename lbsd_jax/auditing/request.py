"""The arguments of `lbsd audit`, `lbsd probes` and `lbsd score`."""

import dataclasses
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal

from lbsd_jax.config import parse_settings, setting
from lbsd_jax.data.request import Paths, Reading
from lbsd_jax.errors import UserError
from lbsd_jax.io.paths import Named

Tables = tuple  # Of files; from Python, also of tables. Either may have a name.


def as_tables(value: Any) -> Tables:
    """Returns one or more files or tables as the command line gives them."""
    if isinstance(value, Mapping):
        return tuple(Named(str(name), part) for name in value for part in parts_of(value[name]))
    if isinstance(value, list | tuple) and not any(isinstance(row, Mapping) for row in value):
        return tuple(value)
    return () if value is None else (value,)


def parts_of(source: Any) -> Tables:
    """Returns the files or tables under one name, where a dictionary is a table of answers."""
    source = getattr(source, "workdir", source)  # A run stands for its folder.
    return (source,) if isinstance(source, Mapping) else as_tables(source)


@dataclasses.dataclass(frozen=True, kw_only=True)
class ProbeRequest(Reading):
    annotations: Tables = setting((), "The true answers; SPLIT=FILE names a split.", repeats=True)
    questions: Tables = setting((), "The questions, if the annotations lack them.", repeats=True)
    images: str | None = setting(None, "The photographs' folder or zip.", once=True)
    out: str | None = setting(None, "The folder to write in.")
    sample: int | None = setting(None, "Ask so many of each split, drawn at random.", least=2)
    skip_missing_images: bool = setting(False, "Leave out questions that have no photograph.")

    def __post_init__(self) -> None:
        parse_settings(self)
        for field in dataclasses.fields(self):
            if field.type is Tables:
                object.__setattr__(self, field.name, as_tables(getattr(self, field.name)))


@dataclasses.dataclass(frozen=True, kw_only=True)
class Judging:
    """What `lbsd score` and `lbsd audit` have in common."""

    by: tuple = setting((), "A column to break the scores down by.", repeats=True)
    allow: tuple[Literal["missing", "extra", "repeated"], ...] = setting(
        (), "Go on despite such predictions: any of missing, extra and repeated.", adds=True
    )
    metric: Literal["current", "legacy", "normalised", "folded"] | None = setting(
        None, "A version of VQA's accuracy, in place of the annotations' own metric."
    )
    benchmark: Any = setting(None, "Whose rules to score by, or a Python file of your own.")

    @property
    def with_marks(self) -> bool:
        """Whether a file's own marks are its score. A rule that is asked for comes first."""
        return not (self.metric or self.benchmark)


@dataclasses.dataclass(frozen=True, kw_only=True)
class ScoreRequest(Judging, Reading):
    """The arguments of `lbsd score`."""

    task: Literal["vqa", "squad", "hans"] = setting("vqa", "Whose metric to use.")
    annotations: str = setting(
        None, "The true answers, unless the predictions' file has them.", once=True
    )
    predictions: str = setting(None, "A table, or an object from id to answer.", once=True)
    subset: Paths = setting((), "NAME=FILE of question ids, or JSON of such lists.", repeats=True)
    json: bool = setting(False, "Print one JSON object instead of a table.")

    @property
    def truth_file(self) -> str:
        return self.annotations or self.predictions


@dataclasses.dataclass(frozen=True, kw_only=True)
class AuditRequest(Judging, ProbeRequest):
    model: str | None = setting(
        None, "A model to ask: a hub name, a folder, or its served name.", once=True
    )
    endpoint: str | None = setting(
        None, "An OpenAI-compatible server's address, up to /v1.", once=True
    )
    prompt: str | None = setting(None, "What to ask, with {question} in the question's place.")
    batch_size: int = setting(8, "How many questions the model gets at a time.", least=1)
    resume: bool | None = setting(None, "Vouch that the answers saved in --out are this model's.")
    max_tokens: int = setting(2048, "The longest reply, with any thoughts before it.", least=1)
    key_over_http: bool = setting(False, "Send the key in plain HTTP, on a network of your own.")
    noise: bool = setting(False, "Also ask about noised images, for VCD's correction.")
    trust_remote_code: bool = setting(False, "Run Python code that comes with the model.")
    predictions: Tables = setting((), "[MODEL=]FILE, or a run folder.", repeats=True)
    shuffled: Tables = setting((), "[MODEL=]FILE of answers about other images.", repeats=True)
    blind: Tables = setting((), "[MODEL=]FILE of answers about a blank image.", repeats=True)
    train: Tables = setting((), "Training's annotations, for the priors.", repeats=True)
    pairs: str | None = setting(None, "VQA v2's complementary pairs.", once=True)
    subset: Tables = setting((), "[NAME=]FILE of question ids to judge apart too.", repeats=True)
    embed_images: bool = setting(False, "Show photographs on the page. They may be private.")
    only_answered: bool = setting(False, "Judge only the questions that every model answered.")

    def __post_init__(self) -> None:
        super().__post_init__()
        if isinstance(self.benchmark, Path):  # It may also be a name, or the rules themselves.
            object.__setattr__(self, "benchmark", str(self.benchmark))
        if self.prompt and "{question}" not in self.prompt:
            raise UserError("--prompt has no place for the question. Write {question} in it.")
