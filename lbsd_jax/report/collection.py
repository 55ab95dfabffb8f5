"""Finds runs, pools those that differ only by seed, and parts those that cannot be compared."""

import collections
import dataclasses
import functools
import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from lbsd_jax import columns
from lbsd_jax.benchmarks.base import Benchmark, reported_as
from lbsd_jax.columns import Columns
from lbsd_jax.config import format_value
from lbsd_jax.data.prepared import NOT_TESTS
from lbsd_jax.errors import UserError
from lbsd_jax.evaluation import collapse
from lbsd_jax.evaluation.outcomes import Outcomes
from lbsd_jax.io import storage
from lbsd_jax.io.paths import local
from lbsd_jax.runs.folder import STUDY_FORMAT, RunFolder
from lbsd_jax.runs.scores import ScoreFiles, features_in_words, variant_flags
from lbsd_jax.tasks.vqa.shortcuts import shift


class FinishedRun:
    """All that a report knows of one scoring of a run: its own, or a variant."""

    def __init__(self, folder: RunFolder, files: ScoreFiles) -> None:
        self.identity, self.results = folder.identity, files.results()
        self.variant = folder.changes_in(self.results)
        # An earlier release wrote a variant over the results. Estimated priors only added to them.
        if files is folder.scores and "logit_adjustment" not in self.variant:
            self.variant = {}
        self._files, self.examples = files, files.examples
        self.outcomes = functools.cache(self._outcomes)
        self.history, self.statistics = folder.metrics, folder.statistics
        path, students = folder.path.parent.parent.parent / "study.json", self.results["students"]
        self.study = storage.read_versioned(path, STUDY_FORMAT) if path.exists() else {}
        name = students[0] if len(students) == 1 else f"LBSD {','.join(students)}"
        if teacher := self.identity.teacher:
            name += f" on {','.join(teacher['students'])}"
        self.name = folder.path.parent.name if self.study else name

    def _outcomes(self, split: str) -> Outcomes:
        outcomes = self._files.outcomes(split)
        clusters = columns.factorize(outcomes.questions["cluster"])[0]  # Older runs have names.
        return outcomes._replace(questions=outcomes.questions | {"cluster": clusters})

    @functools.cached_property
    def diagnosis(self) -> dict[str, dict[str, Any]]:
        """Its `collapse` and `trade_off`, from the details, since older results lack them."""
        return collapse.diagnose({split: self.outcomes(split) for split in self.results["scores"]})


@dataclasses.dataclass(frozen=True)
class SeedGroup:
    """One model of one recipe, over its seeds."""

    label: str
    runs: list[FinishedRun]
    model: str = "student_1"

    @property
    def is_pair(self) -> bool:
        return len(self.runs[0].results["students"]) == 2

    @property
    def variant(self) -> dict[str, Any]:
        """The settings that it was evaluated with, where they are not those of its training."""
        return self.runs[0].variant

    def diagnosed(self, kind: str) -> dict[int, Any]:
        """Returns, by seed, the signs of a `collapse` or what a `trade_off` gave up."""
        entries = {run.identity.config.seed: run.diagnosis.get(kind, {}) for run in self.runs}
        return {seed: entry[self.model] for seed, entry in entries.items() if self.model in entry}

    @property
    def collapsed(self) -> bool:
        """One collapsed seed is enough, since its score is in the mean."""
        return bool(self.diagnosed("collapse"))

    @property
    def mark(self) -> str:
        """What follows its name wherever its scores are shown."""
        count = len(self.diagnosed("collapse"))
        if count == len(self.runs):
            return " (collapsed)"
        return f" (collapsed in {count} of {len(self.runs)} seeds)" if count else ""

    @property
    def marked(self) -> str:
        return self.label + self.mark

    def shares_seeds(self, other: "SeedGroup") -> bool:
        """Runs of one seed see the same batches, so they are compared as pairs."""
        ours, theirs = ([run.identity.config.seed for run in g.runs] for g in (self, other))
        return ours == theirs

    def recorded(self, split: str, name: str) -> list[float]:
        """Returns each seed's figure as results.json has it, which is rounded."""
        return [run.results["scores"][split][self.model][name] for run in self.runs]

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
    recipes: list[SeedGroup]  # Each one's first student. Variants come last.
    baseline: str | None
    # Variants that add a column of estimated priors, and whose scores are their runs' own.
    estimates: Sequence[SeedGroup] = ()

    @property
    def trained(self) -> list[SeedGroup]:
        """The recipes without their variants, unless nothing else is there."""
        return [group for group in self.recipes if not group.variant] or self.recipes

    @property
    def baseline_group(self) -> SeedGroup:
        """The row that was named, or else the first. A variant is only ever it by its name."""
        named = [group for group in self.groups if self.baseline in (group.label, group.marked)]
        named += [group for group in self.trained if group.runs[0].name == self.baseline]
        return (named or self.trained)[0]

    @property
    def features_note(self) -> str:
        """A sentence on features that were not imported, as the papers' were. Else it is empty."""
        extractor = self.data.get("extractor")
        if extractor is None or extractor["kind"] == "imported":
            return ""
        return f"The features are {features_in_words(extractor)}."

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


def _scorings(folder: RunFolder, name: Path, notices: list[str]) -> list[FinishedRun]:
    """Returns a finished run's own scoring, and then its variants."""
    own, *variants = (FinishedRun(folder, files) for files in (folder.scores, *folder.variants()))
    if own.variant:
        notices.append(
            f"{name} has only the scores of --{' --'.join(variant_flags(own.variant))}, so its "
            "own row lacks this seed. Running `lbsd evaluate` on it brings its own scores back."
        )
    return [own, *(variant for variant in variants if variant.variant != own.variant)]


def _is_outdated(failure: Path) -> bool:
    """Tells whether a run that failed in its study has been finished since."""
    results = RunFolder(failure.with_suffix("")).scores.results_file
    return results.exists() and results.stat().st_mtime > failure.stat().st_mtime


def _find(paths: Iterable[str | Path], notices: list[str]) -> list[FinishedRun]:
    """Returns the finished runs. Notices go on the page, so they hold no path of this machine."""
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
            if not _is_outdated(failure):
                name = failure.relative_to(path.parent).with_suffix("")
                notices.append(f"{name} failed. The cause is in {failure.name}, beside its folder.")
    return [run for scorings in runs.values() for run in scorings]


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
    for name, own in zip(names, settings, strict=True):
        alike = [other for n, other in zip(names, settings, strict=True) if n == name]
        keys = [key for key in own if any(other.get(key) != own[key] for other in alike)]
        shown = (f"{k}={_brief(own[k])}" for k in keys)
        label = f"{name} [{', '.join(shown)}]" if keys else name
        labels.append(f"{label} #{len(labels) + 1}" if label in labels else label)
    return labels


def _recipes(runs: Sequence[FinishedRun], notices: list[str]) -> list[SeedGroup]:
    """Pools seeds. Each variant gets a row of its own, after all the rows as they were trained."""
    defaults = {k: v for run in runs for k, v in run.identity.defaults.items()}
    known_weights: dict[str, str] = {}  # By recipe, for older runs, which did not record theirs.
    for run in runs:
        run.identity = run.identity.knowing(defaults)
        if run.identity.weights:
            known_weights.setdefault(storage.digest(run.identity.recipe), run.identity.weights)

    recipes: dict[str, dict[str, Any]] = {}
    names: dict[str, str] = {}
    pools: dict[tuple[str, str], dict[int, FinishedRun]] = collections.defaultdict(dict)
    for run in runs:
        recipe = run.identity.recipe
        if weights := run.identity.weights or known_weights.get(storage.digest(recipe)):
            recipe["pretrained weights"] = weights[:6]
        key = storage.digest(recipe)
        recipes[key] = recipe
        names.setdefault(key, run.name)
        seeds = pools[key, ", ".join(variant_flags(run.variant))]
        if seeds.setdefault(seed := run.identity.config.seed, run) is not run:
            notices.append(f"{run.name} has seed {seed} twice; it counts once.")

    order = runs[0].study.get("rows", [])
    keys = sorted(recipes, key=lambda key: [*order, names[key]].index(names[key]))
    labels = _distinguished([names[key] for key in keys], [recipes[key] for key in keys])
    groups = []
    for key, variant in sorted(pools, key=lambda pool: (bool(pool[1]), keys.index(pool[0]))):
        label, seeds = labels[keys.index(key)], pools[key, variant]
        if variant:
            label += f" [evaluated with {variant}]"
        groups.append(SeedGroup(label, [seeds[seed] for seed in sorted(seeds)]))
    return groups


def _graded_alike(first: FinishedRun, second: FinishedRun) -> bool:
    """Tells whether two runs on the same data give the same answers the same marks.

    A run keeps the marking that it began with, and a later release may have corrected that.
    """
    for split in first.results["scores"].keys() & second.results["scores"].keys():
        ours, theirs = first.outcomes(split), second.outcomes(split)
        if not np.array_equal(ours.questions["question_id"], theirs.questions["question_id"]):
            continue  # SQuAD's parts of dev depend on what a run was trained on.
        for key in ours.grades.keys() & theirs.grades.keys():
            same = ours.answers[key] == theirs.answers[key]
            if not np.allclose(ours.score(key)[same], theirs.score(key)[same]):
                return False
    return True


def _comparable(runs: Iterable[FinishedRun]) -> list[list[FinishedRun]]:
    """Parts runs into those that share data, features, rules and marking."""
    parts: list[list[FinishedRun]] = []
    for run in runs:
        for part in parts:
            if part[0].identity.data == run.identity.data and _graded_alike(part[0], run):
                part.append(run)
                break
        else:
            parts.append([run])
    return parts


def collect(
    paths: Iterable[str | Path], baseline: str | None = None
) -> tuple[list[Comparison], list[str]]:
    notices: list[str] = []
    alike = _comparable(run for run in _find(paths, notices) if run.results["scores"])
    if not alike:
        raise UserError("No run there is finished and has scores. Finish one with its own command.")
    settings = [runs[0].identity.data for runs in alike]
    titles = _distinguished([data["dataset"] for data in settings], settings)
    if len(titles) > len({data["dataset"] for data in settings}):
        notices.append(
            "Some runs differ in data, features, selection rule or marking. They stand in "
            "separate sections, and are neither pooled nor compared."
        )
    sections = []
    for title, data, runs in zip(titles, settings, alike, strict=True):
        chosen = baseline or runs[0].study.get("baseline")
        groups = _recipes(runs, notices)
        estimates = [group for group in groups if list(group.variant) == ["estimate_priors"]]
        recipes = [group for group in groups if group not in estimates]
        sections.append(Comparison(title, data, recipes, chosen, estimates))
    known = [group.label for section in sections for group in section.groups]
    marked = [group.marked for section in sections for group in section.groups]
    if baseline and baseline not in known + marked:
        raise UserError(f"--baseline is {baseline!r}, and the rows are: {'; '.join(known)}.")
    return sections, notices
