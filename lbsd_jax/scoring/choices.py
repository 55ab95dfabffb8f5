"""Multiple-choice questions: which option the truth or a reply names, by its letter or its text."""

import itertools
import re
import string
from collections.abc import Callable, Sequence

import numpy as np
from jaxtyping import Bool

from lbsd_jax import columns, console
from lbsd_jax.columns import EXTRA, Columns
from lbsd_jax.errors import UserError, some
from lbsd_jax.io.cells import cell_text, composed, unprinted
from lbsd_jax.scoring import wording
from lbsd_jax.scoring.final_answer import NEGATION, final_answer
from lbsd_jax.scoring.wording import comparable, fold_answer, narrowed, trimmed

LETTERS = string.ascii_uppercase
LONE_LETTER = re.compile(r"\s*[(\[]?([A-Za-z])[)\].:]*\s*")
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
_LETTERED = re.compile(r"(?:^|(?<=\s))\(?([A-Za-z])[).:]\s+")
_LISTS = ("options", "choices", "multiple_choices", "index2ans")
_FORM = "option_form"  # A split's key for how its truth names options; empty for a free answer.
_FEW = 0.2  # Of the questions. If more are odd, the file is not what it is taken for.
Rule = Callable[[str, Options], int | None]  # Returns the place of the option that is named.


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
    if (letters := _LISTED.findall(text))[:2] != ["A", "B"]:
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


def _option_text(cell: object) -> str | None:
    return composed(cell_text(cell).strip()) or None


def _listed(cell: object) -> list[str | None]:
    cell = unprinted(cell)
    if isinstance(cell, dict) and "".join(cell).upper() == LETTERS[: len(cell)]:
        cell = list(cell.values())
    return list(map(_option_text, cell)) if isinstance(cell, list) else []


def _options(split: Columns) -> np.ndarray | None:
    """Returns each question's options, with None for a blank one."""
    for name in (EXTRA + name for name in _LISTS if EXTRA + name in split):
        lists = list(map(_listed, split[name]))
        return columns.padded(lists) if 0 < max(map(len, lists)) <= len(LETTERS) else None
    for prefix in ("", "option_", "choice_"):
        names = [EXTRA + prefix + letter for letter in string.ascii_lowercase]
        if names[0] in split and names[1] in split:
            table = np.stack([split[name] for name in names if name in split], axis=1)
            return columns.mapped(_option_text, table)
    return None


def _written_options(text: str) -> tuple[str, list[str]]:
    """Takes "Which? (a) red (b) blue" apart. An option ends with its line."""
    marks: list[re.Match[str]] = []
    for mark in _LETTERED.finditer(text):
        if mark[1].upper() == "A":
            marks = [mark]  # An earlier one belonged to the question.
        elif marks and LETTERS.index(mark[1].upper()) == len(marks):
            marks.append(mark)
    if len(marks) < 2:
        return text, []
    ends = [*(mark.start() for mark in marks[1:]), len(text)]
    options = [text[mark.end() : end] for mark, end in zip(marks, ends, strict=True)]
    question = re.sub(r"\s*(?i:options|choices):\s*$", "", text[: marks[0].start()]).strip()
    return question, [option.partition("\n")[0].strip() for option in options]


def _with_written_options(split: Columns, worded: Sequence[str]) -> Columns:
    """Finds the options within each question whose answer is a letter."""
    if not {"question", "answer"} <= set(split):
        return split
    asked = {key: split[key].copy() for key in ("question", "prompt") if key in split}
    lists = np.full(len(worded), None)
    for row in np.flatnonzero(columns.mapped(LONE_LETTER.fullmatch, split["answer"], bool)):
        question, options = _written_options(worded[int(row)])
        if options and question:
            lists[row] = options
            for texts in asked.values():
                texts[row] = composed(" ".join(question.split()))
    listed = {EXTRA + "options": columns.texts(map(cell_text, lists))}
    return split | asked | listed if any(lists) else split


# For each form of the truth, the rules that read an answer, in order. So `A` is the blood group
# where the truth is written as text, and the first option where it is written as letters.
_RULES: dict[str, Sequence[Rule]] = {
    "text": (by_text, by_lone_letter),
    "letter": (by_lone_letter, by_text),
    "number": (by_number, by_lone_letter, by_text),
    "": (),
}


def _place(answer: str, options: Options, form: str) -> int | None:
    for text, rule in itertools.product((answer, final_answer(answer)), _RULES[form]):
        if (place := rule(text, options)) is not None:
            return place
    return in_reply(answer, options) if form else None


def has_options(split: Columns) -> Bool[np.ndarray, " questions"]:
    """Marks the questions whose true answer is one of their options."""
    return split.get("letter", np.full(columns.length(split), "")) != ""


def _text_of(place: int, options: Options) -> str:
    return options[place] or f"option {LETTERS[place]}"


def _numbers_as_letters(answers: np.ndarray, split: Columns) -> np.ndarray:
    """Reads a model that gives every option as its number, as ScienceQA's results do."""
    rows = np.isin(split[_FORM], ("letter", "text")) & (answers != "")
    texts, options = answers[rows], split["options"][rows]
    if not (rows.any() and all(text.removeprefix("-").isdecimal() for text in texts)):
        return answers
    if np.mean([place is None for place in map(by_text, texts, options)]) < 0.5:
        return answers  # They are options that are themselves numbers.
    numbers, counts = columns.mapped(int, texts, object), columns.present(options).sum(axis=1)
    if (numbers > options.shape[1]).any():
        return answers
    from_zero, from_one = (numbers == 0).any(), (numbers == counts).any()
    if not (from_zero or from_one):
        raise UserError(
            f"The predictions are options' numbers ({some(sorted(set(texts)))}), which could count "
            "from 0 or from 1. Write them as letters."
        )
    places = numbers - (0 if from_zero else 1)
    letters = answers.copy()
    letters[rows] = [f"({LETTERS[p]})" if 0 <= p < len(LETTERS) else str(p) for p in places]
    return letters


def chosen(answers: np.ndarray, split: Columns) -> np.ndarray:
    """Returns each answer as the option that it names, reading it as the truth is written."""
    if "options" not in split:
        return answers
    rows = zip(_numbers_as_letters(answers, split), split["options"], split[_FORM], strict=True)
    named = []
    for answer, options, form in rows:
        place = _place(answer, options, form)
        named.append(answer if place is None else _text_of(place, options))
    return columns.texts(named)


def letters_of(answers: np.ndarray, split: Columns) -> np.ndarray:
    """Returns each answer as its option's letter, if it is an option."""
    options = columns.mapped(lambda text: text and wording.fold_answer(text), split["options"])
    same = options == columns.mapped(wording.fold_answer, answers)[:, None]
    return np.where(same.any(axis=1), columns.texts(LETTERS)[same.argmax(axis=1)], answers)


def _form_of_truth(truth: np.ndarray, options: np.ndarray, ids: np.ndarray, origin: str) -> str:
    """Returns how the true answers name their options, or "" if that cannot be told."""
    rules: dict[str, Rule] = {"letter": by_leading_letter, "text": by_text}
    if "0" in truth.tolist():  # Without a 0 among them, numbers may as well count from 1.
        rules["number"] = by_number
    places = {form: list(map(rule, truth, options)) for form, rule in rules.items()}
    fewest = min(listed.count(None) for listed in places.values())
    fitting = [form for form in rules if places[form].count(None) == fewest]
    if fewest == len(truth) or (fewest and all(map(str.isdecimal, truth))):
        return ""
    if fewest > max(1, _FEW * len(truth)):
        row = places[fitting[0]].index(None)
        raise UserError(
            f"{origin}, question {ids[row]}: the answer {truth[row]!r} is none of its options. "
            "Give every answer as its option's letter, as its text, or as its number from 0."
        )
    if "text" not in fitting:
        return fitting[0]
    if not all(map(LONE_LETTER.fullmatch, truth)) and "letter" in fitting:
        fitting.remove("letter")  # "E. coli" and "B+" only look like letters.
    rivals = [form for form in fitting if places[form] != places["text"]]
    if rivals:
        console.warn(
            f"{origin}: the answers could be options or their {rivals[0]}s, so predictions are "
            "compared with them as they are written."
        )
        return ""
    return "number" if "number" in fitting else fitting[0]


def with_options(split: Columns, origin: str, worded: Sequence[str]) -> Columns:
    """Adds `options` and the true one's `letter`, and makes that option's text the true answer.

    A question without options, or with a list of true answers, is answered freely. `worded` has
    the questions with their line breaks, in case the options are written in them.
    """
    if not any(EXTRA + name in split for name in ("a", "option_a", "choice_a", *_LISTS)):
        split = _with_written_options(split, worded)
    options = _options(split)
    if options is None:
        return split
    asked, ids = columns.present(options).any(axis=1), split["question_id"]
    if "answer" in split:
        asked &= ~columns.present(split["answers"][:, 1:]).any(axis=1)
    if not asked.any():
        return split
    if "answer" not in split:
        return split | {"options": options, _FORM: np.where(asked, "letter", "").astype(object)}
    truth = columns.mapped(str.strip, split["answers"][:, 0])
    form = _form_of_truth(truth[asked], options[asked], ids[asked], origin)
    split = split | {"options": options, _FORM: np.where(asked, form, "").astype(object)}
    if not form:
        return split
    answer, answers = split["answer"].copy(), split["answers"].copy()
    letters = np.full(len(ids), "", object)
    for row in np.flatnonzero(asked):
        rules = (*_RULES[form], by_leading_letter)
        places = (rule(truth[row], options[row]) for rule in rules)
        if (place := next((place for place in places if place is not None), None)) is not None:
            answers[row, 0] = _text_of(place, options[row])
            answer[row] = wording.fold_answer(answers[row, 0])
            # In brackets, a letter cannot be taken for an option that is itself a letter.
            letters[row] = f"({LETTERS[place]})"
    if odd := ids[asked & (letters == "")].tolist():
        console.warn(
            f"{origin}: the true answers of {len(odd):,} questions are none of their options "
            f"({some(odd)}). Replies to those are compared with the answer as it is written."
        )
    forms = np.where(letters == "", "", form).astype(object)
    return split | {"answer": answer, "answers": answers, "letter": letters, _FORM: forms}
