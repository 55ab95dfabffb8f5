"""VQA's rules for text: tokenisers, answer normalisation, and question and answer types."""

import functools
import json
import re
import unicodedata
from collections.abc import Callable
from importlib import resources

_TABLES = json.loads(resources.files(__package__).joinpath("vqa_tables.json").read_text("utf-8"))
_MARKS = frozenset(_TABLES["punctuation"])
_THOUSANDS = re.compile(r"\d,\d", re.ASCII)
_FULL_STOP = re.compile(r"\.(?!\d)", re.ASCII)
QUESTION_TYPES: list[str] = _TABLES["question_types"]
_PREFIXES = frozenset(QUESTION_TYPES)
_MCB = str.maketrans("-/", "  ", "?!'\"$:@(),.;")
_UNSPACED = ("CJK", "HIRAGANA", "KATAKANA", "THAI", "LAO", "KHMER", "MYANMAR")
_LATEX_TEXT = re.compile(r"\\(?:text(?:bf|it|rm)?|math(?:bf|rm))\s*\{([^{}]*)\}")
_WIDE = re.compile(r"[\uff00-\uffef]+")
NO_TYPE = "none of the above"
# What tools add to a question: how to answer, and LLaVA's text that was read off the image.
_INSTRUCTION = re.compile(
    r"(?:^|(?<=[?.\uff1f]) )(?:please |just )?(?:answer|respond|reply|be|keep|give (?:a|the) "
    r"(?:\w+ )*answer|select the correct answer)\b[^?\n]{0,80}"
    r"\b(?:words?|phrase|letter|yes or no|directly|brief(?:ly)?|concise(?:ly)?|short|options above)"
    r"\b[^?\n]{0,80}$|^When the provided information is insufficient.*|^Reference OCR tokens?:.*"
    r"|(?:^| )(?:short )?answer: *$|^question: ",
    re.IGNORECASE | re.MULTILINE,
)


def _updn_text(question: str) -> str:
    return question.lower().replace(",", "").replace("?", "").replace("'s", " 's")


def _spaced(text: str) -> str:
    """Makes a word of each letter of a script without spaces, and drops non-ASCII punctuation."""
    if text.isascii():
        return text
    spaced, after_unspaced = [], False
    for character in unicodedata.normalize("NFKC", text.replace("\u2019", "'")):
        category = unicodedata.category(character)[0]
        if category != "M":  # A vowel sign or an accent stays with its letter.
            unspaced = unicodedata.name(character, "").startswith(_UNSPACED)
            if unspaced or after_unspaced:
                spaced.append(" ")
            after_unspaced = unspaced
        spaced.append(" " if category == "P" and not character.isascii() else character)
    return "".join(spaced)


def _css_tokens(question: str) -> list[str]:
    text = _updn_text(question).replace("-", " ").replace(".", "").replace('"', "")
    return text.replace("n't", " not").replace("$", " dollar ").split()


TOKENIZERS: dict[str, Callable[[str], list[str]]] = {
    "updn": lambda question: _updn_text(question).split(),
    "unicode": lambda question: _updn_text(_spaced(question)).split(),
    "css": _css_tokens,
    "mcb": lambda question: re.findall("[^ ]+", question.lower().translate(_MCB)),
}


def strip_punctuation(answer: str) -> str:
    """Removes punctuation exactly as the official metric does, quirks included."""
    thousands = _THOUSANDS.search(answer)
    changes = {}
    for mark in _MARKS.intersection(answer):
        beside_space = f"{mark} " in answer or f" {mark}" in answer
        changes[ord(mark)] = "" if thousands or beside_space else " "
    # The official code passes re.UNICODE, which is 32, as the count.
    return _FULL_STOP.sub("", answer.translate(changes), count=32)


@functools.lru_cache(maxsize=1 << 18)
def normalize_answer(answer: str) -> str:
    """Returns the official spelling: of punctuation, number words, articles and contractions."""
    words = strip_punctuation(answer).lower().split()
    words = [_TABLES["number_words"].get(word, word) for word in words]
    words = [word for word in words if word not in _TABLES["articles"]]
    return " ".join(_TABLES["contractions"].get(word, word) for word in words)


def fold_answer(answer: str) -> str:
    """Folds only case and spacing, for users' own answers: `ER+` and `ER-` must stay apart."""
    return " ".join(answer.lower().split())


def trimmed(text: str) -> str:
    """Drops the emphasis, the quotes and the full stop around an answer."""
    text = _LATEX_TEXT.sub(r"\1", text).replace("\\%", "%").strip().rstrip(".!\u3002")
    text = re.sub(r"\A(?:\$+(.+?)\$+|\\[(\[](.+)\\[)\]])\Z", r"\1\2", text.strip('*_`"“” \n'))
    return text.strip().rstrip(".!\u3002")


def narrowed(text: str) -> str:
    """Spells the full-width letters, digits and signs of East Asian keyboards as the usual ones."""
    return _WIDE.sub(lambda wide: unicodedata.normalize("NFKC", wide[0]), text)


@functools.lru_cache(maxsize=1 << 18)
def comparable(answer: str) -> str:
    """Returns the spelling in which a truth and a prediction are compared, for both alike."""
    return fold_answer(trimmed(narrowed(answer)) or answer)


def cleaned(answer: str) -> str:
    """Drops line breaks and tabs, as the official metric does first."""
    return answer.replace("\n", " ").replace("\t", " ").strip()


def fully_normalized(answer: str) -> str:
    """Returns the official spelling, also of full-width letters."""
    return normalize_answer(cleaned(narrowed(answer)))


def without_image_mark(prompt: str) -> str:
    """Drops the mark that stands for the picture in LLaVA's and other tools' prompts."""
    return prompt.replace("<image>", "").strip()


def without_instruction(prompt: str) -> str:
    """Returns the question in a prompt: all of it, less a known instruction."""
    return _INSTRUCTION.sub("", prompt).strip() or prompt


def plain_words(question: str) -> list[str]:
    """Returns a question's words, in small letters and without punctuation."""
    text, signs = _spaced(question).lower(), []
    if not text.isascii():  # \w leaves out vowel signs and accents.
        signs = sorted(sign for sign in set(text) if unicodedata.category(sign)[0] == "M")
    return re.findall(rf"[\w{''.join(signs)}]+", text)


def official_question_type(question: str) -> str:
    """Returns the longest of the 65 official prefixes that starts the question."""
    words = plain_words(question)
    for count in range(5, 0, -1):
        if " ".join(words[:count]) in _PREFIXES:
            return " ".join(words[:count])
    return NO_TYPE


def opening_words(question: str) -> str:
    return " ".join(plain_words(question)[:2]) or NO_TYPE


def answer_type(answer: str) -> str:
    """Returns yes/no, number or other, as the official annotations would."""
    folded = fold_answer(answer)
    if folded in ("yes", "no", "true", "false"):
        return "yes/no"
    return "number" if re.fullmatch(r"-?\d+([.,]\d+)*", folded) else "other"
