"""The rules of the benchmarks that vision-language models are scored on, and how to know each.

The sources that they were checked against are VLMEvalKit's yorn.py (MME, HallusionBench) and
vqa_eval.py (TextVQA, DocVQA, ChartQA), A-OKVQA's eval_predictions.py and OCRBench's example.py.
"""

import re
import runpy
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from lbsd_jax import columns
from lbsd_jax.benchmarks.rules import Rules
from lbsd_jax.columns import EXTRA, Columns
from lbsd_jax.errors import UserError, some
from lbsd_jax.io.paths import local
from lbsd_jax.scoring import matches, votes
from lbsd_jax.scoring.choices import has_options
from lbsd_jax.scoring.final_answer import only_yes_or_no, without_reasoning
from lbsd_jax.scoring.together import PAIRS, ROTATIONS, Together, same, share_of_groups

_MME_PARTS = {
    "perception": "existence count position color posters celebrity scene landmark artwork ocr",
    "reasoning": "commonsense_reasoning numerical_calculation text_translation code_reasoning",
}
_FORMULAS = ("Handwritten Mathematical Expression Recognition", "HME100k")


def _mme_images(split: Columns) -> np.ndarray:
    image = "image_id" if "image_id" in split else "original_question_id"
    return same("category", image).groups(split)


def _mme_totals(questions: Columns, scores: np.ndarray) -> dict[str, float]:
    """Adds up, over the categories, the accuracy and the share of images with both right."""
    categories = columns.mapped(str.lower, questions[EXTRA + "category"])
    images, by_category = share_of_groups(scores, _mme_images(questions)), {}
    for name in dict.fromkeys(categories):
        rows = categories == name
        both = images._replace(weights=images.weights * rows)
        by_category[name] = 100 * float(scores[rows].mean()) + both.percent
    totals = {"total": sum(by_category.values())}
    for part, names in _MME_PARTS.items():
        if held := by_category.keys() & set(names.split()):
            totals[part] = sum(by_category[name] for name in sorted(held))
    return totals


def _has(split: Columns, *names: str) -> bool:
    return all(EXTRA + name in split for name in names)


def _repeat_questions(split: Columns, groups: np.ndarray) -> bool:
    """Tells whether some rows share a group, and each group's rows have one question."""
    if "question" not in split or not has_options(split).any() or groups.max() + 1 == len(groups):
        return False
    return len(set(zip(groups, split["question"], strict=True))) == groups.max() + 1


def _has_direct_answers(split: Columns) -> bool:
    return _has(split, "difficult_direct_answer") and split["answers"].shape[1] > 1


def _is_mme(split: Columns) -> bool:
    has_images = "image_id" in split or _has(split, "original_question_id")
    if not (has_images and _has(split, "category")):
        return False
    categories = {name.lower() for name in split[EXTRA + "category"]}
    return (
        categories <= set(" ".join(_MME_PARTS.values()).split())
        and set(split["answer"].tolist()) == {"yes", "no"}
        and bool((np.bincount(_mme_images(split)) == 2).all())
    )


def _is_mmvp(split: Columns) -> bool:
    pairs = PAIRS.groups(split)
    return (
        "prompt" in split  # A user's own table of pairs is scored row by row.
        and _repeat_questions(split, pairs)
        and split["options"].shape[1] == 2
        and len(set(zip(pairs, split["answer"], strict=True))) == 2 * (pairs.max() + 1)
    )


class Known(NamedTuple):
    """A benchmark's rules, and how its files are recognised."""

    rules: Rules
    shows_in: Callable[[Columns], bool] = lambda split: False
    file_name: str = ""  # A pattern, for one whose rows do not show it.


ANY = Rules("")
_HALLUSION = Rules(
    "HallusionBench",
    read=only_yes_or_no,
    figures={
        "figures": same("subcategory", "set_id", "figure_id"),
        "question_pairs": same("subcategory", "set_id", "original_question_id"),
    },
)
_MME = Rules(
    "MME",
    read=only_yes_or_no,
    figures={"images": Together("an image's questions", _mme_images)},
    totals=_mme_totals,
)
_OCRBENCH = Rules(
    "OCRBench",
    matches.CONTAINED,
    read=without_reasoning,
    by_category=dict.fromkeys(_FORMULAS, matches.FORMULA_CONTAINED),
)
KNOWN = {
    "hallusion": Known(_HALLUSION, lambda s: _has(s, "subcategory", "set_id", "figure_id")),
    "aokvqa": Known(Rules("A-OKVQA", matches.THIRDS), _has_direct_answers),
    "aokvqachoices": Known(Rules("A-OKVQA"), lambda s: _has(s, "difficult_direct_answer")),
    "docvqa": Known(
        Rules("DocVQA", matches.ANLS), lambda s: _has(s, "ucsf_document_id"), "(sp)?docvqa"
    ),
    "mmbench": Known(
        Rules("MMBench", together=ROTATIONS), lambda s: _repeat_questions(s, ROTATIONS.groups(s))
    ),
    "mme": Known(_MME, _is_mme),
    "mmvp": Known(Rules("MMVP", together=PAIRS), _is_mmvp, "mmvp"),
    "chartqa": Known(Rules("ChartQA", matches.number_within(0.05)), file_name="chartqa"),
    "infovqa": Known(Rules("InfoVQA", matches.ANLS), file_name="info(graphics?)?vqa"),
    "mmmu": Known(Rules("MMMU", matches.MENTIONED), file_name="mmmu"),
    "ocrbench": Known(_OCRBENCH, file_name="ocrbench"),
    "scienceqa": Known(Rules("ScienceQA"), file_name="scienceqa"),
    "textvqa": Known(Rules("TextVQA", matches.VOTE), file_name="textvqa"),
}


def recognised(split: Columns, file_name: str) -> Rules:
    """Knows a benchmark by its rows where they show it, and else by its file's name."""
    for known in KNOWN.values():
        if known.shows_in(split):
            return known.rules
    for known in KNOWN.values():
        # A name must stand alone: ChartQAPro and OCRBench v2 have rules of their own.
        alone = rf"(?<![a-z]){known.file_name}(?![a-z]|[-_ ]?(?:pro|v2)(?![a-z]))"
        if known.file_name and re.search(alone, file_name.lower()):
            return known.rules
    return Rules("", matches.VOTE) if votes.are_ten_votes(split["answers"]) else ANY


def named(benchmark: str | Rules) -> Rules:
    """Returns the rules that --benchmark names: known ones, or those that a Python file makes."""
    if isinstance(benchmark, Rules):
        return benchmark
    if benchmark.endswith(".py") and local(benchmark).is_file():
        made = runpy.run_path(str(local(benchmark))).get("rules")
        if not isinstance(made, Rules):
            raise UserError(f"{benchmark} makes no rules. End it with `rules = Rules(...)`.")
        return made
    by_name = {name: known.rules for name, known in KNOWN.items()}
    if rules := (by_name | {"hallusionbench": _HALLUSION, "other": ANY}).get(
        re.sub(r"[\W_]", "", benchmark.lower())
    ):
        return rules
    raise UserError(
        f"--benchmark={benchmark} is not known. Give one of {some([*KNOWN, 'other'], 20)}, or a "
        "Python file with your own rules."
    )
