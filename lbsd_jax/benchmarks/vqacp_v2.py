"""VQA-CP v2 (Agrawal et al., 2018): VQA v2, split so that answer priors change."""

from pathlib import Path
from typing import ClassVar

from lbsd_jax.benchmarks.base import BENCHMARKS
from lbsd_jax.benchmarks.official_vqa import ChangingPriors


@BENCHMARKS.register("vqacp_v2")
class VqacpV2(ChangingPriors):
    experiment = "vqacp_v2"
    title, version, twin = "VQA-CP v2", 2, "vqa_v2"
    counts: ClassVar = {"train": 438_183, "test": 219_928}
    published = Path(__file__).with_suffix(".csv")
