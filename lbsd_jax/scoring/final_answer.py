"""What a reply gives as its answer, if any. None of this knows the question's own truth."""

import collections
import functools
import re

import numpy as np

from lbsd_jax import columns
from lbsd_jax.columns import Columns
from lbsd_jax.scoring.wording import fold_answer, normalize_answer, trimmed

_THINK = "(?:think|thinking|thought|reasoning)"
# A chat template may have opened the block, and a limit on tokens may have cut it short.
_REASONING = [
    re.compile(pattern, re.DOTALL | re.IGNORECASE)
    for pattern in (
        rf"[<◁]{_THINK}[>▷].*?[<◁]/{_THINK}[>▷]",
        rf"\A.*[<◁]/{_THINK}[>▷]",
        rf"[<◁]{_THINK}[>▷].*?(?=<answer>|\Z)",
    )
]
_TAGGED = re.compile(
    r"(?:<answer>|<conclusion>|<\|begin_of_box\|>)(.*?)"
    r"(?:</answer>|</conclusion>|<\|end_of_box\|>|\Z)",
    re.DOTALL | re.IGNORECASE,
)
_BRACED = r"\{((?:[^{}]|\{(?:[^{}]|\{[^{}]*\})*\})*)\}"
_BOXED = re.compile(rf"\\boxed\s*{_BRACED}")
_IN_JSON = re.compile(r'"(?:final_)?answer"\s*:\s*(?:"([^"]*)"|([^\s,}]+))', re.IGNORECASE)
_LEAD_IN = re.compile(
    r"(?:\banswer[*_]*\s*[:\uff1a]|\banswer(?: to [^.:\n]{1,40}?)? is\b[*_]*\s*:?"
    r"|\b(?:correct|best|right) (?:option|choice)(?: is\b:?|:)|^#+ *(?:final )?answer\b:?"
    r"|答案[是为:\uff1a]+)[*_\s]*",
    re.IGNORECASE | re.MULTILINE,
)
# A full stop ends a sentence, unless it follows an initial or an option's letter.
_SENTENCE_END = re.compile(r"(?<!\b[A-Za-z])[.!](?=[*_]*\s)|\n")
_YES_OR_NO = re.compile(r"\b(?:yes|no)\b")
_OPENING = re.compile(
    r"\W*(yes\b(?!\W*(?:or |and )?no\b)"
    r"|no(?=\s*(?:[,.!;:*\n]|[-\u2013\u2014] |$)|\s+(?:it|there|he|she|they|this|that|the|i)\b))",
    re.IGNORECASE,
)
_CLOSING = re.compile(r"(?:[,.:\n]|\bso|\btherefore)[\s*]*(yes|no)\W*\Z", re.IGNORECASE)
RULE = (
    "An option, or an answer that the annotations know, stays. Otherwise the rule takes the "
    "reply's final answer, and in that a yes or a no, or else the one known answer in the first "
    "sentence that is not in the question. A sentence with several, or with a negation, stays."
)
_THERE = re.compile(r"there (?:is|are)(n't\b| not?\b)?", re.IGNORECASE)
NEGATION = re.compile(r"\b(?:not|no|never|cannot|neither)\b|n't\b", re.IGNORECASE)
_FILLERS = frozenset(
    """is are was were be it its it's he she they this that there here in on at of to for with by
    and or as has have i you we can image picture photo see shown visible appears""".split()
)
_LONGEST = 3  # Words.
BLANK_REPLY = re.compile(r"[\s\x00\u200b-\u200d\u2060\ufeff]*")
_FAILED = re.compile(
    r"""
    (None|nan|NaN|null|NULL|\#N/A|\[\]|\{\}|(<\|?/?\w+\|?>\s*)+)$  # A missing value or end tokens.
    | Failed\ to\ obtain\ answer\ via\ API  # VLMEvalKit's.
    | \W*(?i:(api|http|server)?[ _]?error|exception)(\W*$|\s*[:\]]|["']\s*:|\ code\b)
    | [\w.]*[a-zI](Error|Exception)([:(]|$)  # As Python prints one.
    | Traceback\ \(most\ recent\ call | \[Errno\ \d
    | (?i:connection\ error|request\ timed\ out|(rate\ limit|quota)\ (exceeded|reached))
    """,
    re.VERBOSE,
)


def without_reasoning(reply: str) -> str:
    if "<" not in reply and "◁" not in reply:
        return reply
    rest = reply
    for pattern in _REASONING:
        rest = pattern.sub("", rest)
    return reply if rest == reply else rest.strip()


def _after_lead_in(text: str) -> str | None:
    """Returns the sentence that follows the last "Answer:" or "the answer is"."""
    for lead_in in reversed(list(_LEAD_IN.finditer(text))):
        sentence = _SENTENCE_END.split(text[lead_in.end() :], maxsplit=1)[0]
        # "This answer is based on the chart" explains an answer, and gives none.
        if sentence and not re.match(r"(?:based|not|correct|derived|supported)\b", sentence):
            return sentence
    return None


def marked_answer(reply: str) -> str | None:
    """Returns what a reply sets apart as its answer, if anything."""
    text, answer = without_reasoning(reply), None
    if tagged := _TAGGED.findall(text):
        text = answer = tagged[-1]
    if boxed := _BOXED.findall(text):
        answer = boxed[-1]
    elif fields := _IN_JSON.findall(text):
        answer = "".join(fields[-1])
    else:
        answer = _after_lead_in(text) or answer
    return None if answer is None else trimmed(answer)


def final_answer(reply: str) -> str:
    """Returns what a reply marks as its answer, or else all of it but the reasoning."""
    marked = marked_answer(reply)
    return without_reasoning(reply) if marked is None else marked


def yes_or_no(answer: str) -> str | None:
    """Returns the yes or the no that opens an answer, or closes it."""
    match = _OPENING.match(answer) or _CLOSING.search(answer)
    return match[1].lower() if match else None


def only_yes_or_no(reply: str) -> str:
    """Reads a reply as yes or no if it has exactly one of those words, as VLMEvalKit does."""
    answer = final_answer(reply)
    words = set(_YES_OR_NO.findall(answer.lower()))
    return words.pop() if len(words) == 1 else answer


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
        sentence = normalize_answer(re.split(r"(?<=[.!?])\s|\n", rest, maxsplit=1)[0])
        if sentence in self._by_form or NEGATION.search(sentence):
            return self._by_form.get(sentence)
        answers = self._answers_among(sentence.split(), question)
        return self._by_form[answers.pop()] if len(answers) == 1 else None

    def __call__(self, answers: np.ndarray, questions: np.ndarray) -> np.ndarray:
        """Returns each answer as a known one, or None where the rule finds none."""
        return columns.texts(map(self._extract, answers, questions))


class Failures:
    """Tells failed calls. Where `None` or `error` is some question's true answer, it is a reply."""

    def __init__(self, *splits: Columns) -> None:
        keys = ("answer", "answers", "options")
        self._true_answers = [split[key] for split in splits for key in keys if key in split]

    @functools.cached_property
    def _known(self) -> set[str]:
        distinct = {text for answers in self._true_answers for text in answers.ravel().tolist()}
        known = {fold_answer(text) for text in distinct if text}
        return known | {"none"} if "0" in known else known  # VQA's rules read it as a count.

    def __call__(self, reply: str) -> bool:
        if BLANK_REPLY.fullmatch(reply):
            return True
        return bool(_FAILED.match(reply.strip())) and fold_answer(reply) not in self._known
