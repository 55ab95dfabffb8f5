"""A benchmark's rules as a few parts, and the scorer that applies them.

To score your own benchmark, save this as a file and give it as `--benchmark=charts.py`:

    from lbsd_jax.benchmarks.rules import Rules, number_within, same

    rules = Rules("Charts", number_within(0.1), together=same("chart"))
"""

import dataclasses
import re
from collections.abc import Callable, Mapping

import numpy as np

from lbsd_jax import columns
from lbsd_jax.columns import EXTRA, Columns
from lbsd_jax.scoring import named_option
from lbsd_jax.scoring.choices import has_options
from lbsd_jax.scoring.final_answer import final_answer, yes_or_no
from lbsd_jax.scoring.matches import ACCEPTED, ANLS, CONTAINED, VOTE, Match, number_within
from lbsd_jax.scoring.outcomes import Grades, Share
from lbsd_jax.scoring.together import (
    PAIRS,
    ROTATIONS,
    Groups,
    Together,
    connected,
    same,
    share_of_groups,
)
from lbsd_jax.scoring.vqa import VqaScorer
from lbsd_jax.scoring.wording import comparable, narrowed, trimmed

__all__ = ["ACCEPTED", "ANLS", "CONTAINED", "PAIRS", "ROTATIONS", "VOTE", "Match", "Rules"]
__all__ += ["number_within", "same"]

_LETTER = re.compile(r"(\(?)[A-Ja-j](\)?)")
_TRUTH_VALUES = ({"yes": "true", "no": "false"}, {"yes": "1", "no": "0"})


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
        found = {"unit": connected(ways)} if ways else {}
        if self.together:
            found["together"] = ways[0]
        # These rows are no independent draws, which their image may already tell.
        if "group" not in split and (self.together or (ways and "image_id" not in split)):
            found["group"] = columns.mapped(str, ways[0])
        return found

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
        place = named_option.in_reply(answer, [None] * 10)
        if place is not None:
            return form[1] + named_option.LETTERS[place] + form[2]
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
        matches = [
            ACCEPTED if is_choice else self._rules.by_category.get(category, self._rules.match)
            for is_choice, category in zip(has_options(split), categories, strict=True)
        ]

        def grade(replies: np.ndarray) -> Grades:
            rows = zip(matches, self.read(replies, split), truths, strict=True)
            return {"score": np.array([match.score(*pair) for match, *pair in rows], float)}

        return grade

    def groups(self, split: Columns) -> Groups | None:
        return columns.factorize(split["together"])[0] if self._rules.together else None

    def shares(self, questions: Columns, grades: Grades) -> dict[str, Share]:
        shares = super().shares(questions, grades)
        if "single" in grades:
            shares["single"] = Share(grades["single"], questions["rows"])
        for name, together in self._rules.figures.items():
            shares[name] = share_of_groups(grades["score"], together.groups(questions))
        return shares

    def totals(self, questions: Columns, grades: Grades) -> dict[str, float]:
        return self._rules.totals(questions, grades["score"]) if self._rules.totals else {}
