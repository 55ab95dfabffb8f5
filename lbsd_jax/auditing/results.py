"""audit.json: every figure of an audit, from which its sentences and its page are made."""

import collections
import itertools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from lbsd_jax import columns
from lbsd_jax.auditing import diagnosis, groups
from lbsd_jax.auditing.evidence import PASSES, SEEN
from lbsd_jax.auditing.marking import Marked, Scores
from lbsd_jax.benchmarks.vqa import VqaBenchmark
from lbsd_jax.evaluation import statistics
from lbsd_jax.evaluation.statistics import Gain, Share
from lbsd_jax.tasks.vqa import ceiling

FORMAT = 1
RULES = ("normalised", "extracted")  # Looser than the official one.
Results = dict[str, Any]


def _stored(gain: Gain) -> dict[str, float | None]:
    margin = None if gain.margin is None else round(gain.margin, 2)
    return {"value": round(gain.gain, 2), "margin": margin, "p": gain.p}


def _graded(split: Marked) -> dict[tuple[str, str], Scores]:
    """Returns each question's score, by section and model."""
    found = {key: own.official for key, own in split.marks.items()}
    for (view, model), own in split.marks.items():
        found |= {(rule, model): getattr(own, rule) for rule in RULES if view == SEEN}
    return found | {("controls", name): own for name, own in split.controls.items()}


def _comparisons(split: Marked, models: Sequence[str]) -> list[dict[str, Any]]:
    pairs = [(later, first) for first, later in itertools.combinations(models, 2)]
    found: list[dict[str, Any]] = [{"model": a, "against": b} for a, b in pairs]
    for rule in ("official", "extracted"):
        shares = {model: Share(getattr(split.marks[SEEN, model], rule)) for model in models}
        gains = [split.estimate(shares[a], shares[b]) for a, b in pairs]
        for entry, gain, p in zip(found, gains, statistics.holm([g.p for g in gains]), strict=True):
            entry[rule] = _stored(gain._replace(p=p))
    return found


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
    """Returns the sections of audit.json, each by split and then by model."""
    first = next(iter(splits.values()))
    found: dict[str, Any] = collections.defaultdict(dict, {k: {} for k in (*PASSES, *RULES)})
    for name, split in splits.items():
        for (section, model), scores in _graded(split).items():
            figures = split.scorer.summarize(split.truth, {"score": scores})
            found[section].setdefault(name, {})[model] = figures
            shares = split.scorer.shares(split.truth, {"score": scores}).items()
            margins = {key: _stored(split.estimate(share))["margin"] for key, share in shares}
            found["margins"].setdefault(section, {}).setdefault(name, {})[model] = margins
        rows, grouped = _paired_rows(split, pairs), groups.columns_to_group_by(split.truth, by)
        found["splits"][name] = _about(split, rows)
        found["comparisons"][name] = _comparisons(split, models)
        found["groups"][name] = {c: groups.breakdown(split, c, models) for c in grouped}
        for model in models:
            own = {
                "diagnosis": {k: _stored(v) for k, v in diagnosis.diagnose(split, model, rows)},
                "changes": groups.changes(split.marks[SEEN, model]),
                "worst": groups.worst(split, model, grouped, has_photo),
            }
            for section, value in own.items():
                found[section].setdefault(name, {})[model] = value
    for model in models:
        exact = {
            name: split.scorer.shares(split.truth, {"score": split.marks[SEEN, model].official})
            for name, split in splits.items()
        }
        means = {name: {k: 100 * v.mean for k, v in own.items()} for name, own in exact.items()}
        found["across"][model] = {k: round(v, 2) for k, v in benchmark.across(means).items()}
    about = {"benchmark": benchmark.title or None, "metric": first.scorer.metric}
    return {"format": FORMAT, **about, "models": models, **found}
