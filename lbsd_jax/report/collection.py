"""Finds runs, pools those that differ only by seed, and parts those that cannot be compared."""

import collections
import dataclasses
import functools
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from lbsd_jax.columns import Columns
from lbsd_jax.config import format_value
from lbsd_jax.errors import UserError
from lbsd_jax.io import storage
from lbsd_jax.runs import folder as runs

# The splits in and out of distribution. VQA's are `holdout` and `test`.
_ROLES = {"vqa_v2": ("holdout", "val"), "squad": ("dev_id", "dev_ood"), "nli": ("matched", "hans")}


class FinishedRun:
    """A finished run, with its files read at most once."""

    def __init__(self, folder: runs.RunFolder) -> None:
        self.folder, self.results, self.seed = folder, folder.results(), folder.config.seed
        self.details = functools.cache(folder.details)


@dataclasses.dataclass(frozen=True)
class SeedGroup:
    """One model of one recipe, over its seeds."""

    label: str
    runs: list[FinishedRun]
    model: str = "student_1"

    @property
    def is_pair(self) -> bool:
        return len(self.runs[0].results["students"]) == 2

    def figures(self, split: str, name: str, section: str = "scores") -> list[float]:
        """Returns a figure of results.json for each seed, or nothing if the runs lack it."""
        found = (m.results[section].get(split, {}).get(self.model, {}).get(name) for m in self.runs)
        return [value for value in found if value is not None]

    def scores(self, split: str, view: str = "debiased") -> np.ndarray:
        """Returns [seeds, questions], in percent."""
        key = f"score/{view}/{self.model}"
        return 100 * np.stack([run.details(split)[key] for run in self.runs]).astype(float)


@dataclasses.dataclass(frozen=True)
class Comparison:
    """Recipes that share data, features and rules, and so may be compared."""

    title: str
    ground: dict[str, Any]
    recipes: list[SeedGroup]  # Each one's first student.
    baseline: str | None

    @property
    def results(self) -> dict[str, Any]:
        return self.recipes[0].runs[0].results

    @property
    def groups(self) -> list[SeedGroup]:
        """The recipes, each pair followed by its ensemble."""
        both = (
            (group, SeedGroup(f"{group.label} (ensemble)", group.runs, "ensemble"))
            for group in self.recipes
        )
        return [
            group for first, ensemble in both for group in (first, ensemble)[: 1 + first.is_pair]
        ]

    @property
    def roles(self) -> list[str]:
        """The ID split and the OOD split, of those that have scores."""
        scored = list(self.results["scores"])
        found = [s for s in _ROLES.get(self.ground["dataset"], ("holdout", "test")) if s in scored]
        return found or scored[:1]

    @property
    def splits(self) -> list[str]:
        """Every scored split, the OOD one first."""
        return list(dict.fromkeys([*self.roles[::-1], *self.results["scores"]]))

    @property
    def headline(self) -> str:
        return "f1" if self.ground["dataset"] == "squad" else "overall"

    def questions(self, split: str) -> Columns:
        return self.recipes[0].runs[0].details(split)


class Collection(NamedTuple):
    sections: list[Comparison]
    notices: list[str]


def _study_of(folder: runs.RunFolder) -> dict[str, Any]:
    path = folder.path.parent.parent.parent / "study.json"
    return storage.read_versioned(path, runs.STUDY_FORMAT) if path.exists() else {}


def _find(paths: Iterable[str | Path], notices: list[str]) -> list[FinishedRun]:
    members = {}
    for path in (Path(path).expanduser().resolve() for path in paths):
        records = sorted(path.rglob("run.json"))
        if not records:
            raise UserError(f"{path} holds no run. Give a run folder, or a study's.")
        for folder in (runs.RunFolder(record.parent) for record in records):
            if folder.finished:
                members[folder.path] = FinishedRun(folder)
            else:
                notices.append(
                    f"{folder.path.relative_to(path.parent)} is unfinished, and left out."
                )
        for failure in sorted(path.rglob("seed*.failed")):
            cause = failure.read_text("utf-8").partition("\n")[0]
            notices.append(f"{failure.relative_to(path.parent).with_suffix('')} failed: {cause}")
    return list(members.values())


def _name(run: FinishedRun) -> str:
    if _study_of(run.folder):
        return run.folder.path.parent.name
    students, teacher = run.results["students"], run.folder.record.get("teacher")
    name = students[0] if len(students) == 1 else f"LBSD {','.join(students)}"
    return name + (f" on {','.join(teacher['students'])}" if teacher else "")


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


def _recipes(members: Sequence[FinishedRun], notices: list[str]) -> list[SeedGroup]:
    pools: dict[str, dict[int, FinishedRun]] = collections.defaultdict(dict)
    for run in members:
        seeds = pools[storage.digest(run.folder.identity.recipe)]
        if seeds.setdefault(run.seed, run) is not run:
            notices.append(f"{_name(run)} has seed {run.seed} twice; it counts once.")
    groups = [[seeds[seed] for seed in sorted(seeds)] for seeds in pools.values()]
    order = _study_of(members[0].folder).get("rows", [])
    groups.sort(key=lambda group: [*order, _name(group[0])].index(_name(group[0])))
    labels = _distinguished(
        [_name(g[0]) for g in groups], [g[0].folder.identity.recipe for g in groups]
    )
    return list(map(SeedGroup, labels, groups))


def collect(paths: Iterable[str | Path], baseline: str | None = None) -> Collection:
    notices: list[str] = []
    grounds = collections.defaultdict(list)
    for run in _find(paths, notices):
        if run.results["scores"]:
            grounds[storage.digest(run.folder.identity.data)].append(run)
    if not grounds:
        raise UserError("No run there is finished and has scores. Finish one with its own command.")
    settings = [members[0].folder.identity.data for members in grounds.values()]
    titles = _distinguished([ground["dataset"] for ground in settings], settings)
    if len(titles) > len({ground["dataset"] for ground in settings}):
        notices.append(
            "Some runs differ in data, features or selection rule. They stand in separate "
            "sections, and are neither pooled nor compared."
        )
    sections = []
    for title, ground, members in zip(titles, settings, grounds.values(), strict=True):
        chosen = baseline or _study_of(members[0].folder).get("baseline")
        sections.append(Comparison(title, ground, _recipes(members, notices), chosen))
    known = [group.label for section in sections for group in section.groups]
    if baseline and baseline not in known:
        raise UserError(f"--baseline is {baseline!r}, and the rows are: {'; '.join(known)}.")
    return Collection(sections, notices)
