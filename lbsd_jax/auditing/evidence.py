"""What an audit is given: questions with their truth, and each model's answers in each pass."""

import dataclasses
import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from lbsd_jax import columns, console
from lbsd_jax.benchmarks.annotations import Annotations
from lbsd_jax.benchmarks.base import reported_as
from lbsd_jax.columns import Columns
from lbsd_jax.errors import UserError, some
from lbsd_jax.evaluation.outcomes import MAIN
from lbsd_jax.evaluation.predictions import Predictions
from lbsd_jax.evaluation.replies import Replies, replies_of
from lbsd_jax.io import files, json_files
from lbsd_jax.io.cells import id_text
from lbsd_jax.io.headers import Renames
from lbsd_jax.io.paths import by_name, local
from lbsd_jax.io.tables import File, is_file
from lbsd_jax.runs.folder import RunFolder
from lbsd_jax.tasks.vqa.files import choices, questions
from lbsd_jax.tasks.vqa.task import Vqa

SEEN, SHUFFLED, BLIND = PASSES = ("scores", "shuffled_images", "blind")  # As audit.json's sections.
Key = tuple[str, str]  # A pass and a model.
Given = Mapping[str, Mapping[str, Sequence[File]]]  # Each pass's files, by model.
_FILLER = re.compile(r"([_.-](predictions?|preds|results?|answers))?(\.\w+)?(\.gz|\.zip)?$")


class Evidence(NamedTuple):
    """One split."""

    truth: Columns
    said: dict[Key, Predictions]

    def take(self, rows: np.ndarray) -> "Evidence":
        said = {
            key: Predictions(*(column[rows] for column in vars(own).values()))
            for key, own in self.said.items()
        }
        return Evidence(columns.take(self.truth, rows), said)


def _names(paths: Sequence[str]) -> list[str]:
    """Names models after their files, with as many folders as it takes to tell them apart."""
    parts = [local(path).absolute().parts for path in paths]
    short = [(*own[:-1], _FILLER.sub("", own[-1], count=1) or own[-1]) for own in parts]
    short = [a if os.path.isdir(Path(*a)) else b for a, b in zip(parts, short, strict=True)]
    for own in (short, parts):
        for depth in range(1, max(map(len, own), default=1) + 1):
            names = ["/".join(name[-depth:]) for name in own]
            if len(set(names)) == len(names):
                return names
    raise UserError(f"--predictions has a file twice ({some(paths)}). Give each once.")


def by_model(arguments: Sequence[File]) -> dict[str, Sequence[File]]:
    """Groups `[MODEL=]FILE`s. Each file without a name is a model of its own."""
    named = by_name(arguments, "", "--predictions")
    alone = [str(path) for path in named.pop("", ())]
    found = {name: (path,) for name, path in zip(_names(alone), alone, strict=True)}
    if twice := found.keys() & named.keys():
        raise UserError(f"Two models are called {twice.pop()}. Name each, as MODEL=FILE.")
    return {**found, **named}


def of_models(arguments: Sequence[File], models: Sequence[str], flag: str) -> dict[str, tuple]:
    """Groups the files of an extra pass, which need no name if there is only one model."""
    named = by_name(arguments, models[0] if len(models) == 1 else "", flag)
    if named.keys() - set(models):
        raise UserError(f"Write {flag}=MODEL=FILE, where MODEL is one of: {some(models, 20)}.")
    return named


def _of_run(folder: RunFolder, view: str) -> list[Replies]:
    if reported_as(folder.config.dataset).task is not Vqa:
        raise UserError(f"{folder} is not a VQA run. Compare text runs with `lbsd report`.")
    folder.results()  # Refuses an unfinished run.
    found = []
    for split in folder.predicted_splits():
        asked, answers, *_ = folder.outcomes(split)
        if (view, MAIN[1]) in answers:
            own = replies_of(f"{folder} ({split})", asked["question_id"], answers[view, MAIN[1]])
            rows = own.rows | {"prompt": asked["question"]}
            found.append(dataclasses.replace(own, rows=rows, split=split))
    return found


def read_replies(given: Given, truth: Annotations, renames: Renames) -> dict[Key, list[Replies]]:
    """Reads every model's files. A run folder also brings its answers about shuffled images."""
    found = {}
    for view, models in given.items():
        for model, paths in models.items():
            if len(paths) == 1 and is_file(paths[0]) and (run := RunFolder(str(paths[0]))).exists:
                found[view, model] = _of_run(run, SHUFFLED if view == SHUFFLED else MAIN[0])
                if view == SEEN and (shuffled := _of_run(run, SHUFFLED)):
                    found[SHUFFLED, model] = shuffled
            else:
                found[view, model] = truth.replies(paths, renames)
    return found


def check_splits_apart(truth: Annotations, said: Mapping[str, Mapping[Key, Predictions]]) -> None:
    """Refuses one answer that ids alone have matched to different questions of two splits."""
    served: dict[tuple[Key, str], tuple[str, tuple]] = {}
    for name, split in truth.splits.items() if len(truth.splits) > 1 else ():
        about = [split[key] for key in ("question", "image_id", "answer") if key in split]
        for key, own in said[name].items():
            for place, asked in zip(own.places, zip(*about, strict=True), strict=True):
                first, before = served.setdefault((key, place), (name, asked))
                if place and first != name and before != asked:
                    raise UserError(
                        f"{place} would answer different questions of {first} and {name}, whose "
                        "ids are alike. Give a file for each split, with the split in its name "
                        "and one model's name before each: --predictions=MODEL=FILE."
                    )


def only_answered(evidence: Evidence, name: str) -> Evidence:
    # A failed probe is left out of its own comparison alone.
    lacking = [
        own.missing if view == SEEN else own.absent for (view, _), own in evidence.said.items()
    ]
    answered = ~np.any(lacking, axis=0)
    if not answered.any():
        raise UserError(f"No question of {name} is answered in every file. Audit each on its own.")
    console.note(f"{name}: {answered.sum():,} of {len(answered):,} questions are answered by all.")
    return evidence.take(answered)


def pooled(splits: Sequence[Evidence]) -> Evidence | None:
    """Joins a benchmark's splits, unless one of them is the whole of another and more."""
    keys = [k for k in ("question_id", "image_id", "question") if k in splits[0].truth]
    held = [set(zip(*(own.truth[key] for key in keys), strict=True)) for own in splits]
    if len(splits) < 2 or sum(a <= b for a in held for b in held) > len(held):
        return None
    shared = [key for key in splits[0].truth if all(key in own.truth for own in splits)]
    truth = {key: np.concatenate([own.truth[key] for own in splits]) for key in shared}
    said = {
        key: Predictions(
            *map(
                np.concatenate, zip(*(vars(own.said[key]).values() for own in splits), strict=True)
            )
        )
        for key in splits[0].said
    }
    return Evidence(truth, said)


def read_train(paths: Sequence[File], truth: Annotations, renames: Renames) -> Columns:
    """Reads a table, annotations alone, or questions and annotations."""
    if len(paths) > 1:
        return questions.read_questions(paths, renames).columns
    table = questions.read_loosely(paths[0], renames, numbered=True)
    table, *_ = (truth.benchmark.splits_in(table) or {"": table}).values()
    return choices.with_options(questions.annotations_of(table).columns, str(table.source))


def read_pairs(path: str | None, truth: Annotations) -> np.ndarray:
    """Returns [pairs, 2] question ids."""
    if not path:
        return np.zeros((0, 2), object)
    source = files.single(path)
    values = [value for _, value in json_files.values(source, files.read_text(source))]
    nested = len(values) == 1 and isinstance(values[0], list) and list in map(type, values[0][:1])
    pairs = values[0] if nested else values
    if not (pairs and all(isinstance(pair, list) and len(pair) == 2 for pair in pairs)):
        raise UserError(f"{source} is not a list of pairs. Write [[ID, ID], ...], as VQA v2 does.")
    pairs = [[*map(id_text, pair)] for pair in pairs]
    if not any(map(truth.ids.issuperset, pairs)):
        raise UserError(f"No pair of {source} is among the questions. Give this split's pairs.")
    return columns.padded(pairs)
