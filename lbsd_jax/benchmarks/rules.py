"""A benchmark's rules as a few parts, the scorer that applies them, and the known benchmarks'.

To score your own benchmark, save this as a file and give it as `--benchmark=charts.py`:

    from lbsd_jax.benchmarks.rules import Rules, number_within, same

    rules = Rules("Charts", number_within(0.1), together=same("chart"))

The known ones were checked against VLMEvalKit's yorn.py (MME, HallusionBench) and
vqa_eval.py (TextVQA, DocVQA, ChartQA), A-OKVQA's eval_predictions.py and OCRBench's example.py.
"""

import dataclasses
import re
import runpy
from collections.abc import Callable, Mapping
from typing import NamedTuple

import numpy as np

from lbsd_jax import columns
from lbsd_jax.columns import EXTRA, Columns
from lbsd_jax.errors import UserError, some
from lbsd_jax.io.paths import local
from lbsd_jax.scoring import text as matches
from lbsd_jax.scoring.choices import LETTERS, has_options, in_reply
from lbsd_jax.scoring.final_answer import final_answer, only_yes_or_no, without_reasoning, yes_or_no
from lbsd_jax.scoring.outcomes import (
    PAIRS,
    ROTATIONS,
    Grades,
    Groups,
    Share,
    Together,
    connected,
    same,
    share_of_groups,
)
from lbsd_jax.scoring.text import ACCEPTED, ANLS, CONTAINED, VOTE, Match, number_within
from lbsd_jax.scoring.vqa import VqaScorer, are_ten_votes
from lbsd_jax.scoring.wording import comparable, narrowed, trimmed

__all__ = ["ACCEPTED", "ANLS", "CONTAINED", "PAIRS", "ROTATIONS", "VOTE", "Match", "Rules"]
__all__ += ["number_within", "same"]

_LETTER = re.compile(r"(\(?)[A-Ja-j](\)?)")
_TRUTH_VALUES = ({"yes": "true", "no": "false"}, {"yes": "1", "no": "0"})
_MME_PARTS = {
    "perception": "existence count position color posters celebrity scene landmark artwork ocr",
    "reasoning": "commonsense_reasoning numerical_calculation text_translation code_reasoning",
}
_FORMULAS = ("Handwritten Mathematical Expression Recognition", "HME100k")


@dataclasses.dataclass(frozen=True)
class Rules:
    """How a benchmark turns replies into its figures. Options are always judged as options.

    Attributes:
        title: The benchmark's name.
        match: How an answer is compared with the true ones. Without it, the table's lists are
            accepted spellings or people's votes, and wording is forgiven as far as is safe.
        read: Finds the answer in a reply.
        together: The rows that count as one question, which is right only if all are.
        figures: More figures by name, each the share of its groups that are wholly right.
        by_category: Other matches, for some values of the column `category` or `type`.
        totals: Makes figures that are no percentages, from the questions and their scores.
    """

    title: str
    match: Match | None = None
    _: dataclasses.KW_ONLY
    read: Callable[[str], str] = final_answer
    together: Together | None = None
    figures: Mapping[str, Together] = dataclasses.field(default_factory=dict)
    by_category: Mapping[str, Match] = dataclasses.field(default_factory=dict)
    totals: Callable[[Columns, np.ndarray], dict[str, float]] | None = None

    def groupings(self, split: Columns) -> Columns:
        """Returns the columns that say which rows belong together. A sample may not show that."""
        ways = [way.groups(split) for way in (self.together, *self.figures.values()) if way]
        groupings = {"unit": connected(ways)} if ways else {}
        if self.together:
            groupings["together"] = ways[0]
        # These rows are no independent draws, which their image may already tell.
        if "group" not in split and (self.together or (ways and "image_id" not in split)):
            groupings["group"] = columns.mapped(str, ways[0])
        return groupings

    @property
    def description(self) -> str:
        text = self.match.description if self.match else "accuracy of the final answer"
        if self.together:
            text += f"; {self.together.description} must all be right"
        return f"{self.title}'s rule ({text})" if self.title else f"{text}, whatever its case"


def _as_its_kind(answer: str, truth: str, spelling: Mapping[str, str]) -> str:
    """Reads an answer as a yes or no, or as a letter, if its question has such an answer."""
    if (truth in ("yes", "no") or spelling) and (word := yes_or_no(narrowed(answer))):
        return spelling.get(word, word)
    if form := _LETTER.fullmatch(truth):  # The options' texts are not known.
        place = in_reply(answer, [None] * 10)
        if place is not None:
            return form[1] + LETTERS[place] + form[2]
    return trimmed(answer)


class RuleScorer(VqaScorer):
    forgives_wording = True

    def __init__(self, rules: Rules) -> None:
        super().__init__("folded", official=False)
        self._rules, self.metric = rules, rules.description

    def read(self, replies: np.ndarray, split: Columns) -> np.ndarray:
        answers = columns.mapped(self._rules.read, replies)
        if self._rules.match is None:
            truths = columns.mapped(comparable, split["answer"])
            spelling = next((s for s in _TRUTH_VALUES if set(truths) == set(s.values())), {})
            pairs = list(zip(answers, truths, strict=True))
            read = {pair: _as_its_kind(*pair, spelling) for pair in set(pairs)}
            answers = columns.texts(map(read.get, pairs))
        return np.where(has_options(split), replies, answers)

    def grader(self, split: Columns) -> Callable[[np.ndarray], Grades]:
        if self._rules.match is None:
            exact = super().grader(split)

            def grade_exactly(replies: np.ndarray) -> Grades:
                as_read = exact(self.read(replies, split))["score"]
                return {"score": np.maximum(exact(replies)["score"], as_read)}

            return grade_exactly

        truths = [[truth for truth in row if truth is not None] for row in split["answers"]]
        categories = split.get(EXTRA + "category", split.get(EXTRA + "type", [""] * len(truths)))
        by_row = [
            ACCEPTED if is_choice else self._rules.by_category.get(category, self._rules.match)
            for is_choice, category in zip(has_options(split), categories, strict=True)
        ]

        def grade(replies: np.ndarray) -> Grades:
            rows = zip(by_row, self.read(replies, split), truths, strict=True)
            return {"score": np.array([by.score(text, true) for by, text, true in rows], float)}

        return grade

    def groups(self, split: Columns) -> Groups | None:
        return columns.factorize(split["together"])[0] if self._rules.together else None

    def shares(self, questions: Columns, grades: Grades) -> dict[str, Share]:
        shares = super().shares(questions, grades)
        if "single" in grades:
            shares["single"] = Share(grades["single"], questions["rows"])
        for name, way in self._rules.figures.items():
            shares[name] = share_of_groups(grades["score"], way.groups(questions))
        return shares

    def totals(self, questions: Columns, grades: Grades) -> dict[str, float]:
        return self._rules.totals(questions, grades["score"]) if self._rules.totals else {}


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
    categories = {name.lower() for name in split.get(EXTRA + "category", [""])}
    return (
        ("image_id" in split or _has(split, "original_question_id"))
        and categories <= set(" ".join(_MME_PARTS.values()).split())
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
    CONTAINED,
    read=without_reasoning,
    by_category=dict.fromkeys(_FORMULAS, matches.FORMULA_CONTAINED),
)
KNOWN = {
    "hallusion": Known(_HALLUSION, lambda s: _has(s, "subcategory", "set_id", "figure_id")),
    "aokvqa": Known(Rules("A-OKVQA", matches.THIRDS), _has_direct_answers),
    "aokvqachoices": Known(Rules("A-OKVQA"), lambda s: _has(s, "difficult_direct_answer")),
    "docvqa": Known(Rules("DocVQA", ANLS), lambda s: _has(s, "ucsf_document_id"), "(sp)?docvqa"),
    "mmbench": Known(
        Rules("MMBench", together=ROTATIONS), lambda s: _repeat_questions(s, ROTATIONS.groups(s))
    ),
    "mme": Known(_MME, _is_mme),
    "mmvp": Known(Rules("MMVP", together=PAIRS), _is_mmvp, "mmvp"),
    "chartqa": Known(Rules("ChartQA", number_within(0.05)), file_name="chartqa"),
    "infovqa": Known(Rules("InfoVQA", ANLS), file_name="info(graphics?)?vqa"),
    "mmmu": Known(Rules("MMMU", matches.MENTIONED), file_name="mmmu"),
    "ocrbench": Known(_OCRBENCH, file_name="ocrbench"),
    "scienceqa": Known(Rules("ScienceQA"), file_name="scienceqa"),
    "textvqa": Known(Rules("TextVQA", VOTE), file_name="textvqa"),
}


def recognised(split: Columns, file_name: str, *, official: bool) -> Rules | None:
    """Knows a benchmark by its rows, or else by its file's name. VQA has a scorer of its own."""
    for known in KNOWN.values():
        if known.shows_in(split):
            return known.rules
    for known in KNOWN.values():
        # A name must stand alone: ChartQAPro and OCRBench v2 have rules of their own.
        alone = rf"(?<![a-z]){known.file_name}(?![a-z]|[-_ ]?(?:pro|v2)(?![a-z]))"
        if known.file_name and re.search(alone, file_name.lower()):
            return known.rules
    general = Rules("", VOTE) if are_ten_votes(split["answers"]) else ANY
    return None if official else general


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
    by_name |= {"hallusionbench": _HALLUSION, "other": ANY}
    if rules := by_name.get(re.sub(r"[\W_]", "", benchmark.lower())):
        return rules
    raise UserError(
        f"--benchmark={benchmark} is not known. Give one of {some([*KNOWN, 'other'], 20)}, or a "
        "Python file with your own rules."
    )
