"""The arguments of `lbsd audit`, `lbsd probes` and `lbsd inspect`."""

import dataclasses
from typing import Literal

from lbsd_jax.config import setting
from lbsd_jax.data.request import Paths, Reading


@dataclasses.dataclass(frozen=True, kw_only=True)
class Asked(Reading):
    annotations: Paths = setting((), "The true answers; SPLIT=FILE names a split.", repeats=True)
    questions: Paths = setting((), "The questions, if the annotations lack them.", repeats=True)
    images: str | None = setting(None, "The photographs' folder or zip.", once=True)
    out: str | None = setting(None, "The folder to write in.")


@dataclasses.dataclass(frozen=True, kw_only=True)
class ProbeRequest(Asked):
    sample: int | None = setting(None, "Ask only this many of each split, drawn at random.")
    skip_missing_images: bool = setting(False, "Leave out questions that have no photograph.")


@dataclasses.dataclass(frozen=True, kw_only=True)
class AuditRequest(Asked):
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
