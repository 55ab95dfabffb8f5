"""`extracted`: the rule that finds a short answer in a sentence, without the question's truth."""

import collections
import re
from collections.abc import Callable

import numpy as np

from lbsd_jax import columns
from lbsd_jax.columns import Columns
from lbsd_jax.tasks.vqa.wording import fold_answer, normalize_answer

RULE = (
    "An answer that the annotations know stays. Otherwise the rule takes an opening yes or no, or "
    'what follows "the answer is", or else the one known answer in the first sentence that is not '
    "in the question. A sentence with several, or with a negation, stays."
)
_OPENING = re.compile(
    r"\W*(yes\b(?!\W*(?:or |and )?no\b)"
    r"|no(?=\s*(?:[,.!;:*]|$)|\s+(?:it|there|he|she|they|this|that|the|i)\b))",
    re.IGNORECASE,
)
_THERE = re.compile(r"there (?:is|are)(n't\b| not?\b)?", re.IGNORECASE)
_LEAD_IN = re.compile(r".*?\banswer(?: is\b:?|:)", re.IGNORECASE | re.DOTALL)
_SENTENCE_END = re.compile(r"(?<=[.!?])\s|\n")
_NEGATION = re.compile(r"\b(not|no|never|cannot)\b|n't\b")
_FILLERS = frozenset(
    """is are was were be it its it's he she they this that there here in on at of to for with by
    and or as has have i you we can image picture photo see shown visible appears""".split()
)
_LONGEST = 3  # Words.


class Extraction:
    """Knows the answers of a whole split, and never which question each belongs to."""

    def __init__(self, split: Columns, *, official: bool) -> None:
        self._spell: Callable[[str], str] = normalize_answer if official else fold_answer
        said = filter(None, set(split["answers"].ravel().tolist()))
        self._known, spellings = set(map(self._spell, said)), collections.defaultdict(set)
        self._main = set(map(self._spell, set(split["answer"].tolist())))
        for answer in self._main:
            spellings[normalize_answer(answer)].add(answer)
        # Where `ER+` and `ER-` fall together, neither is found.
        self._found = {key: own.pop() for key, own in spellings.items() if key and len(own) == 1}

    def _within(self, words: list[str], question: str) -> set[str]:
        """Returns the longest known answers among the words."""
        asked = set(normalize_answer(question).split())
        idle = _FILLERS if "or" in asked else _FILLERS | asked
        found, start = set(), 0
        while start < len(words):
            spans = (words[start : start + size] for size in range(_LONGEST, 0, -1))
            span = next((s for s in spans if " ".join(s) in self._found and set(s) - idle), [])
            found.add(" ".join(span))
            start += len(span) or 1
        counts = question.lower().startswith("how many")
        return {answer for answer in found if answer and (answer.isdigit() or not counts)}

    def _extract(self, text: str, question: str) -> str | None:
        if self._spell(text) in self._main:
            return text
        rest = _LEAD_IN.sub("", text, count=1).strip()
        if (opening := _OPENING.match(rest)) and opening[1].lower() in self._found:
            return self._found[opening[1].lower()]
        if self._spell(text) in self._known:
            return text
        if self._main == {"yes", "no"} and (there := _THERE.match(rest)):  # As POPE is answered.
            return "no" if there[1] else "yes"
        sentence = normalize_answer(_SENTENCE_END.split(rest, maxsplit=1)[0])
        if sentence in self._found or _NEGATION.search(sentence):
            return self._found.get(sentence)
        within = self._within(sentence.split(), question)
        return self._found[within.pop()] if len(within) == 1 else None

    def __call__(self, answers: np.ndarray, questions: np.ndarray) -> np.ndarray:
        """Returns each answer as a known one, or None where the rule finds none."""
        return columns.texts(map(self._extract, answers, questions))
