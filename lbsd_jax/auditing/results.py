"""audit.json: every figure of an audit, from which its sentences and its page are made."""

import collections
import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import PureWindowsPath
from typing import Any

import numpy as np

from lbsd_jax import columns
from lbsd_jax.auditing import diagnosis, groups
from lbsd_jax.auditing.evidence import PASSES, SEEN
from lbsd_jax.auditing.marking import Marked
from lbsd_jax.benchmarks.vqa import VqaBenchmark
from lbsd_jax.evaluation import statistics
from lbsd_jax.evaluation.outcomes import percent
from lbsd_jax.evaluation.statistics import Gain, Interval, Share
from lbsd_jax.tasks.vqa.shortcuts import ceiling

FORMAT = 1
RULES = ("normalised", "extracted")  # Looser than the official one.
Results = dict[str, Any]


def hundredths(value: float) -> float:
    """Rounds a percentage as the official scorers do."""
    return percent(np.array([value]), total=100)


def _without_folders(name: str) -> str:
    path = PureWindowsPath(name)  # It reads both kinds of slash.
    return path.name if path.root else name


def as_stored(value: Any, key: str = "") -> Any:
    """Returns results as audit.json has them: rounded, and without this machine's paths."""
    if isinstance(value, dict):
        return {name: as_stored(part, name) for name, part in value.items()}
    if isinstance(value, list):
        return [as_stored(part) for part in value]
    if isinstance(value, str) and key in ("image_id", "question_id"):
        return _without_folders(value)
    return hundredths(value) if isinstance(value, float) and key != "p" else value


def _measured(figure: Interval | Gain) -> dict[str, float | None]:
    """Only a difference is tested, and so has a p."""
    bounds, p = (figure.interval, figure.p) if isinstance(figure, Gain) else (figure, None)
    return bounds._asdict() | {"margin": bounds.margin, "p": p}


def _shares(split: Marked) -> Iterator[tuple[str, str, dict[str, Share], np.ndarray]]:
    """Yields a section, a model, its figures, and the clusters of the questions that count."""
    graded = {("controls", name): {"score": scores} for name, scores in split.controls.items()}
    for (view, model), marks in split.marks.items():
        if view == SEEN:
            graded[view, model] = marks.grades
            for rule in RULES:
                graded[rule, model] = {"score": getattr(marks, rule), "answered": marks.answered}
        elif (rows := marks.answered).any():  # A failed probe says nothing about the image.
            truth, grades = columns.take(split.truth, rows), columns.take(marks.grades, rows)
            yield view, model, split.scorer.shares(truth, grades), split.clusters[rows]
    for (section, model), grades in graded.items():
        yield section, model, split.scorer.shares(split.truth, grades), split.clusters


def _comparisons(split: Marked, models: Sequence[str]) -> list[dict[str, Any]]:
    """Compares each two models on the questions that both answered."""
    entries: list[dict[str, Any]] = []
    gains: dict[str, list[Gain]] = {"official": [], "extracted": []}
    for first, later in itertools.combinations(models, 2):
        pair = split.marks[SEEN, later], split.marks[SEEN, first]
        both = pair[0].answered & pair[1].answered
        entries.append({"model": later, "against": first, "questions": int(both.sum())})
        for rule in gains:
            gains[rule].append(split.difference(*(Share(getattr(m, rule), both) for m in pair)))
    for rule, tested in gains.items():
        corrected = statistics.holm([gain.p for gain in tested])
        for entry, gain, p in zip(entries, tested, corrected, strict=True):
            entry[rule] = _measured(gain._replace(p=p))
    return entries


def _failed(split: Marked, model: str) -> dict[str, int]:
    """Counts the questions without an answer, in each pass that the model made."""
    passes = [view for view in PASSES if (view, model) in split.marks]
    return {view: int(np.sum(~split.marks[view, model].answered)) for view in passes}


def _paired_rows(split: Marked, pairs: np.ndarray) -> diagnosis.Pairs:
    rows = {key: row for row, key in enumerate(split.truth["question_id"].tolist())}
    found = columns.mapped(lambda key: rows.get(key, -1), pairs, int)
    return found[(found >= 0).all(axis=1)]


def _about(split: Marked, pairs: diagnosis.Pairs) -> dict[str, Any]:
    truth = split.truth
    return {
        "questions": columns.length(truth),
        "images": len(set(truth["image_id"].tolist())) if "image_id" in truth else None,
        "question_types": len(set(truth["question_type"].tolist())),
        "types_are_coarse": ceiling.types_are_coarse(truth),
        "pairs": len(pairs),
    }


def measure(
    splits: Mapping[str, Marked],
    models: Sequence[str],
    benchmark: type[VqaBenchmark],
    pairs: np.ndarray,
    by: Sequence[str],
    has_photo: Callable[[str], bool],
) -> Results:
    """Returns the sections of audit.json, each by split and then by model, not yet rounded."""
    first = next(iter(splits.values()))
    found: dict[str, Any] = collections.defaultdict(dict, {k: {} for k in (*PASSES, *RULES)})
    for name, split in splits.items():
        for section, model, shares, clusters in _shares(split):
            intervals = {key: statistics.interval(share, clusters) for key, share in shares.items()}
            values, margins, bounds = (
                part.setdefault(name, {})
                for part in (
                    found[section],
                    found["margins"].setdefault(section, {}),
                    found["intervals"].setdefault(section, {}),
                )
            )
            values[model] = {key: figure.value for key, figure in intervals.items()}
            margins[model] = {key: figure.margin for key, figure in intervals.items()}
            bounds[model] = {key: [figure.low, figure.high] for key, figure in intervals.items()}
        rows = _paired_rows(split, pairs)
        grouped = groups.columns_to_group_by(split.truth, by, benchmark.title)
        found["splits"][name] = _about(split, rows)
        found["comparisons"][name] = _comparisons(split, models)
        found["groups"][name] = {c: groups.breakdown(split, c, models) for c in grouped}
        for model in models:
            own = {
                "diagnosis": {k: _measured(v) for k, v in diagnosis.diagnose(split, model, rows)},
                "changes": groups.changes(split.marks[SEEN, model]),
                "failed": _failed(split, model),
                "worst": groups.worst(split, model, grouped, has_photo),
            }
            for section, value in own.items():
                found[section].setdefault(name, {})[model] = value
    for model in models:
        scores = {name: found[SEEN][name][model] for name in splits}
        found["across"][model] = benchmark.across(scores)
    about = {"benchmark": benchmark.title or None, "metric": first.scorer.metric}
    return {"format": FORMAT, **about, "models": models, **found}
