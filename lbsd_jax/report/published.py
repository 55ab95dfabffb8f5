"""Figures copied from the two papers. None of them was measured with this toolkit."""

from lbsd_jax.report.formats import Table

_VQA = ["overall", "yes/no", "number", "other"]
_LBSD, _INTROD = "Yuan et al. 2022, Table", "Niu and Zhang 2021, Table"
_FIGURES: dict[str, tuple[list[str], list[tuple]]] = {
    "vqacp_v2": (
        _VQA,
        [
            ("UpDn", f"{_LBSD} 2", 39.74, 42.27, 11.93, 46.05),
            ("UpDn + LBSD", f"{_LBSD} 2", 39.99, 42.76, 12.36, 46.12),
            ("Bias Product", f"{_LBSD} 2", 39.86, 41.96, 12.59, 46.25),
            ("Bias Product + LBSD", f"{_LBSD} 2", 40.47, 44.28, 12.28, 46.21),
            ("Bias Product + LBSD with LMH", f"{_LBSD} 5", 40.06, 43.31, 12.41, 45.94),
            ("Reweight", f"{_LBSD} 2", 40.02, 45.09, 12.30, 44.96),
            ("Reweight + LBSD without GU", f"{_LBSD} 4", 40.99, 46.34, 12.55, 45.98),
            ("Reweight + LBSD", f"{_LBSD} 2", 41.28, 47.07, 12.30, 46.20),
            ("Reweight + LBSD with LMH", f"{_LBSD} 5", 40.60, 44.92, 12.56, 46.03),
            ("LM", f"{_LBSD} 6", 48.78, 72.78, 14.61, 45.58),
            ("LMH", f"{_LBSD} 2", 52.05, 69.81, 44.46, 45.54),
            ("LMH + LBSD without GU", f"{_LBSD} 4", 53.64, 75.44, 40.19, 45.91),
            ("LMH + LBSD", f"{_LBSD} 2", 54.27, 75.49, 44.02, 45.96),
            ("LMH + LBSD with Bias Product", f"{_LBSD} 5", 53.89, 75.25, 43.58, 45.52),
            ("LMH + LBSD with Reweight", f"{_LBSD} 5", 53.82, 75.56, 41.79, 45.73),
            ("RUBi", f"{_LBSD} 6", 45.23, 64.85, 11.83, 44.11),
            ("CF-VQA", f"{_LBSD} 6", 53.55, 91.15, 13.03, 44.97),
            ("RandImg", f"{_LBSD} 6", 55.37, 83.89, 41.60, 44.20),
            ("CSS", f"{_LBSD} 6", 58.95, 84.37, 49.42, 48.21),
            ("CF-VQA (S-MRL)", f"{_INTROD} A2", 55.05),
            ("LMH + IntroD", f"{_INTROD} A2", 51.31),
            ("CF-VQA (S-MRL) + IntroD", f"{_INTROD} A2", 55.17),
            ("CSS + IntroD", f"{_INTROD} A2", 60.17),
        ],
    ),
    "vqacp_v1": (
        _VQA,
        [
            ("UpDn", f"{_LBSD} 3", 37.87, 42.58, 14.16, 42.71),
            ("UpDn + LBSD", f"{_LBSD} 3", 38.55, 43.29, 12.90, 44.13),
            ("Bias Product", f"{_LBSD} 3", 38.81, 42.96, 13.34, 44.91),
            ("Bias Product + LBSD", f"{_LBSD} 3", 39.39, 45.07, 13.08, 44.32),
            ("Reweight", f"{_LBSD} 3", 41.46, 61.52, 13.02, 32.94),
            ("Reweight + LBSD", f"{_LBSD} 3", 43.66, 66.63, 12.23, 33.45),
            ("LMH", f"{_LBSD} 3", 55.27, 76.47, 26.66, 45.68),
            ("LMH + LBSD", f"{_LBSD} 3", 55.93, 75.43, 34.17, 45.28),
            ("RUBi", f"{_LBSD} 7", 44.81, 69.65, 14.91, 32.13),
            ("CSS", f"{_LBSD} 7", 60.95, 85.60, 40.57, 44.62),
        ],
    ),
    "vqa_v2": (
        _VQA,
        [
            ("UpDn", f"{_LBSD} 6", 63.48, 81.18, 42.14, 55.66),
            ("LM", f"{_LBSD} 6", 63.26, 81.16, 42.22, 55.22),
            ("LMH", f"{_LBSD} 6", 61.64, 77.85, 40.03, 55.04),
            ("LMH + LBSD", f"{_LBSD} 6", 57.95, 69.22, 38.19, 54.63),
            ("RUBi", f"{_LBSD} 6", 50.56, 49.45, 41.02, 53.95),
            ("CF-VQA", f"{_LBSD} 6", 63.54, 82.51, 43.96, 54.30),
            ("RandImg", f"{_LBSD} 6", 57.24, 76.53, 33.87, 48.57),
            ("CSS", f"{_LBSD} 6", 59.91, 73.25, 39.77, 55.11),
            ("LMH", f"{_INTROD} A2", 56.35),
            ("LMH + IntroD", f"{_INTROD} A2", 62.05),
            ("CF-VQA (S-MRL)", f"{_INTROD} A2", 60.94),
            ("CF-VQA (S-MRL) + IntroD", f"{_INTROD} A2", 63.40),
            ("CSS", f"{_INTROD} A2", 56.98),
            ("CSS + IntroD", f"{_INTROD} A2", 62.57),
        ],
    ),
    "nli": (
        ["matched", "mismatched", "hans", "matched_hard", "mismatched_hard"],
        [
            ("BERT", f"{_INTROD} A4", 84.7, 84.7, 62.0, 75.8, 77.2),
            ("LM, overlap", f"{_INTROD} A4", 83.8, 84.1, 63.1),
            ("LM, overlap + IntroD", f"{_INTROD} A4", 84.9, 84.7, 63.2),
            ("LM, hypothesis", f"{_INTROD} A4", 80.2, 81.1, None, 78.8, 80.3),
            ("LM, hypothesis + IntroD", f"{_INTROD} A4", 83.0, 83.8, None, 78.8, 80.5),
        ],
    ),
}


def published_table(dataset: str) -> Table | None:
    if dataset not in _FIGURES:
        return None
    names, figures = _FIGURES[dataset]
    digits = 2 if names is _VQA else 1
    rows = [
        [f"{method} (published)", source, *("" if v is None else f"{v:.{digits}f}" for v in values)]
        + [""] * (len(names) - len(values))
        for method, source, *values in figures
    ]
    note = (
        "Published figures, not measured here. They compare with the runs above only if those "
        "used the whole benchmark, the same features or encoder, and the paper's protocol."
    )
    return Table("published", "Published figures", note, ["method", "source", *names], rows, 2)
