"""What a report asks the analysis about a section's runs."""

import contextlib
from collections.abc import Sequence

import numpy as np

from lbsd_jax import columns
from lbsd_jax.analysis.analysis import Analysis, analyze
from lbsd_jax.analysis.controls.priors import rarity
from lbsd_jax.analysis.models import Design
from lbsd_jax.columns import Columns, values_of
from lbsd_jax.data import prepared
from lbsd_jax.data.pictures import Album
from lbsd_jax.data.vocabulary import Vocabulary
from lbsd_jax.errors import UserError
from lbsd_jax.scoring.priors import balancing_weights
from lbsd_jax.training.comparing.collection import FinishedRun, Section


def _prepared_splits(section: Section) -> dict[str, Columns] | None:
    """Returns the runs' questions as they were prepared, or None if their data is gone."""
    configs = [run.identity.config for run in section.runs]
    for config in {config.data_dir: config for config in configs}.values():
        if config.data_dir is None:
            return section.benchmark(config.dataset).open(config).splits
        folder = prepared.folder_of(config.data_dir, section.benchmark.tfds_name or config.dataset)
        manifest = prepared.read_manifest(folder)
        if manifest is None:
            continue
        names, fingerprints = manifest["splits"], manifest["fingerprints"]
        if all(section.data.get(f"data ({name})") == fingerprints[name] for name in names):
            return {name: columns.load(folder / "arrays" / f"{name}.npz") for name in names}
    return None


def _values(section: Section, split: str, column: str) -> np.ndarray:
    """Returns each scored question's value in a column, which may be one of the user's own."""
    for run in section.runs:
        with contextlib.suppress(UserError):  # Runs of earlier releases hold every column.
            return values_of(run.splits[split].questions, column, section.title, "--by")
    splits = _prepared_splits(section)
    if splits is None:
        data_dir = section.rows[0].config.data_dir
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


def _add_priors(run: FinishedRun) -> None:
    """Adds, to a VQA run's questions, how they stand to the priors that it was trained on."""
    stored, arrays = run.statistics()
    if "question_types" not in stored:
        return
    vocabulary = Vocabulary([], stored["answers"], stored["question_types"], "updn", official=False)
    priors = arrays["priors"]
    if stored["official"] and "holdout" in run.splits:
        # Training's priors also count minority votes, by which an answer could be common although
        # it is never the main one. The holdout is a sample of training with its main answers.
        holdout = run.splits["holdout"].questions
        holdout = columns.take(holdout, vocabulary.type_ids(holdout) < len(priors) - 1)
        priors = vocabulary.priors(holdout | {"answers": holdout["answer"][:, None]})
    for split, outcomes in run.splits.items():
        outcomes.questions.update(rarity(vocabulary, priors, outcomes.questions))
        if split == "holdout":
            outcomes.questions["balancing_weight"] = balancing_weights(outcomes.questions)


def analysis_of(section: Section, by: Sequence[str] = (), album: Album | None = None) -> Analysis:
    """Analyses a section's runs against its baseline. Breaks their scores down `by` columns."""
    benchmark, baseline, test = section.benchmark, section.baseline_group, section.roles[-1]
    for group in section.rows:
        _add_priors(group.runs[0])
    grouping = {column: _values(section, test, column) for column in by}
    questions = section.questions(test)
    if "is_common" in questions and len(set(questions["question_type"].tolist())) > 1:
        grouping.setdefault("question_type", questions["question_type"])
    may_shift = len(section.roles) == 2 and benchmark.shifted is not False
    stored = (run.results.get("blind_ceiling") for run in section.runs)
    ceilings = [corners for corners in stored if corners is not None]
    design = Design(
        splits=section.splits,
        tests=section.tests,
        metric=section.results["metric"],
        headline=benchmark.headline,
        compared=[(group, baseline) for group in section.groups if group is not baseline],
        over_seeds=True,
        roles=section.roles,
        tests_seeing=may_shift and benchmark.task == "vqa",
        ceiling=np.reshape(ceilings[0], (-1, 2))[::-1] if ceilings else None,  # By rising holdout.
        groups={test: grouping},
        has_photo=album.has if album else None,
    )
    return analyze([*section.groups, *section.estimates], design)
