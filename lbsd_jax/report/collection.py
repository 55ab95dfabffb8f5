"""Finds runs, pools those that differ only by seed, and parts those that cannot be compared."""

import collections
import dataclasses
import functools
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from lbsd_jax.benchmarks.base import Benchmark, reported_as
from lbsd_jax.columns import Columns
from lbsd_jax.config import format_value
from lbsd_jax.data.prepared import NOT_TESTS
from lbsd_jax.errors import UserError
from lbsd_jax.evaluation.outcomes import Outcomes
from lbsd_jax.io import storage
from lbsd_jax.io.paths import local
from lbsd_jax.runs.folder import STUDY_FORMAT, RunFolder
from lbsd_jax.tasks.vqa import shift


class FinishedRun:
    """All that a report knows of a run. Each split's outcomes are read once, when needed."""

    def __init__(self, folder: RunFolder) -> None:
        self.identity, self.results = folder.identity, folder.results()
        if (
            adjustment := self.results.get("logit_adjustment")
        ) is not None:  # `evaluate` may turn it.
            turned = folder.config.replace(logit_adjustment=adjustment)
            self.identity = dataclasses.replace(self.identity, config=turned)
        self.outcomes, self.examples = functools.cache(folder.outcomes), folder.examples
        self.history, self.statistics = folder.metrics, folder.statistics
        path, students = folder.path.parent.parent.parent / "study.json", self.results["students"]
        self.study = storage.read_versioned(path, STUDY_FORMAT) if path.exists() else {}
        name = students[0] if len(students) == 1 else f"LBSD {','.join(students)}"
        if teacher := self.identity.teacher:
            name += f" on {','.join(teacher['students'])}"
        self.name = folder.path.parent.name if self.study else name


@dataclasses.dataclass(frozen=True)
class SeedGroup:
    """One model of one recipe, over its seeds."""

    label: str
    runs: list[FinishedRun]
    model: str = "student_1"

    @property
    def is_pair(self) -> bool:
        return len(self.runs[0].results["students"]) == 2

    def shares_seeds(self, other: "SeedGroup") -> bool:
        """Runs of one seed see the same batches, so they are compared as pairs."""
        ours, theirs = ([run.identity.config.seed for run in g.runs] for g in (self, other))
        return ours == theirs

    def figures(self, split: str, name: str, section: str = "scores") -> list[float]:
        """Returns a figure of results.json for each seed, or nothing if the runs lack it."""
        found = (
            m.results.get(section, {}).get(split, {}).get(self.model, {}).get(name)
            for m in self.runs
        )
        return [value for value in found if value is not None]

    def outcomes(self, split: str) -> list[Outcomes]:
        return [run.outcomes(split) for run in self.runs]

    def scores(self, split: str, view: str = "debiased") -> np.ndarray:
        """Returns [seeds, questions], in percent."""
        scores = [own.score((view, self.model)) for own in self.outcomes(split)]
        return 100 * np.array(scores, float)


@dataclasses.dataclass(frozen=True)
class Comparison:
    """Recipes that share data, features and rules, and so may be compared."""

    title: str
    data: dict[str, Any]  # Of the runs' identities.
    recipes: list[SeedGroup]  # Each one's first student.
    baseline: str | None

    @property
    def benchmark(self) -> type[Benchmark]:
        return reported_as(self.data["dataset"])

    @property
    def results(self) -> dict[str, Any]:
        return self.recipes[0].runs[0].results

    @property
    def groups(self) -> list[SeedGroup]:
        """The recipes, each pair followed by its ensemble."""
        both = ((g, SeedGroup(f"{g.label} (ensemble)", g.runs, "ensemble")) for g in self.recipes)
        return [group for pair in both for group in pair[: 1 + pair[0].is_pair]]

    @property
    def roles(self) -> list[str]:
        """The ID split and the OOD split, of those that have scores."""
        scored = list(self.results["scores"])
        return [s for s in self.benchmark.roles_among(scored) if s in scored] or scored[:1]

    @property
    def tests(self) -> list[str]:
        """The splits to be judged by. A benchmark has one, and a user's own data any number."""
        own = [s for s in self.splits if s not in NOT_TESTS and self.benchmark.shifted is None]
        return own or self.roles[-1:]

    @functools.cached_property
    def ood(self) -> list[str]:
        """Those of them that are declared out of distribution, or whose priors prove to be."""
        if self.benchmark.shifted is not None:
            return self.tests * self.benchmark.shifted
        declared, inside = self.results.get("ood", []), self.questions(self.roles[0])
        return [
            split
            for split in self.tests
            if split in declared or shift.priors_differ(inside, self.questions(split))
        ]

    @property
    def splits(self) -> list[str]:
        """Every scored split, the OOD one first."""
        return list(dict.fromkeys([*self.roles[::-1], *self.results["scores"]]))

    @property
    def headline(self) -> str:
        return self.benchmark.task.headline

    def questions(self, split: str) -> Columns:
        return self.recipes[0].runs[0].outcomes(split).questions


def _find(paths: Iterable[str | Path], notices: list[str]) -> list[FinishedRun]:
    runs = {}
    for path in (local(path).resolve() for path in paths):
        records = sorted(path.rglob("run.json"))
        if not records:
            raise UserError(f"{path} holds no run. Give a run folder, or a study's.")
        for folder in (RunFolder(record.parent) for record in records):
            if folder.finished:
                runs[folder.path] = FinishedRun(folder)
            else:
                notices.append(f"{folder.path.relative_to(path.parent)} is unfinished: left out.")
        for failure in sorted(path.rglob("seed*.failed")):
            cause = failure.read_text("utf-8").partition("\n")[0]
            notices.append(f"{failure.relative_to(path.parent).with_suffix('')} failed: {cause}")
    return list(runs.values())


def _brief(value: Any) -> str:
    return storage.digest(value)[:6] if isinstance(value, dict) else format_value(value)


def _distinguished(names: list[str], settings: Sequence[dict[str, Any]]) -> list[str]:
    """Adds, to names that are alike, the settings in which they differ."""
    labels = []
    for name, own in zip(names, settings, strict=True):
        alike = [other for n, other in zip(names, settings, strict=True) if n == name]
        keys = [key for key in own if any(other.get(key) != own[key] for other in alike)]
        shown = (f"{k}={_brief(own[k])}" for k in keys)
        labels.append(f"{name} [{', '.join(shown)}]" if keys else name)
    return labels


def _recipes(runs: Sequence[FinishedRun], notices: list[str]) -> list[SeedGroup]:
    pools: dict[str, dict[int, FinishedRun]] = collections.defaultdict(dict)
    defaults = {k: v for run in runs for k, v in run.identity.defaults.items()}
    for run in runs:
        run.identity = run.identity.knowing(defaults)
        seeds = pools[storage.digest(run.identity.recipe)]
        if seeds.setdefault(seed := run.identity.config.seed, run) is not run:
            notices.append(f"{run.name} has seed {seed} twice; it counts once.")
    groups = [[seeds[seed] for seed in sorted(seeds)] for seeds in pools.values()]
    order = runs[0].study.get("rows", [])
    groups.sort(key=lambda group: [*order, group[0].name].index(group[0].name))
    labels = _distinguished([g[0].name for g in groups], [g[0].identity.recipe for g in groups])
    return list(map(SeedGroup, labels, groups))


def collect(
    paths: Iterable[str | Path], baseline: str | None = None
) -> tuple[list[Comparison], list[str]]:
    notices: list[str] = []
    alike = collections.defaultdict(list)
    for run in _find(paths, notices):
        if run.results["scores"]:
            alike[storage.digest(run.identity.data)].append(run)
    if not alike:
        raise UserError("No run there is finished and has scores. Finish one with its own command.")
    settings = [runs[0].identity.data for runs in alike.values()]
    titles = _distinguished([data["dataset"] for data in settings], settings)
    if len(titles) > len({data["dataset"] for data in settings}):
        notices.append(
            "Some runs differ in data, features or selection rule. They stand in separate "
            "sections, and are neither pooled nor compared."
        )
    sections = []
    for title, data, runs in zip(titles, settings, alike.values(), strict=True):
        chosen = baseline or runs[0].study.get("baseline")
        sections.append(Comparison(title, data, _recipes(runs, notices), chosen))
    known = [group.label for section in sections for group in section.groups]
    if baseline and baseline not in known:
        raise UserError(f"--baseline is {baseline!r}, and the rows are: {'; '.join(known)}.")
    return sections, notices
