"""VQA v2 (Goyal et al., 2017) and VQA-CP (Agrawal et al., 2018), from their official files."""

import dataclasses
from collections.abc import Mapping
from pathlib import Path
from typing import ClassVar

from lbsd_jax import columns, console
from lbsd_jax.benchmarks.base import BENCHMARKS, Request, Sources
from lbsd_jax.benchmarks.vqa import VqaBenchmark
from lbsd_jax.columns import Columns
from lbsd_jax.data.questions import reader as questions
from lbsd_jax.errors import UserError, some
from lbsd_jax.io import files, id_lists
from lbsd_jax.io.download import GITHUB, Remote

_VQA_URL = "https://s3.amazonaws.com/cvmlp/vqa/mscoco/vqa"
_V1_IDS = "yuleiniu/introd/a40407c7efee9c34e3d4270d7947f5be2f926413/css/util"
_V2_IDS = "duongtruongbinh/robust-vqa-counterfactual/7412b4dcc7f61ee80da859ca9ce93b5a0cc3d28c/util"
# With about the sizes of version 2's.
_ARCHIVES = {"Questions_Train": 7e6, "Questions_Val": 4e6}
_ARCHIVES |= {"Annotations_Train": 22e6, "Annotations_Val": 11e6}
_EXPANSION = 10  # Bytes of prepared questions for each byte of those.
_FILES = {
    "train": ("OpenEnded_mscoco_train2014_questions.json", "mscoco_train2014_annotations.json"),
    "val": ("OpenEnded_mscoco_val2014_questions.json", "mscoco_val2014_annotations.json"),
}


def _resplit(splits: Mapping[str, Columns], source: files.Source) -> dict[str, Columns]:
    """Rebuilds VQA-CP: a question is in test if it is listed, and otherwise in train."""
    everything = columns.stacked([splits["train"], splits["val"]])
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

    def files(self, request: Request) -> tuple[dict[str, list[str]], list[Remote]]:
        """Returns the names of each split's files, and the archives that have them."""
        prefix = "v2_" if self.version == 2 else ""
        wanted = {split: [prefix + name for name in names] for split, names in _FILES.items()}
        return wanted, [
            Remote(f"{prefix}{archive}_mscoco.zip", [_VQA_URL], size, _EXPANSION * size)
            for archive, size in _ARCHIVES.items()
        ]

    def downloads(self, request: Request) -> list[Remote]:
        archives = [] if request.source else self.files(request)[1]
        return [*archives, *super().downloads(request)]

    def find_questions(self, request: Request) -> Sources:
        """Finds the files by name, in folders, their subfolders and their zip archives."""
        wanted, archives = self.files(request)
        folders = request.folders(archives)
        copies = [source for folder in folders for source in files.walk(folder)]
        copies.sort(key=lambda source: bool(source.member))  # Unpacked ones first.
        present = {source.name: source for source in reversed(copies)}  # The first copy wins.
        if missing := [file for pair in wanted.values() for file in pair if file not in present]:
            remedy = "Put them there, zipped or not"
            if "test_ids" in self.options and not request.test_ids:
                remedy += ", or rebuild the split from VQA's files with --test_ids=FILE"
            raise UserError(f"{some(folders)} lacks {', '.join(missing)}. {remedy}.")
        wanted |= {split: [file] for split, file in self.unanswered.items() if file in present}
        sources = {split: [present[file] for file in pair] for split, pair in wanted.items()}
        return sources | request.named_files(test_ids=request.test_ids)

    def _check_version(self, read: questions.Questions) -> None:
        """Refuses the other version's ids. Other repositories keep v2 under v1's file names."""
        ids = zip(read.columns["question_id"], read.columns["image_id"], strict=True)
        other, digits = (1, 1) if self.version == 2 else (2, 3)
        if all(question[:-digits] == image for question, image in ids):
            raise UserError(
                f"{read.origin} has the question ids of VQA v{other}, which {self.name} does not "
                "use. Prepare it under its own name, or as `custom`."
            )

    def read_questions(self, request: Request, sources: Sources) -> tuple[dict[str, Columns], bool]:
        paths = {role: pair for role, pair in sources.items() if role != "test_ids"}
        splits = {}
        for name, read in questions.read_splits(paths, request.renames).items():
            self._check_version(read)
            splits[name] = read.columns
        if "test_ids" in sources:
            splits = _resplit(splits, sources["test_ids"][0])
        for name, count in self.counts.items():
            size = columns.length(splits[name])
            if size != count:
                console.warn(
                    f"{name} has {size:,} questions, and the published {self.name} has {count:,}. "
                    "Scores will not be comparable with published ones."
                )
        return splits, True


class ChangingPriors(OfficialVqa):
    """VQA, split so that answer priors change. It is published so, or rebuilt from VQA's files."""

    options = OfficialVqa.options | {"test_ids"}
    test_list: ClassVar[Remote]  # A published list of the test questions, at a fixed commit.

    def files(self, request: Request) -> tuple[dict[str, list[str]], list[Remote]]:
        if request.test_ids:
            return super().files(request)
        stems = {split: f"{self.name}_{split}" for split in ("train", "test")}
        endings = ("_questions.json", "_annotations.json")
        return {split: [stem + ending for ending in endings] for split, stem in stems.items()}, []

    def _for_download(self, request: Request) -> Request:
        """VQA-CP's own server is gone, so --download rebuilds the split from VQA's files."""
        if not request.download or request.source or request.test_ids:
            return request
        folder = request.download_path(self.test_list).parent
        published = [folder / name for pair in self.files(request)[0].values() for name in pair]
        if all(path.exists() for path in published):  # Fetched earlier, or put there by hand.
            return dataclasses.replace(request, source=tuple(map(str, published)))
        return dataclasses.replace(request, test_ids=str(request.download_path(self.test_list)))

    def downloads(self, request: Request) -> list[Remote]:
        filled = self._for_download(request)
        listed = [] if filled.test_ids == request.test_ids else [self.test_list]
        return [*listed, *super().downloads(filled)]

    def find_questions(self, request: Request) -> Sources:
        if self.test_list in self.downloads(request):
            path = request.fetch(self.test_list)
            if (count := len(set(id_lists.read_ids(files.Source(path))))) != self.counts["test"]:
                raise UserError(
                    f"{path} lists {count:,} questions, and the test split of {self.title} has "
                    f"{self.counts['test']:,}. Replace it with {self.test_list.urls[0]}, or give "
                    "another list with --test_ids=FILE."
                )
        return super().find_questions(self._for_download(request))


@BENCHMARKS.register("vqa_v2")
class VqaV2(OfficialVqa):
    title, version, roles, shifted = "VQA v2", 2, ("holdout", "val"), False
    counts: ClassVar = {"train": 443_757, "val": 214_354}
    unanswered: ClassVar = {"test": "v2_OpenEnded_mscoco_test2015_questions.json"}
    published = Path(__file__).with_name("vqa_v2.csv")


@BENCHMARKS.register("vqacp_v1")
class VqacpV1(ChangingPriors):
    title, version = "VQA-CP v1", 1
    counts: ClassVar = {"train": 244_547, "test": 125_314}
    test_list = Remote("qid2type_cpv1.json", [f"{GITHUB}/{_V1_IDS}"], 3e6)
    published = Path(__file__).with_name("vqacp_v1.csv")


@BENCHMARKS.register("vqacp_v2")
class VqacpV2(ChangingPriors):
    title, version, twin = "VQA-CP v2", 2, "vqa_v2"
    counts: ClassVar = {"train": 438_183, "test": 219_928}
    test_list = Remote("qid2type_cpv2.json", [f"{GITHUB}/{_V2_IDS}"], 5e6)
    published = Path(__file__).with_name("vqacp_v2.csv")
