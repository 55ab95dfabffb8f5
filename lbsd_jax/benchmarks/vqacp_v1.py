"""VQA-CP v1 (Agrawal et al., 2018): VQA v1, split so that answer priors change."""

from pathlib import Path
from typing import ClassVar

from lbsd_jax.benchmarks.base import BENCHMARKS
from lbsd_jax.benchmarks.official_vqa import ChangingPriors


@BENCHMARKS.register("vqacp_v1")
class VqacpV1(ChangingPriors):
    experiment = "vqacp_v1"
    title, version = "VQA-CP v1", 1
    counts: ClassVar = {"train": 244_547, "test": 125_314}
    published = Path(__file__).with_suffix(".csv")
