"""Finds runs, pools those that differ only by seed, and parts those that cannot be compared."""

import collections
import functools
import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from lbsd_jax.analysis import summary
from lbsd_jax.analysis.models import Model
from lbsd_jax.benchmarks.base import reported_as
from lbsd_jax.columns import Columns
from lbsd_jax.config import format_value
from lbsd_jax.data.prepared import NOT_TESTS
from lbsd_jax.errors import UserError
from lbsd_jax.io import storage
from lbsd_jax.io.paths import local
from lbsd_jax.scoring.outcomes import Outcomes
from lbsd_jax.training.runs import migrate, scores
from lbsd_jax.training.runs.folder import STUDY_FORMAT, RunFolder
from lbsd_jax.training.runs.scores import ScoreFiles, variant_remark


class FinishedRun:
    """All that a report knows of one scoring of a run: its own, or a variant."""

    def __init__(self, folder: RunFolder, files: ScoreFiles) -> None:
        self.identity, self.results = folder.identity, files.results()
        self.variant = folder.changes_in(self.results)
        if files is folder.scores:
            self.variant = migrate.overwriting(self.variant)
        self._files, self.examples = files, files.examples
        self.history, self.statistics = folder.metrics, folder.statistics
        path, students = folder.path.parent.parent.parent / "study.json", self.results["students"]
        self.study = storage.read_versioned(path, STUDY_FORMAT) if path.exists() else {}
        name = students[0] if len(students) == 1 else f"LBSD {','.join(students)}"
        if teacher := self.identity.teacher:
            name += f" on {','.join(teacher['students'])}"
        self.name = folder.path.parent.name if self.study else name

    @functools.cached_property
    def splits(self) -> dict[str, Outcomes]:
        return migrate.upgrade_outcomes(self._files, self.results)


class SeedGroup(Model):
    """One model of one row, over its seeds."""

    plain: "SeedGroup | None"

    def __init__(self, label: str, runs: Sequence[FinishedRun], name: str = "student_1") -> None:
        seeds = {run.identity.config.seed: run.splits for run in runs}
        curves = [run.results.get("adjustment_curve", {}).get(name) for run in runs]
        super().__init__(label, seeds, name, curves=[curve for curve in curves if curve])
        self.runs, self.config = runs, runs[0].identity.config
        self.variant = runs[0].variant  # The settings of its scoring that were not its training's.
        self.is_renamed = False
        self.is_pair = len(self.config.students) == 2
        # A variant with estimated priors adds a column, and otherwise has its run's scores.
        self.scores_only = name == "ensemble" or list(self.variant) == ["estimate_priors"]

    @property
    def is_plain(self) -> bool:
        """Whether it does nothing about the prior."""
        alone = self.config.students == ("plain",) and self.config.use_images
        return alone and not (self.config.random_image_weight or self.config.logit_adjustment)


class Section:
    """Rows that share data, features and rules, and so may be compared."""

    def __init__(self, title: str, groups: Sequence[SeedGroup], baseline: str | None) -> None:
        self.title, self._baseline = title, baseline
        self.rows = [group for group in groups if not group.scores_only]  # Variants come last.
        self.estimates = [group for group in groups if group.scores_only]
        self.trained = [group for group in self.rows if not group.variant] or self.rows
        self.groups = []  # Each row's first student, and after a pair's, its ensemble.
        for group in self.rows:
            for other in reversed(self.trained):
                if other.is_plain and other.config.backbone == group.config.backbone:
                    group.plain = other
            self.groups.append(group)
            if group.is_pair:
                self.groups.append(SeedGroup(f"{group.label} (ensemble)", group.runs, "ensemble"))
        self.runs = [run for group in self.rows for run in group.runs]
        self.data, self.results = self.runs[0].identity.data, self.runs[0].results
        self.benchmark = reported_as(self.data["dataset"])

        scored = list(self.results["scores"])
        # The ID split and the OOD split. A user's own data may have any number of tests.
        self.roles = [s for s in self.benchmark.roles_among(scored) if s in scored] or scored[:1]
        self.splits = list(dict.fromkeys([*reversed(self.roles), *scored]))
        self.tests = [split for split in self.splits if split not in NOT_TESTS]
        if self.benchmark.shifted is not None or not self.tests:
            self.tests = self.roles[-1:]
        self.main_splits = list(dict.fromkeys([*self.roles[:-1], *self.tests]))

    @property
    def baseline_group(self) -> SeedGroup:
        """The row that was named, or else plain, or the first. A variant must be named."""
        named = [group for group in self.groups if self._baseline in (group.label, group.marked)]
        named += [group for group in self.trained if group.runs[0].name == self._baseline]
        plain = [group for group in self.trained if group.is_plain]
        return (named or plain or self.trained)[0]

    @property
    def features_note(self) -> str:
        """A sentence on features that were not imported, as the papers' were. Else it is empty."""
        extractor = self.data.get("extractor")
        if extractor is None or extractor["kind"] == "imported":
            return ""
        return f"The features are {scores.features_in_words(extractor)}."

    def is_ood(self, split: str) -> bool:
        """Tells whether a test is declared out of distribution, or its priors prove to be."""
        if self.benchmark.shifted is not None:
            return self.benchmark.shifted
        if split in self.results.get("ood", []):
            return True
        return summary.prior_shift(self.questions(self.roles[0]), self.questions(split)) > 0

    def questions(self, split: str) -> Columns:
        return self.runs[0].splits[split].questions


def _scorings(folder: RunFolder, name: Path, notices: list[str]) -> list[FinishedRun]:
    """Returns a finished run's own scoring, and then its variants."""
    run, *variants = (FinishedRun(folder, files) for files in (folder.scores, *folder.variants()))
    if run.variant:
        notices.append(
            f"{name} has only the scores of --{' --'.join(scores.variant_flags(run.variant))}, so "
            "its own row lacks this seed. Running “lbsd evaluate” on it brings its own scores back."
        )
    return [run, *(other for other in variants if other.variant != run.variant)]


def _find(paths: Iterable[str | Path], notices: list[str]) -> list[FinishedRun]:
    """Returns the scored runs. Notices go on the page, so they hold no path of this machine."""
    runs = {}
    for path in (local(path).resolve() for path in paths):
        records = sorted(path.rglob("run.json"))
        if not records:
            raise UserError(f"{path} holds no run. Give a run folder, or a study's.")
        for folder in (RunFolder(record.parent) for record in records):
            name = folder.path.relative_to(path.parent)
            if not folder.finished:
                notices.append(f"{name} is unfinished: left out.")
            elif folder.path not in runs:
                runs[folder.path] = _scorings(folder, name, notices)
        for failure in sorted(path.rglob("seed*.failed")):
            results = RunFolder(failure.with_suffix("")).scores.results_file  # If finished since.
            if not results.exists() or results.stat().st_mtime <= failure.stat().st_mtime:
                name = failure.relative_to(path.parent).with_suffix("")
                notices.append(f"{name} failed. The cause is in {failure.name}, beside its folder.")
    return [run for scorings in runs.values() for run in scorings if run.results["scores"]]


def _brief(value: Any) -> str:
    """Returns a setting as a label shows it. Of a path, that is only the last name."""
    if isinstance(value, dict):
        return storage.digest(value)[:6]
    if isinstance(value, tuple | list):
        return ",".join(map(_brief, value))
    if isinstance(value, str):
        value = re.split(r"[/\\]", value.rstrip("/\\"))[-1]
    return format_value(value)


def _distinguished(names: list[str], settings: Sequence[dict[str, Any]]) -> list[str]:
    """Adds, to names that are alike, the settings in which they differ."""
    labels: list[str] = []
    for name, values in zip(names, settings, strict=True):
        alike = [other for n, other in zip(names, settings, strict=True) if n == name]
        keys = [key for key in values if any(other.get(key) != values[key] for other in alike)]
        shown = (f"{key}={_brief(values[key])}" for key in keys)
        label = f"{name} [{', '.join(shown)}]" if keys else name
        labels.append(f"{label} #{len(labels) + 1}" if label in labels else label)
    return labels


def _rows(runs: Sequence[FinishedRun], notices: list[str]) -> list[SeedGroup]:
    """Pools seeds. Each variant gets a row of its own, after all the rows as they were trained."""
    defaults = {k: v for run in runs for k, v in run.identity.defaults.items()}
    for run in runs:
        run.identity = run.identity.knowing(defaults)
    identities = [(run.identity.training, run.identity.weights) for run in runs]

    settings: dict[str, dict[str, Any]] = {}
    names: dict[str, str] = {}
    pools: dict[tuple[str, str], dict[int, FinishedRun]] = collections.defaultdict(dict)
    for run, weights in zip(runs, migrate.weights_of(identities), strict=True):
        values = run.identity.training
        if weights:
            values["pretrained weights"] = weights[:6]
        key = storage.digest(values)
        settings[key] = values
        names.setdefault(key, run.name)
        seeds = pools[key, variant_remark(run.variant)]
        seed = run.identity.config.seed
        if seeds.setdefault(seed, run) is not run:
            notices.append(f"{run.name} has seed {seed} twice; it counts once.")

    order = runs[0].study.get("rows", [])
    keys = sorted(settings, key=lambda key: [*order, names[key]].index(names[key]))
    labels = _distinguished([names[key] for key in keys], [settings[key] for key in keys])
    groups = []
    for key, variant in sorted(pools, key=lambda pool: (bool(pool[1]), keys.index(pool[0]))):
        label, seeds = labels[keys.index(key)] + variant, pools[key, variant]
        groups.append(SeedGroup(label, [seeds[seed] for seed in sorted(seeds)]))
    return groups


def _are_comparable(first: FinishedRun, second: FinishedRun) -> bool:
    """Tells whether two runs share data, features and rules, and mark the same answers alike.

    A run keeps the marking that it began with, and a later release may have corrected that.
    """
    if first.identity.data != second.identity.data:
        return False
    for split in first.results["scores"].keys() & second.results["scores"].keys():
        one, other = first.splits[split], second.splits[split]
        if not np.array_equal(one.questions["question_id"], other.questions["question_id"]):
            continue  # SQuAD's parts of dev depend on what a run was trained on.
        for key in one.grades.keys() & other.grades.keys():
            same = one.answers[key] == other.answers[key]
            if not np.allclose(one.score(key)[same], other.score(key)[same]):
                return False
    return True


def _rename(groups: Sequence[SeedGroup], names: Mapping[str, str]) -> None:
    labels = [group.label for group in groups]
    for row, name in names.items():
        if row not in labels or not name or name in labels or [*names.values()].count(name) > 1:
            raise UserError(
                f"--name is {row}={name}. Write ROW=NAME, with a new name and one of the rows: "
                f"{'; '.join(labels)}."
            )
    for group in groups:
        group.is_renamed, group.label = group.label in names, names.get(group.label, group.label)


def collect(
    paths: Iterable[str | Path], baseline: str | None = None, names: Mapping[str, str] | None = None
) -> tuple[list[Section], list[str]]:
    """Returns the sections of the runs under these paths, and notices of what was left out."""
    notices: list[str] = []
    alike: list[list[FinishedRun]] = []
    for run in _find(paths, notices):
        if part := next((part for part in alike if _are_comparable(part[0], run)), None):
            part.append(run)
        else:
            alike.append([run])
    if not alike:
        raise UserError("No run there is finished and has scores. Finish one with its own command.")
    settings = [runs[0].identity.data for runs in alike]
    titles = _distinguished([data["dataset"] for data in settings], settings)
    if len(titles) > len({data["dataset"] for data in settings}):
        notices.append(
            "Some runs differ in data, features, selection rule or marking. They stand in "
            "separate sections, and are neither pooled nor compared."
        )
    sections, rows, names = [], [_rows(runs, notices) for runs in alike], names or {}
    _rename([group for groups in rows for group in groups], names)
    baseline = names.get(baseline or "", baseline)
    for title, runs, groups in zip(titles, alike, rows, strict=True):
        sections.append(Section(title, groups, baseline or runs[0].study.get("baseline")))
    groups = [group for section in sections for group in section.groups]
    if baseline and not any(baseline in (group.label, group.marked) for group in groups):
        known = "; ".join(group.label for group in groups)
        raise UserError(f"--baseline is {baseline!r}, and the rows are: {known}.")
    return sections, notices
