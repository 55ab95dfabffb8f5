"""VQA-CP v1 (Agrawal et al., 2018): VQA v1, split so that answer priors change."""

from pathlib import Path
from typing import ClassVar

from lbsd_jax.benchmarks.base import BENCHMARKS
from lbsd_jax.benchmarks.official_vqa import ChangingPriors
from lbsd_jax.io.download import GITHUB, Remote

_FOLDER = "yuleiniu/introd/a40407c7efee9c34e3d4270d7947f5be2f926413/css/util"


@BENCHMARKS.register("vqacp_v1")
class VqacpV1(ChangingPriors):
    title, version = "VQA-CP v1", 1
    counts: ClassVar = {"train": 244_547, "test": 125_314}
    test_list = Remote("qid2type_cpv1.json", [f"{GITHUB}/{_FOLDER}"], 3e6)
    published = Path(__file__).with_suffix(".csv")
