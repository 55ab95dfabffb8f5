"""Where VQA's official files are, and how a data set is put together from them."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from lbsd_jax import columns, console
from lbsd_jax.columns import Columns
from lbsd_jax.data.prepared import Dataset
from lbsd_jax.errors import UserError, some
from lbsd_jax.io import files, id_lists
from lbsd_jax.tasks.vqa import questions as vqa_files
from lbsd_jax.tasks.vqa import wording

Sources = dict[str, list[files.Source]]  # Each split's files, and perhaps `test_ids`.
_VQA_URL = "https://s3.amazonaws.com/cvmlp/vqa/mscoco/vqa"
_CP_URL = "https://computing.ece.vt.edu/~aish/vqacp"
PUBLISHED_COUNTS = {
    "vqacp_v2": {"train": 438_183, "test": 219_928},
    "vqacp_v1": {"train": 244_547, "test": 125_314},
    "vqa_v2": {"train": 443_757, "val": 214_354},
}


def _vqa_names(version: str, part: str) -> list[str]:
    prefix = "v2_" if version == "v2" else ""
    return [
        f"{prefix}OpenEnded_mscoco_{part}_questions.json",
        f"{prefix}mscoco_{part}_annotations.json",
    ]


def _file_names(name: str, rebuild: bool) -> dict[str, list[str]]:
    if name == "custom":
        return {"train": ["train"], "test": ["test"]}
    if rebuild or name == "vqa_v2":
        return {split: _vqa_names(name[-2:], f"{split}2014") for split in ("train", "val")}
    kinds = ("questions", "annotations")
    return {split: [f"{name}_{split}_{kind}.json" for kind in kinds] for split in ("train", "test")}


def urls(name: str, rebuild: bool) -> list[str]:
    if rebuild or name == "vqa_v2":
        prefix = "v2_" if name.endswith("v2") else ""
        parts = (f"{kind}_{s}" for kind in ("Questions", "Annotations") for s in ("Train", "Val"))
        return [f"{_VQA_URL}/{prefix}{part}_mscoco.zip" for part in parts]
    return [f"{_CP_URL}/{file}" for pair in _file_names(name, False).values() for file in pair]


def find(name: str, folders: Sequence[Path], test_ids: str | None = None) -> Sources:
    """Finds a data set's files by name, in a folder, its subfolders and its zip archives."""
    present: dict[str, files.Source] = {}
    # An unpacked copy wins over the same file in an archive.
    found_files = [source for folder in folders for source in files.walk(folder)]
    for source in sorted(found_files, key=lambda source: source.member is not None):
        present.setdefault(Path(source.name).stem if name == "custom" else source.name, source)
    wanted = _file_names(name, test_ids is not None)
    if missing := [file for pair in wanted.values() for file in pair if file not in present]:
        rebuild = name.startswith("vqacp") and test_ids is None
        raise UserError(
            f"{some(folders)} lacks {', '.join(missing)}. Put them there, zipped or not"
            + (", or rebuild the split from VQA's files with --test_ids=FILE." if rebuild else ".")
        )
    found = {split: [present[file] for file in pair] for split, pair in wanted.items()}
    if name == "vqa_v2" and (test := _vqa_names("v2", "test2015")[0]) in present:
        found["test"] = [present[test]]
    return found | ({"test_ids": [files.single(test_ids)]} if test_ids else {})


def _check_version(name: str, questions: vqa_files.Questions) -> None:
    """Other repositories keep VQA v2 under v1's file names. The ids tell them apart."""
    ids = zip(questions.columns["question_id"], questions.columns["image_id"], strict=True)
    other, digits = ("v1", 1) if name.endswith("v2") else ("v2", 3)
    if all(question[:-digits] == image for question, image in ids):
        raise UserError(
            f"{questions.origin} has the question ids of VQA {other}, which {name} does not use. "
            "Prepare it under its own name, or as `custom`."
        )


def _concatenated(first: Columns, second: Columns) -> Columns:
    answers = columns.padded([*first["answers"], *second["answers"]])
    shared = (key for key in first if key in second and key != "answers")
    return {key: np.concatenate([first[key], second[key]]) for key in shared} | {"answers": answers}


def _resplit(splits: Mapping[str, Columns], source: files.Source) -> dict[str, Columns]:
    """Rebuilds VQA-CP: a question is in test if it is listed, and otherwise in train."""
    everything = _concatenated(splits["train"], splits["val"])
    listed = set(id_lists.read_ids(source))
    in_test = columns.mapped(listed.__contains__, everything["question_id"], bool)
    if in_test.all() or not in_test.any():
        raise UserError(
            f"{source} lists {'all' if in_test.any() else 'none'} of the questions. "
            "Give the test ids of the same VQA version."
        )
    if absent := sorted(listed.difference(everything["question_id"].tolist())):
        console.warn(f"{len(absent):,} ids of {source} are not in the files ({some(absent)}).")
    return {"train": columns.take(everything, ~in_test), "test": columns.take(everything, in_test)}


def read(
    name: str,
    sources: Mapping[str, Sequence[files.Source]],
    renames: Mapping[str, str] | None = None,
) -> Dataset:
    """Reads and checks a VQA data set's questions."""
    read = {
        split: vqa_files.read_questions(paths, renames, id_prefix="train-" * (split == "train"))
        for split, paths in sources.items()
        if split != "test_ids"
    }
    for split, questions in read.items():
        if split != "train":
            vqa_files.check_splits(read["train"], questions)
        if name != "custom":
            _check_version(name, questions)
    splits = {split: questions.columns for split, questions in read.items()}
    if "test_ids" in sources:
        splits = _resplit(splits, sources["test_ids"][0])
    for split, count in PUBLISHED_COUNTS.get(name, {}).items():
        if (found := columns.length(splits[split])) != count:
            console.warn(
                f"{split} has {found:,} questions, and the published {name} has {count:,}. "
                "Scores will not be comparable with published ones."
            )
    official = name != "custom" or read["train"].official
    if not official:
        for table in (table for table in splits.values() if "answer" in table):
            table["answer"] = columns.mapped(wording.fold_answer, table["answer"])
    about = {"official": official, "question_types": vqa_files.fill_question_types(splits)}
    return Dataset(name, splits, about)
