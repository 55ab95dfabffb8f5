"""`extracted`: the rule that finds a short answer in a sentence, without the question's truth."""

import collections
import re

import numpy as np

from lbsd_jax import columns
from lbsd_jax.columns import Columns
from lbsd_jax.scoring.final_answer import final_answer, yes_or_no
from lbsd_jax.scoring.named_option import NEGATION
from lbsd_jax.scoring.wording import fold_answer, normalize_answer

RULE = (
    "An option, or an answer that the annotations know, stays. Otherwise the rule takes the "
    "reply's final answer, and in that a yes or a no, or else the one known answer in the first "
    "sentence that is not in the question. A sentence with several, or with a negation, stays."
)
_THERE = re.compile(r"there (?:is|are)(n't\b| not?\b)?", re.IGNORECASE)
_SENTENCE_END = re.compile(r"(?<=[.!?])\s|\n")
_FILLERS = frozenset(
    """is are was were be it its it's he she they this that there here in on at of to for with by
    and or as has have i you we can image picture photo see shown visible appears""".split()
)
_LONGEST = 3  # Words.


class Extraction:
    """Applies `RULE`. It knows a whole split's answers, but not which question each belongs to."""

    def __init__(self, split: Columns, *, official: bool) -> None:
        self._spell = normalize_answer if official else fold_answer
        human_answers = set(split["answers"].ravel().tolist()) - {None, ""}
        self._human_answers = set(map(self._spell, human_answers))
        self._main_answers = set(map(self._spell, set(split["answer"].tolist())))
        # Answers that normalise alike, such as `ER+` and `ER-`, cannot be found in a sentence.
        forms = {answer: normalize_answer(answer) for answer in self._main_answers}
        counts = collections.Counter(forms.values())
        self._by_form = {form: text for text, form in forms.items() if form and counts[form] == 1}

    def _answers_among(self, words: list[str], question: str) -> set[str]:
        """Returns the longest known answers among the words, other than the question's own."""
        question_words = set(normalize_answer(question).split())
        ignored = _FILLERS if "or" in question_words else _FILLERS | question_words
        answers, start = set(), 0
        while start < len(words):
            for length in range(_LONGEST, 0, -1):  # Without a match it ends at 1: the next word.
                span = words[start : start + length]
                if " ".join(span) in self._by_form and set(span) - ignored:
                    answers.add(" ".join(span))
                    break
            start += length
        if question.lower().startswith("how many"):
            return {answer for answer in answers if answer.isdigit()}
        return answers

    def _extract(self, reply: str, question: str) -> str | None:
        if self._spell(reply) in self._main_answers:
            return reply
        rest = final_answer(reply).strip()
        if (word := yes_or_no(rest)) in self._by_form:
            return self._by_form[word]
        if self._spell(reply) in self._human_answers:
            return reply
        there_is = _THERE.match(rest)
        if there_is and self._main_answers == {"yes", "no"}:  # As POPE is answered.
            return "no" if there_is[1] else "yes"
        sentence = normalize_answer(_SENTENCE_END.split(rest, maxsplit=1)[0])
        if sentence in self._by_form or NEGATION.search(sentence):
            return self._by_form.get(sentence)
        answers = self._answers_among(sentence.split(), question)
        return self._by_form[answers.pop()] if len(answers) == 1 else None

    def __call__(self, answers: np.ndarray, questions: np.ndarray) -> np.ndarray:
        """Returns each answer as a known one, or None where the rule finds none."""
        return columns.texts(map(self._extract, answers, questions))
