"""VQA-CP v1 (Agrawal et al., 2018): VQA v1, split so that answer priors change."""

from typing import ClassVar

from lbsd_jax.benchmarks.base import BENCHMARKS, LBSD
from lbsd_jax.benchmarks.official_vqa import ChangingPriors


@BENCHMARKS.register("vqacp_v1")
class VqacpV1(ChangingPriors):
    experiment = "vqacp_v1"
    title, version = "VQA-CP v1", 1
    counts: ClassVar = {"train": 244_547, "test": 125_314}
    published = (
        ("UpDn", f"{LBSD} 3", 37.87, 42.58, 14.16, 42.71),
        ("UpDn + LBSD", f"{LBSD} 3", 38.55, 43.29, 12.90, 44.13),
        ("Bias Product", f"{LBSD} 3", 38.81, 42.96, 13.34, 44.91),
        ("Bias Product + LBSD", f"{LBSD} 3", 39.39, 45.07, 13.08, 44.32),
        ("Reweight", f"{LBSD} 3", 41.46, 61.52, 13.02, 32.94),
        ("Reweight + LBSD", f"{LBSD} 3", 43.66, 66.63, 12.23, 33.45),
        ("LMH", f"{LBSD} 3", 55.27, 76.47, 26.66, 45.68),
        ("LMH + LBSD", f"{LBSD} 3", 55.93, 75.43, 34.17, 45.28),
        ("RUBi", f"{LBSD} 7", 44.81, 69.65, 14.91, 32.13),
        ("CSS", f"{LBSD} 7", 60.95, 85.60, 40.57, 44.62),
    )
