"""The one analysis of runs and of outside models: from `Outcomes` to figures and verdicts."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from lbsd_jax import columns
from lbsd_jax.analysis import comparisons, statistics, uncertainty
from lbsd_jax.analysis.comparisons import Comparison
from lbsd_jax.analysis.controls.priors import types_are_coarse
from lbsd_jax.analysis.diagnosis import Diagnosis, breakdown, changes, diagnose, worst
from lbsd_jax.analysis.models import Design, Model
from lbsd_jax.analysis.statistics import Gain, Interval
from lbsd_jax.analysis.uncertainty import Calibrated, Correction
from lbsd_jax.analysis.verdicts import Verdict, Verdicts, judge
from lbsd_jax.columns import Columns
from lbsd_jax.scoring.outcomes import BOUND, CONTROL, DEBIASED, PASSES, WRITTEN, Grades, Key

RULES = ("normalised", "extracted")  # Looser than the official one.


@dataclass(frozen=True)
class SplitAnalysis:
    """One split's results. The fields after `groups` go by model, where they apply."""

    about: dict[str, Any]  # How many questions, images, question types and pairs it has.
    has_priors: bool  # Whether its questions have types, and pictures: VQA, and no text task.
    comparisons: list[Comparison]
    scores: dict[Key, dict[str, Interval]] = field(
        default_factory=dict
    )  # By figure, within each key.
    groups: dict[str, list[dict[str, Any]]] = field(default_factory=dict)  # By column.
    by_seed: dict[str, dict[str, np.ndarray]] = field(default_factory=dict)  # Each seed's figures.
    diagnosis: dict[str, Diagnosis] = field(default_factory=dict)
    verdicts: dict[str, Verdicts] = field(default_factory=dict)
    failed: dict[str, dict[str, int]] = field(default_factory=dict)  # Failed calls, by pass.
    changes: dict[str, dict[str, Any]] = field(default_factory=dict)
    worst: dict[str, list[dict[str, Any]]] = field(default_factory=dict)
    theorem: dict[str, dict[str, float | None]] = field(default_factory=dict)
    calibration: dict[str, Calibrated] = field(default_factory=dict)
    corrections: dict[str, dict[str, Correction]] = field(default_factory=dict)

    @property
    def controls(self) -> list[str]:
        return [name for mode, name in self.scores if mode == CONTROL]

    def comparison(self, first: str, second: str) -> Comparison | None:
        """Returns two models' comparison on all questions, by the rule that verdicts use."""
        wholes = (pair for pair in reversed(self.comparisons) if not pair.subset)
        return next((p for p in wholes if {p.model, p.against} == {first, second}), None)


@dataclass(frozen=True)
class Analysis:
    """All results. The models go by their labels, and so do the fields after `splits`."""

    design: Design
    models: dict[str, Model]
    splits: dict[str, SplitAnalysis]
    across: dict[str, dict[str, float]] = field(default_factory=dict)
    balance: dict[str, dict[str, Interval]] = field(default_factory=dict)
    leads: dict[str, dict[str, Gain]] = field(default_factory=dict)

    @property
    def judged(self) -> list[Model]:
        """The models that were diagnosed, and not only scored."""
        return [model for model in self.models.values() if not model.scores_only]

    def controls(self, split: str) -> list[str]:
        """Returns the controls to show. Without training's priors, the prior is a held-out one."""
        twin = "" if self.design.priors_from == "train" else "held_out_prior"
        return [name for name in self.splits[split].controls if name != twin]

    def ranked(self, split: str) -> list[Model]:
        """Returns the judged models whose replies could be read, the highest score first."""
        models = [model for model in self.judged if not model.is_unscored(split)]
        return sorted(models, key=lambda model: -self.final_score(split, model.label).value)

    def score(self, split: str, label: str, mode: str = DEBIASED) -> Interval:
        """Returns the headline figure of a model or a control."""
        return self.splits[split].scores[mode, label][self.design.headline]

    def final_score(self, split: str, label: str) -> Interval:
        """Returns a model's headline figure once its wording is set aside, as verdicts take it."""
        has_wording = ("extracted", label) in self.splits[split].scores
        return self.score(split, label, "extracted" if has_wording else DEBIASED)


def _intervals(design: Design, questions: Columns, grades: Grades) -> dict[str, Interval]:
    shares, clusters = design.shares(questions, grades), questions["cluster"]
    return {figure: statistics.interval(share, clusters) for figure, share in shares.items()}


def _scores(design: Design, model: Model, split: str) -> Iterator[tuple[Key, dict[str, Interval]]]:
    """Yields a model's figures in each of its modes, and under each looser rule."""
    for mode in model.modes(split):
        questions, grades = model.first(split).questions, model.grades(split, mode)
        answered = model.answered(split, mode)
        if mode != DEBIASED and not answered.all():  # A failed probe says nothing about the image.
            questions = columns.take(questions, answered)
            grades = {name: values[:, answered] for name, values in grades.items()}
        if columns.length(questions):
            yield (mode, model.label), _intervals(design, questions, grades)
        for rule in RULES if mode == DEBIASED and "normalised" in grades else ():
            by_rule = {"score": grades[rule], "answered": answered}
            yield (rule, model.label), _intervals(design, questions, by_rule)


def _about(questions: Columns, pairs: np.ndarray) -> dict[str, Any]:
    about: dict[str, Any] = {"questions": columns.length(questions), "images": None}
    if "image_id" in questions:
        about["images"] = len(set(questions["image_id"].tolist()))
    if "is_common" in questions:
        about["question_types"] = len(set(questions["question_type"].tolist()))
        about["types_are_coarse"] = types_are_coarse(questions)
    return about | {"pairs": len(pairs)}


def _analyze_split(models: Sequence[Model], design: Design, split: str) -> SplitAnalysis:
    judged = [model for model in models if not model.scores_only]
    pairs = design.pairs.get(split, np.zeros((0, 2), int))
    questions = models[0].first(split).questions
    has_priors, compared = "is_common" in questions, comparisons.compare(design, split)
    result = SplitAnalysis(_about(questions, pairs), has_priors, compared)
    grouping, count = design.groups.get(split, {}), columns.length(questions)
    # Without groups, the worst of a test is all of it.
    whole = {"questions": np.full(count, "all")} if split in design.tests else {}
    by_group = {
        column: breakdown(judged, split, column, cells, design.has_photo)
        for column, cells in (grouping or whole).items()
    }
    result.groups.update({column: by_group[column] for column in grouping})
    for outcomes in (model.first(split) for model in models):  # An older run has fewer controls.
        for key, grades in outcomes.grades.items():
            if key[0] in (CONTROL, BOUND) and key not in result.scores:
                result.scores[key] = _intervals(design, outcomes.questions, grades)
    # With a training file, the other audited images' labels are no part of a blind guess.
    rivals = [name for name in result.controls if name != "held_out_prior"]
    for model in models:
        result.scores.update(_scores(design, model, split))
        shares = design.shares_of(model, split)
        result.by_seed[model.label] = {figure: share.by_seed for figure, share in shares.items()}
    for model in judged:
        label, outcomes = model.label, model.first(split)
        result.diagnosis[label] = {} if model.is_unscored(split) else diagnose(model, split, pairs)
        result.verdicts[label] = judge(result.diagnosis[label], rivals)
        if model.is_unread(split):  # Marks tell which replies are wrong, but not what they say.
            result.verdicts[label] = result.verdicts[label]._replace(leans_on_prior=Verdict())
        passes = [mode for mode in PASSES if mode in model.modes(split)]
        result.failed[label] = {v: int(np.sum(~model.answered(split, v))) for v in passes}
        if (WRITTEN, model.name) in outcomes.answers:
            result.changes[label] = changes(model, split)
            if calibrated := uncertainty.calibration_of(model, split):
                result.calibration[label] = calibrated
        if model.corrections and split in design.tests:
            result.corrections[label] = uncertainty.judge_corrections(model, design, split)
        if has_priors:
            result.worst[label] = worst(by_group, label, count)
        if "gu" in outcomes.signals and split in design.roles:
            result.theorem[label] = uncertainty.theorem(model.outcomes(split))
    return result


def analyze(models: Sequence[Model], design: Design) -> Analysis:
    """Returns the models' scores, controls, breakdowns, comparisons and verdicts, unrounded."""
    splits = {split: _analyze_split(models, design, split) for split in design.splits}
    analysis = Analysis(design, {model.label: model for model in models}, splits)
    for model in models:
        if design.across:
            figures = {}
            for split, result in splits.items():
                scores = result.scores[DEBIASED, model.label]
                figures[split] = {name: score.value for name, score in scores.items()}
            analysis.across[model.label] = design.across(figures)
        if design.totals:
            outcomes = model.first(design.tests[0])
            totals = design.totals(outcomes.questions, outcomes.grades[DEBIASED, model.name])
            analysis.across.setdefault(model.label, {}).update(totals)
        if len(design.roles) == 2:
            analysis.balance[model.label] = comparisons.balance(design, model)
    if design.tests_seeing:
        analysis.leads.update(comparisons.leads(design, analysis.judged))
    return analysis
