"""VQA-CP v2 (Agrawal et al., 2018): VQA v2, split so that answer priors change."""

from typing import ClassVar

from lbsd_jax.benchmarks.base import BENCHMARKS, INTROD, LBSD
from lbsd_jax.benchmarks.official_vqa import ChangingPriors


@BENCHMARKS.register("vqacp_v2")
class VqacpV2(ChangingPriors):
    experiment = "vqacp_v2"
    title, version, twin = "VQA-CP v2", 2, "vqa_v2"
    counts: ClassVar = {"train": 438_183, "test": 219_928}
    published = (
        ("UpDn", f"{LBSD} 2", 39.74, 42.27, 11.93, 46.05),
        ("UpDn + LBSD", f"{LBSD} 2", 39.99, 42.76, 12.36, 46.12),
        ("Bias Product", f"{LBSD} 2", 39.86, 41.96, 12.59, 46.25),
        ("Bias Product + LBSD", f"{LBSD} 2", 40.47, 44.28, 12.28, 46.21),
        ("Bias Product + LBSD with LMH", f"{LBSD} 5", 40.06, 43.31, 12.41, 45.94),
        ("Reweight", f"{LBSD} 2", 40.02, 45.09, 12.30, 44.96),
        ("Reweight + LBSD without GU", f"{LBSD} 4", 40.99, 46.34, 12.55, 45.98),
        ("Reweight + LBSD", f"{LBSD} 2", 41.28, 47.07, 12.30, 46.20),
        ("Reweight + LBSD with LMH", f"{LBSD} 5", 40.60, 44.92, 12.56, 46.03),
        ("LM", f"{LBSD} 6", 48.78, 72.78, 14.61, 45.58),
        ("LMH", f"{LBSD} 2", 52.05, 69.81, 44.46, 45.54),
        ("LMH + LBSD without GU", f"{LBSD} 4", 53.64, 75.44, 40.19, 45.91),
        ("LMH + LBSD", f"{LBSD} 2", 54.27, 75.49, 44.02, 45.96),
        ("LMH + LBSD with Bias Product", f"{LBSD} 5", 53.89, 75.25, 43.58, 45.52),
        ("LMH + LBSD with Reweight", f"{LBSD} 5", 53.82, 75.56, 41.79, 45.73),
        ("RUBi", f"{LBSD} 6", 45.23, 64.85, 11.83, 44.11),
        ("CF-VQA", f"{LBSD} 6", 53.55, 91.15, 13.03, 44.97),
        ("RandImg", f"{LBSD} 6", 55.37, 83.89, 41.60, 44.20),
        ("CSS", f"{LBSD} 6", 58.95, 84.37, 49.42, 48.21),
        ("CF-VQA (S-MRL)", f"{INTROD} A2", 55.05),
        ("LMH + IntroD", f"{INTROD} A2", 51.31),
        ("CF-VQA (S-MRL) + IntroD", f"{INTROD} A2", 55.17),
        ("CSS + IntroD", f"{INTROD} A2", 60.17),
    )
