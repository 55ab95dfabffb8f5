"""A study's end: its report, and its scores beside those that the papers published."""

import collections
import csv
import statistics
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from lbsd_jax import console
from lbsd_jax.benchmarks.base import Benchmark, reported_as
from lbsd_jax.io import storage
from lbsd_jax.training.comparing.page import write_report
from lbsd_jax.training.study import Job

_NOT_SCORES = ("method", "source", "study_rows")


def _mean(runs: Sequence[Mapping[str, Any]], split: str, figure: str) -> str:
    scores = [run["scores"].get(split, {}).get("student_1", {}).get(figure) for run in runs]
    return "-" if None in scores else f"{statistics.mean(scores):.2f}"


def _table(kind: type[Benchmark], runs: Mapping[str, list[Any]], paper: str) -> str:
    assert kind.published
    listed = list(csv.DictReader(kind.published.read_text("utf-8").splitlines()))
    listed.sort(key=lambda entry: not entry["source"].startswith(paper))
    names = [name for name in listed[0] if name not in _NOT_SCORES]
    # The columns are the figures of one split, or else the splits.
    judged, is_by_figure = kind.roles[-1], kind.headline in names
    places = {name: (judged, name) if is_by_figure else (name, kind.headline) for name in names}
    rows = [["row", "published as", "seeds", "holdout", *names]]
    for row, results in runs.items():
        entry = next((entry for entry in listed if row in entry["study_rows"].split()), {})
        cells = [
            f"{_mean(results, *place)} ({entry.get(name) or '-':>5})"
            for name, place in places.items()
        ]
        origin = f"{entry['method']}; {entry['source']}" if entry else ""
        holdout = _mean(results, "holdout", kind.headline)
        rows.append([row, origin, str(len(results)), holdout, *cells])
    return console.table(rows, labels=2)


def conclude(jobs: Sequence[Job], workdir: Path, paper: str) -> None:
    """Writes the report, and prints each benchmark's table, preferring one `paper`'s figures."""
    if scored := [job for job in jobs if job.is_finished and job.folder.results()["scores"]]:
        with storage.locked(workdir / ".lock"):  # Two jobs of an array may end together.
            write_report(workdir, workdir / "report")
    by_dataset: dict[str, dict[str, list]] = collections.defaultdict(dict)
    for job in scored:
        dataset, row, _ = job.name.split("/")
        by_dataset[dataset].setdefault(row, []).append(job.folder.results())
    for dataset, runs in by_dataset.items():
        kind, results = reported_as(dataset), next(iter(runs.values()))[0]
        if kind.published:
            inputs = "a detector's features" if "features" in results else "BERT-base"
            here = f" Here the features are {results['features']}." if "features" in results else ""
            console.say(
                f"\n{kind.title or dataset}: the mean over seeds, and in brackets the published "
                f"figure.\n{_table(kind, runs, paper)}\nThose are from the whole benchmark, the "
                f"paper's sizes and {inputs}, and compare with nothing else.{here}"
            )
