"""What a reply gives as its answer, apart from its reasoning. None of this knows the truth."""

import re

from lbsd_jax.scoring.wording import trimmed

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
