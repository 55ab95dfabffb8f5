"""VQA-CP v2 (Agrawal et al., 2018): VQA v2, split so that answer priors change."""

from pathlib import Path
from typing import ClassVar

from lbsd_jax.benchmarks.base import BENCHMARKS
from lbsd_jax.benchmarks.official_vqa import ChangingPriors
from lbsd_jax.io.download import GITHUB, Remote

_FOLDER = "duongtruongbinh/robust-vqa-counterfactual/7412b4dcc7f61ee80da859ca9ce93b5a0cc3d28c/util"


@BENCHMARKS.register("vqacp_v2")
class VqacpV2(ChangingPriors):
    title, version, twin = "VQA-CP v2", 2, "vqa_v2"
    counts: ClassVar = {"train": 438_183, "test": 219_928}
    test_list = Remote("qid2type_cpv2.json", [f"{GITHUB}/{_FOLDER}"], 5e6)
    published = Path(__file__).with_suffix(".csv")
