"""Which option a reply names, by its letter or by its text."""

import re
import string
from collections.abc import Sequence

from lbsd_jax.scoring.final_answer import final_answer
from lbsd_jax.scoring.wording import comparable, fold_answer, narrowed, trimmed

LETTERS = string.ascii_uppercase
LONE_LETTER = re.compile(r"\s*[(\[]?([A-Za-z])[)\].:]*\s*")
NEGATION = re.compile(r"\b(?:not|no|never|cannot|neither)\b|n't\b", re.IGNORECASE)
Options = Sequence[str | None]  # None stands for a blank one, or one whose text is not known.

# "(b) dry", "B. a dog", "Option B" and "B because ...", but not "A dog".
_LEADING = re.compile(
    r"\W*([A-Za-z])(?![+#-])\W*\Z|[*\s]*\(?([a-z])\)\s|[*\s]*([a-z])\.\s"
    r"|\W*(?i:option |choice )?\(?([A-Z])"
    r"(?:[)\]*]|[.:,](?:\s|\*|\Z)| *\n| [-\u2013\u2014(]| (?:because|since|is)\b|\Z)"
)
_SET_APART = re.compile(
    r"\(([A-Z])\)|\*\*([A-Z])(?:[.):]|\*\*)|\b(?i:option|choice) ([A-Z])\b"
    r"|\b(?:is|be|choose|pick|select|with):? ([A-Z])(?:[.)]|\s*\Z)"
)
_LISTED = re.compile(r"^[-*\s]*(?i:option )?\(?([A-Z])[).:].*\n?", re.MULTILINE)
_TYPESETTING = re.compile(
    r"\\(?:left|right|displaystyle|[,;! ()])|[$~]|(?<!\d)\s|\s(?!\d)"
    r"|(?<=[\^_])\{(?=\w\})|(?<=[\^_]\{\w)\}"
)
# A capital on its own, in any language: not "X-ray", "°C" or the article that opens "A dog".
_ALONE = re.compile(
    r"(?<![A-Za-z\u00c0-\u024f\d°'\u2019-])([A-Z])(?![A-Za-z\u00c0-\u024f\d+#'\u2019-]|\.\w)"
)
_AS_A_WORD = re.compile(
    r"(?:^|(?<=[.!?:] )|\n)\W*[AEOUY] (?=[^\W\d])(?!\w{1,4} [A-Z]\b)|\bI (?=[a-z])"
)
_OTHER_NEGATION = re.compile(
    r"[不没非否]|ではな|ではあり|じゃな|아니|아닙|ليس|नहीं|\b(?:nicht|kein\w*|pas|non|não|nie|không|не|değil)\b",
    re.IGNORECASE,
)
_SENTENCES = re.compile(r"(?<!\b[A-Z]\.)(?<=[.!?])\s+|(?<=(?:ion|not) [A-Z]\.)\s+|\n+")


def _letter_of(match: re.Match[str]) -> int:
    return LETTERS.index(match[match.lastindex or 0].upper())


def by_lone_letter(text: str, options: Options) -> int | None:
    match = LONE_LETTER.fullmatch(text)
    return _letter_of(match) if match and _letter_of(match) < len(options) else None


def by_leading_letter(text: str, options: Options) -> int | None:
    if match := _LEADING.match(text):
        return _letter_of(match) if _letter_of(match) < len(options) else None
    opening = fold_answer(text.lstrip("*( "))
    for place, option in enumerate(options):  # "B 3" has nothing between its letter and its text.
        named = f"{LETTERS[place]} {option}".lower()
        if option and re.match(rf"{re.escape(named)}(?!\w)", opening):
            return place
    return None


def _as_formula(text: str) -> str:
    """Drops what does not change how a formula is printed."""
    return _TYPESETTING.sub("", re.sub(r"\\[dt]frac", r"\\frac", comparable(text)))


def by_text(text: str, options: Options) -> int | None:
    for spell in (fold_answer, comparable, _as_formula):
        places = [n for n, option in enumerate(options) if option and spell(option) == spell(text)]
        if places and spell(text):
            return places[0]
    return None


def by_number(text: str, options: Options) -> int | None:
    text = text.strip()
    return int(text) if re.fullmatch(r"[0-9]{1,2}", text) and int(text) < len(options) else None


def _mentioned(sentence: str, options: Options) -> set[int]:
    """Returns the options that a sentence names, unless it may be rejecting them."""
    letters = {_letter_of(match) for match in _SET_APART.finditer(sentence)}
    rest, texts = fold_answer(sentence), set()
    wordy = {place: fold_answer(text).rstrip(".") for place, text in enumerate(options) if text}
    # The longest goes first, so that "rice and beans" does not also name "rice".
    for place in sorted(wordy, key=lambda place: -len(wordy[place])):
        if wordy[place] and not LONE_LETTER.fullmatch(wordy[place]):
            rest, count = re.subn(rf"(?<![\w.]){re.escape(wordy[place])}(?!\.?\w)", " ", rest)
            texts |= {place} if count else set()
    if NEGATION.search(rest):
        return set()
    return {place for place in letters if place < len(options)} or texts


def _without_review(text: str) -> str:
    """Drops the lines that go through the options one by one."""
    letters = _LISTED.findall(text)
    if len(letters) < 2 or letters[:2] != ["A", "B"]:
        return text
    reviewed = next((n for n, letter in enumerate(letters) if letter != LETTERS[n]), len(letters))
    return _LISTED.sub("", text, count=reviewed).strip()


def in_reply(reply: str, options: Options) -> int | None:
    """Returns the option that a reply's final answer opens with, or the only one that it names."""
    answer = _without_review(final_answer(narrowed(reply)))
    first_words = re.split(r"[,.;\n]", answer)[0]  # As in "No, it is not."
    for rule, text in (
        (by_lone_letter, answer),
        (by_text, trimmed(answer)),
        (by_leading_letter, answer),
        (by_leading_letter, answer.rpartition("\n")[2]),
        (by_text, first_words if first_words.lower() in ("yes", "no") else ""),
    ):
        if (place := rule(text, options)) is not None:
            return place
    sentences = [_mentioned(sentence, options) for sentence in _SENTENCES.split(answer)]
    named = set().union(*sentences)
    if not (named or NEGATION.search(answer) or _OTHER_NEGATION.search(answer)):
        named = {LETTERS.index(letter) for letter in _ALONE.findall(_AS_A_WORD.sub(" ", answer))}
        named = named if max(named, default=0) < len(options) else set()
    return named.pop() if len(named) == 1 else None
