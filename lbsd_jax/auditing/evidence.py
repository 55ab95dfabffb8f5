"""What an audit is given: questions with their truth, and each model's answers in each pass."""

import dataclasses
import itertools
import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from lbsd_jax import columns, console
from lbsd_jax.benchmarks.annotations import Annotations
from lbsd_jax.benchmarks.base import reported_as
from lbsd_jax.columns import Columns
from lbsd_jax.data.predictions.matching import Predictions
from lbsd_jax.data.predictions.replies import Replies, replies_of
from lbsd_jax.errors import UserError, some
from lbsd_jax.io import files, id_lists, json_files
from lbsd_jax.io.cells import Renames, id_text
from lbsd_jax.io.paths import by_name, local
from lbsd_jax.io.tables import File, is_file
from lbsd_jax.scoring.outcomes import DEBIASED, MAIN, SHUFFLED, Key, widened
from lbsd_jax.training.runs.folder import RunFolder
from lbsd_jax.training.runs.scores import variant_remark

Passes = Mapping[str, Mapping[str, Sequence[File]]]  # Each pass's files, by model.
_FILLER = re.compile(r"([_.-](predictions?|preds|results?|answers))?(\.\w+)?(\.gz|\.zip)?$")


class Evidence(NamedTuple):
    """One split."""

    truth: Columns
    answers: dict[Key, Predictions]  # By pass and model.

    def take(self, rows: np.ndarray) -> "Evidence":
        taken = {key: columns.take(vars(of_key), rows) for key, of_key in self.answers.items()}
        return Evidence(columns.take(self.truth, rows), {k: Predictions(**taken[k]) for k in taken})


def _names(paths: Sequence[str]) -> list[str]:
    """Names models after their files, with as many folders as it takes to tell them apart."""
    full = [local(path).absolute().parts for path in paths]
    short = []
    for *folders, name in full:
        if not os.path.isdir(Path(*folders, name)):
            name = _FILLER.sub("", name, count=1) or name
        short.append((*folders, name))
    for candidates in (short, full):
        for depth in range(1, max(map(len, candidates), default=1) + 1):
            names = ["/".join(parts[-depth:]) for parts in candidates]
            if len(set(names)) == len(names):
                return names
    raise UserError(f"--predictions has a file twice ({some(paths)}). Give each once.")


def by_model(arguments: Sequence[File]) -> dict[str, Sequence[File]]:
    """Groups `[MODEL=]FILE`s. Each file without a name is a model of its own."""
    named = by_name(arguments, "", "--predictions")
    paths = [str(path) for path in named.pop("", ())]
    unnamed = {name: (path,) for name, path in zip(_names(paths), paths, strict=True)}
    if twice := unnamed.keys() & named.keys():
        raise UserError(f"Two models are called {twice.pop()}. Name each, as MODEL=FILE.")
    return {**unnamed, **named}


def of_models(arguments: Sequence[File], models: Sequence[str], flag: str) -> dict[str, tuple]:
    """Groups the files of an extra pass, which need no name if there is only one model."""
    named = by_name(arguments, models[0] if len(models) == 1 else "", flag)
    if named.keys() - set(models):
        raise UserError(f"Write {flag}=MODEL=FILE, where MODEL is one of: {some(models, 20)}.")
    return named


def run_in(paths: Sequence[File]) -> RunFolder | None:
    if len(paths) == 1 and is_file(paths[0]) and RunFolder(str(paths[0])).exists:
        return RunFolder(str(paths[0]))
    return None


def known_about(paths: Sequence[File]) -> dict[str, Any]:
    """Returns a run's collapse, and a variant that replaced its results, as a `Model`'s fields."""
    run = run_in(paths)
    results = run.explained_results() if run else {}
    changes = results.get("variant", {})  # Estimated priors alone leave the answers as they were.
    remark = variant_remark(changes) if "logit_adjustment" in changes else ""
    return {"known_signs": results.get("collapse", {}).get(MAIN[1], ()), "remark": remark}


def _replies_of_run(folder: RunFolder, mode: str) -> list[Replies]:
    """Returns the first student's answers on each split that has this mode."""
    if reported_as(folder.config.dataset).task != "vqa":
        raise UserError(f"{folder} is not a VQA run. Compare text runs with `lbsd report`.")
    folder.results()  # Refuses an unfinished run.
    by_split = []
    for split in folder.predicted_splits():
        asked, answers, _, signals = folder.scores.outcomes(split)
        if (mode, MAIN[1]) in answers:
            texts = answers[mode, MAIN[1]]
            replies = replies_of(f"{folder} ({split})", asked["question_id"], texts)
            rows = replies.rows | {"prompt": asked["question"]}
            rows["p_yes"] = signals.get(f"p_yes/{MAIN[1]}", rows["p_yes"])
            by_split.append(dataclasses.replace(replies, rows=rows, split=split))
    return by_split


def read_replies(passes: Passes, truth: Annotations, renames: Renames) -> dict[Key, list[Replies]]:
    """Reads every model's files. A run folder also brings its answers about shuffled images."""
    replies = {}
    for mode, models in passes.items():
        for model, paths in models.items():
            if (run := run_in(paths)) is None:
                replies[mode, model] = truth.replies(paths, renames)
                continue
            replies[mode, model] = _replies_of_run(run, SHUFFLED if mode == SHUFFLED else DEBIASED)
            if mode == DEBIASED and (shuffled := _replies_of_run(run, SHUFFLED)):
                replies[SHUFFLED, model] = shuffled
    return replies


def check_splits_apart(splits: Mapping[str, Evidence]) -> None:
    """Refuses one answer that ids alone have matched to different questions of two splits."""
    if len(splits) < 2:
        return
    served: dict[tuple[Key, str], tuple[str, tuple]] = {}
    for name, (truth, answers) in splits.items():
        about = [truth[key] for key in ("question", "image_id", "answer") if key in truth]
        for key, matched in answers.items():
            for place, asked in zip(matched.places, zip(*about, strict=True), strict=True):
                first, before = served.setdefault((key, place), (name, asked))
                if place and first != name and before != asked:
                    raise UserError(
                        f"{place} would answer different questions of {first} and {name}, whose "
                        "ids are alike. Give a file for each split, with the split in its name "
                        "and one model's name before each: --predictions=MODEL=FILE."
                    )


def only_answered(evidence: Evidence, name: str) -> Evidence:
    """Returns the questions that every file answers."""
    answered = np.ones(columns.length(evidence.truth), bool)
    for (mode, _), matched in evidence.answers.items():
        # A failed probe is left out of its own comparison alone.
        answered &= ~(matched.missing if mode == DEBIASED else matched.absent)
    answered = ~widened(~answered, evidence.truth)
    if not answered.any():
        raise UserError(f"No question of {name} is answered in every file. Audit each on its own.")
    console.note(f"{name}: {answered.sum():,} of {len(answered):,} questions are answered by all.")
    return evidence.take(answered)


def subsets_of(splits: Mapping[str, Evidence], ids: Mapping[str, set[str]]) -> dict[str, Evidence]:
    """Returns, as a split of its own, each split's part of each named set of question ids."""
    subsets = {}
    for (name, split), subset in itertools.product(splits.items(), ids):
        listed = columns.mapped(ids[subset].__contains__, split.truth["question_id"], bool)
        if listed.any():
            subsets[f"{name}-{subset}"] = split.take(widened(listed, split.truth))
    return subsets


def read_subsets(arguments: Sequence[str], truth: Annotations) -> dict[str, set[str]]:
    """Returns the question ids of each list that --subset gives."""
    ids = columns.texts(truth.ids)
    places = id_lists.subsets(arguments, ids.tolist(), "the annotations")
    return {name: set(ids[rows].tolist()) for name, rows in places.items()}


def pooled(splits: Sequence[Evidence]) -> Evidence | None:
    """Joins a benchmark's splits, unless one of them is the whole of another and more."""
    keys = [key for key in ("question_id", "image_id", "question") if key in splits[0].truth]
    held = [set(zip(*(split.truth[key] for key in keys), strict=True)) for split in splits]
    if len(splits) < 2 or any(a <= b for a, b in itertools.permutations(held, 2)):
        return None
    parts = {key: [vars(split.answers[key]) for split in splits] for key in splits[0].answers}
    answers = {key: Predictions(**columns.stacked(parts[key])) for key in parts}
    return Evidence(columns.stacked([split.truth for split in splits]), answers)


def read_pairs(path: str, truth: Annotations) -> list[list[str]]:
    """Returns the ids of complementary questions."""
    source = files.single(path)
    pairs = [value for _, value in json_files.values(source, files.read_text(source))]
    if len(pairs) == 1 and isinstance(pairs[0], list) and list in map(type, pairs[0][:1]):
        pairs = pairs[0]  # One list of them, and not JSON Lines.
    if not (pairs and all(isinstance(pair, list) and len(pair) == 2 for pair in pairs)):
        raise UserError(f"{source} is not a list of pairs. Write [[ID, ID], ...], as VQA v2 does.")
    pairs = [[*map(id_text, pair)] for pair in pairs]
    if not any(map(truth.ids.issuperset, pairs)):
        raise UserError(f"No pair of {source} is among the questions. Give this split's pairs.")
    return pairs
