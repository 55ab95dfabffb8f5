"""`lbsd export`: a run's model with its card, and nothing of its data."""

import re
from pathlib import Path

import numpy as np

from lbsd_jax.benchmarks.base import BENCHMARKS
from lbsd_jax.data.prepared import TrainStatistics
from lbsd_jax.data.vocabulary import SPECIAL_WORDS
from lbsd_jax.inference import exported, model_card
from lbsd_jax.report import folder
from lbsd_jax.training import checkpoints
from lbsd_jax.training.runs.folder import RunFolder

_WORD_VECTORS = re.compile(r":embedding$")


def _with_sorted_words(
    statistics: TrainStatistics, params: dict[str, np.ndarray]
) -> tuple[TrainStatistics, dict[str, np.ndarray]]:
    """A run lists words as they first appeared, which spells out its first questions."""
    words = statistics.vocabulary["words"]
    order = sorted(range(len(words)), key=words.__getitem__)
    rows = [*range(len(SPECIAL_WORDS)), *(len(SPECIAL_WORDS) + place for place in order)]
    tables = {name: params[name][rows] for name in filter(_WORD_VECTORS.search, params)}
    vocabulary = statistics.vocabulary | {"words": sorted(words)}
    return TrainStatistics(vocabulary, statistics.arrays), params | tables


def export(run: RunFolder, out: Path) -> Path:
    results, statistics, config = run.explained_results(), run.statistics(), run.config
    params = checkpoints.named(checkpoints.read_selected(run.checkpoints)[1])
    code = run.imported_files()
    if "words" in statistics.vocabulary and not code:  # A user's code may read words in any way.
        statistics, params = _with_sorted_words(statistics, params)
    if config.dataset not in BENCHMARKS.built_in:
        config = config.replace(dataset="custom")
    written = exported.files_of(config, results, statistics, params, code)
    has_code = bool(code) or exported.has_code(statistics.vocabulary)
    written["README.md"] = model_card.of_run(run, has_code).encode()
    folder.write(out, written, "export")
    return out
