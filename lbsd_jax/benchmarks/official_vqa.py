"""VQA's official files, and VQA-CP, which is published in their layout or rebuilt from them."""

import dataclasses
from collections.abc import Mapping
from typing import ClassVar

import numpy as np

from lbsd_jax import columns, console
from lbsd_jax.benchmarks.base import Request, Sources
from lbsd_jax.benchmarks.vqa import VqaBenchmark
from lbsd_jax.columns import Columns
from lbsd_jax.errors import UserError, some
from lbsd_jax.io import files, id_lists
from lbsd_jax.tasks.vqa.files import questions

_VQA_URL = "https://s3.amazonaws.com/cvmlp/vqa/mscoco/vqa"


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


class OfficialVqa(VqaBenchmark):
    options = VqaBenchmark.options | {"source"}
    private = False
    version: ClassVar[int]
    counts: ClassVar[Mapping[str, int]]  # As published.
    unanswered: ClassVar[Mapping[str, str]] = {}  # Splits of questions alone, read if present.

    def files(self, request: Request) -> tuple[dict[str, list[str]], list[str]]:
        """Returns the names of each split's files, and the addresses that have them."""
        prefix = "v2_" * (self.version == 2)
        names = ("OpenEnded_mscoco_{}2014_questions", "mscoco_{}2014_annotations")
        parts = (f"{kind}_{s}" for kind in ("Questions", "Annotations") for s in ("Train", "Val"))
        wanted = {s: [f"{prefix}{name.format(s)}.json" for name in names] for s in ("train", "val")}
        return wanted, [f"{_VQA_URL}/{prefix}{part}_mscoco.zip" for part in parts]

    def find_questions(self, request: Request) -> Sources:
        """Finds the files by name, in folders, their subfolders and their zip archives."""
        wanted, urls = self.files(request)
        folders = request.folders(urls)
        found = [source for folder in folders for source in files.walk(folder)]
        # The first copy wins, and an unpacked one over one in an archive.
        present = {s.name: s for s in sorted(found, key=lambda s: bool(s.member))[::-1]}
        if missing := [file for pair in wanted.values() for file in pair if file not in present]:
            rebuild = ", or rebuild the split from VQA's files with --test_ids=FILE"
            raise UserError(
                f"{some(folders)} lacks {', '.join(missing)}. Put them there, zipped or not"
                f"{rebuild * ('test_ids' in self.options and not request.test_ids)}."
            )
        wanted |= {split: [file] for split, file in self.unanswered.items() if file in present}
        sources = {split: [present[file] for file in pair] for split, pair in wanted.items()}
        return sources | request.given(test_ids=request.test_ids)

    def _check_version(self, read: questions.Questions) -> None:
        """Other repositories keep VQA v2 under v1's file names. The ids tell them apart."""
        ids = zip(read.columns["question_id"], read.columns["image_id"], strict=True)
        other, digits = (1, 1) if self.version == 2 else (2, 3)
        if all(question[:-digits] == image for question, image in ids):
            raise UserError(
                f"{read.origin} has the question ids of VQA v{other}, which {self.name} does not "
                "use. Prepare it under its own name, or as `custom`."
            )

    def read_questions(self, request: Request, sources: Sources) -> tuple[dict[str, Columns], bool]:
        paths = {split: found for split, found in sources.items() if split != "test_ids"}
        splits = {}
        for name, read in questions.read_splits(paths, request.renames).items():
            self._check_version(read)
            splits[name] = read.columns
        if "test_ids" in sources:
            splits = _resplit(splits, sources["test_ids"][0])
        for name, count in self.counts.items():
            if (found := columns.length(splits[name])) != count:
                console.warn(
                    f"{name} has {found:,} questions, and the published {self.name} has {count:,}. "
                    "Scores will not be comparable with published ones."
                )
        return splits, True


class ChangingPriors(OfficialVqa):
    options = OfficialVqa.options | {"test_ids"}
    test_ids_url: ClassVar[str]  # A published list of the test questions, at a fixed commit.

    def files(self, request: Request) -> tuple[dict[str, list[str]], list[str]]:
        if request.test_ids:
            return super().files(request)
        kinds = ("questions", "annotations")
        wanted = {s: [f"{self.name}_{s}_{kind}.json" for kind in kinds] for s in ("train", "test")}
        return wanted, []

    def find_questions(self, request: Request) -> Sources:
        """VQA-CP's own server is gone, so --download rebuilds the split from VQA's files."""
        if request.download and not (request.source or request.test_ids):
            request = self._for_download(request)
        return super().find_questions(request)

    def _for_download(self, request: Request) -> Request:
        wanted, _ = self.files(request)
        own_files = [request.download_path(name) for pair in wanted.values() for name in pair]
        if all(path.exists() for path in own_files):  # Fetched earlier, or put there by hand.
            return dataclasses.replace(request, source=tuple(map(str, own_files)))
        path = request.fetch(self.test_ids_url)
        count = len(set(id_lists.read_ids(files.Source(path))))
        if count != self.counts["test"]:
            raise UserError(
                f"{path} lists {count:,} questions, and the test split of {self.title} has "
                f"{self.counts['test']:,}. Replace it with {self.test_ids_url}, or give another "
                "list with --test_ids=FILE."
            )
        return dataclasses.replace(request, test_ids=str(path))
