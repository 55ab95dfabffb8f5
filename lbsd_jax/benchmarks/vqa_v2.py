"""VQA v2 (Goyal et al., 2017)."""

from typing import ClassVar

from lbsd_jax.benchmarks.base import BENCHMARKS, INTROD, LBSD
from lbsd_jax.benchmarks.official_vqa import OfficialVqa


@BENCHMARKS.register("vqa_v2")
class VqaV2(OfficialVqa):
    experiment = "vqa_v2"
    title, version, roles, shifted = "VQA v2", 2, ("holdout", "val"), False
    counts: ClassVar = {"train": 443_757, "val": 214_354}
    unanswered: ClassVar = {"test": "v2_OpenEnded_mscoco_test2015_questions.json"}
    published = (
        ("UpDn", f"{LBSD} 6", 63.48, 81.18, 42.14, 55.66),
        ("LM", f"{LBSD} 6", 63.26, 81.16, 42.22, 55.22),
        ("LMH", f"{LBSD} 6", 61.64, 77.85, 40.03, 55.04),
        ("LMH + LBSD", f"{LBSD} 6", 57.95, 69.22, 38.19, 54.63),
        ("RUBi", f"{LBSD} 6", 50.56, 49.45, 41.02, 53.95),
        ("CF-VQA", f"{LBSD} 6", 63.54, 82.51, 43.96, 54.30),
        ("RandImg", f"{LBSD} 6", 57.24, 76.53, 33.87, 48.57),
        ("CSS", f"{LBSD} 6", 59.91, 73.25, 39.77, 55.11),
        ("LMH", f"{INTROD} A2", 56.35),
        ("LMH + IntroD", f"{INTROD} A2", 62.05),
        ("CF-VQA (S-MRL)", f"{INTROD} A2", 60.94),
        ("CF-VQA (S-MRL) + IntroD", f"{INTROD} A2", 63.40),
        ("CSS", f"{INTROD} A2", 56.98),
        ("CSS + IntroD", f"{INTROD} A2", 62.57),
    )
