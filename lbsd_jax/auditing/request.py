"""The arguments of `lbsd audit`, `lbsd probes` and `lbsd inspect`."""

import dataclasses
from typing import Literal

from lbsd_jax.config import setting
from lbsd_jax.data.request import Paths, Reading
from lbsd_jax.errors import UserError


@dataclasses.dataclass(frozen=True, kw_only=True)
class ProbeRequest(Reading):
    annotations: Paths = setting((), "The true answers; SPLIT=FILE names a split.", repeats=True)
    questions: Paths = setting((), "The questions, if the annotations lack them.", repeats=True)
    images: str | None = setting(None, "The photographs' folder or zip.", once=True)
    out: str | None = setting(None, "The folder to write in.")
    sample: int | None = setting(None, "Ask only this many of each split, drawn at random.")
    skip_missing_images: bool = setting(False, "Leave out questions that have no photograph.")


@dataclasses.dataclass(frozen=True, kw_only=True)
class AuditRequest(ProbeRequest):
    model: str | None = setting(
        None, "A model to ask: a hub name, a folder, or its served name.", once=True
    )
    endpoint: str | None = setting(
        None, "An OpenAI-compatible server's address, up to /v1.", once=True
    )
    prompt: str | None = setting(None, "What to ask, with {question} in the question's place.")
    batch_size: int = setting(8, "How many questions the model gets at a time.")
    noise: bool = setting(False, "Also ask about noised images, for VCD's correction.")
    trust_remote_code: bool = setting(False, "Run Python code that comes with the model.")
    predictions: Paths = setting((), "[MODEL=]FILE, or a run folder.", repeats=True)
    shuffled: Paths = setting((), "[MODEL=]FILE of answers about other images.", repeats=True)
    blind: Paths = setting((), "[MODEL=]FILE of answers about a blank image.", repeats=True)
    train: Paths = setting((), "Training's annotations, for the priors.", repeats=True)
    pairs: str | None = setting(None, "VQA v2's complementary pairs.", once=True)
    by: tuple[str, ...] = setting((), "A column to break the scores down by.", repeats=True)
    subset: Paths = setting((), "[NAME=]FILE of question ids to judge apart too.", repeats=True)
    embed_images: bool = setting(False, "Show photographs on the page. They may be private.")
    only_answered: bool = setting(False, "Judge only the questions that every model answered.")
    allow: tuple[Literal["missing", "extra", "repeated"], ...] = setting(
        (), "Go on despite such predictions: any of missing, extra and repeated.", adds=True
    )
    metric: Literal["current", "legacy", "normalised", "folded"] | None = setting(
        None, "A version of VQA's accuracy, in place of the annotations' own metric."
    )
    benchmark: str | None = setting(None, "Whose rules to score by, or a Python file of your own.")

    def __post_init__(self) -> None:
        if self.batch_size < 1:
            raise UserError(f"--batch_size is {self.batch_size}, and must be at least 1.")
        if self.prompt and "{question}" not in self.prompt:
            raise UserError("--prompt has no place for the question. Write {question} in it.")

    @property
    def with_marks(self) -> bool:
        """Whether a file's own marks are its score. A rule that is asked for comes first."""
        return not (self.metric or self.benchmark)


@dataclasses.dataclass(frozen=True, kw_only=True)
class InspectRequest(Reading):
    test: Paths = setting((), "A table; or, given twice, questions and annotations.", repeats=True)
    train: Paths = setting((), "As --test: what the blind model learns from.", repeats=True)
    out: str = setting("inspection", "The folder to write in.")
    prune: bool = setting(False, "Also drop questions until a blind model is near chance.")
