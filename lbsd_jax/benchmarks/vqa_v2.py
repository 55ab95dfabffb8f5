"""VQA v2 (Goyal et al., 2017)."""

from pathlib import Path
from typing import ClassVar

from lbsd_jax.benchmarks.base import BENCHMARKS
from lbsd_jax.benchmarks.official_vqa import OfficialVqa


@BENCHMARKS.register("vqa_v2")
class VqaV2(OfficialVqa):
    title, version, roles, shifted = "VQA v2", 2, ("holdout", "val"), False
    counts: ClassVar = {"train": 443_757, "val": 214_354}
    unanswered: ClassVar = {"test": "v2_OpenEnded_mscoco_test2015_questions.json"}
    published = Path(__file__).with_suffix(".csv")
