"""Scores by a column of the user's, which a run does not hold and its prepared data does."""

import contextlib

import numpy as np

from lbsd_jax import columns
from lbsd_jax.columns import Columns
from lbsd_jax.data import prepared
from lbsd_jax.errors import UserError
from lbsd_jax.evaluation import statistics
from lbsd_jax.report import intervals
from lbsd_jax.report.collection import Comparison
from lbsd_jax.report.formats import Table
from lbsd_jax.tasks.vqa.files.questions import values_of

_MOST_GROUPS = 40


def _prepared_splits(section: Comparison) -> dict[str, Columns] | None:
    """Returns the runs' questions as they were prepared, or None if their data is gone."""
    configs = [run.identity.config for group in section.recipes for run in group.runs]
    for config in {config.data_dir: config for config in configs}.values():
        if config.data_dir is None:
            return section.benchmark(config.dataset).open(config).splits
        folder = prepared.folder_of(config.data_dir, section.benchmark.tfds_name or config.dataset)
        if (manifest := prepared.read_manifest(folder)) is None:
            continue
        names, fingerprints = manifest["splits"], manifest["fingerprints"]
        if all(section.data.get(f"data ({name})") == fingerprints[name] for name in names):
            return {name: columns.load(folder / "arrays" / f"{name}.npz") for name in names}
    return None


def _values(section: Comparison, split: str, column: str) -> np.ndarray:
    """Returns each scored question's value in a column."""
    for run in (run for group in section.recipes for run in group.runs):
        with contextlib.suppress(UserError):  # Runs of earlier releases hold every column.
            return values_of(run.outcomes(split).questions, column, section.title, "--by")
    if (splits := _prepared_splits(section)) is None:
        data_dir = section.recipes[0].runs[0].identity.config.data_dir
        raise UserError(
            f"--by={column} reads that column from the runs' prepared data, and {data_dir} no "
            f"longer has it. Bring it back, prepare the same files with --data_dir={data_dir}, "
            "or leave out --by."
        )
    # A scored split may be a part of a prepared one, as the holdout is of train.
    wanted = section.questions(split)["question_id"].tolist()
    for name in sorted(splits, key=lambda name: (name != split, name == "train")):
        rows = {key: row for row, key in enumerate(splits[name]["question_id"].tolist())}
        if all(key in rows for key in wanted):
            break
    return values_of(splits[name], column, section.title, "--by")[[rows[key] for key in wanted]]


def breakdown_table(section: Comparison, column: str) -> Table:
    split = section.roles[-1]
    codes, values = columns.factorize(_values(section, split, column))
    counts, scores = np.bincount(codes), [group.scores(split) for group in section.recipes]
    rows = []
    for code in np.argsort(-counts, kind="stable")[:_MOST_GROUPS]:
        chosen = codes == code
        clusters = intervals.clusters_of(section.questions(split), chosen)
        figures = (statistics.score_interval(seeds[:, chosen], clusters) for seeds in scores)
        rows.append([str(values[code]), str(counts[code]), *map(intervals.shown, figures)])
    note = f"The {len(rows)} largest of {len(values):,} groups. {intervals.NOTE}"
    header = [column, "questions", *(group.marked for group in section.recipes)]
    return Table(f"by-{column}", f"Scores on {split} by {column}", note, header, rows)
