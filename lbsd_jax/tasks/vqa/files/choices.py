"""Multiple-choice questions: a letter stands for its option, in the truth and in a prediction."""

import re
import string
from collections.abc import Callable, Sequence

import numpy as np

from lbsd_jax import columns, console
from lbsd_jax.columns import EXTRA, Columns
from lbsd_jax.errors import UserError
from lbsd_jax.io.cells import cell_text, composed, unprinted
from lbsd_jax.tasks.vqa import wording

LETTERS = string.ascii_uppercase
_FORM = "option_form"  # A split's key for how its truth names options; empty for a free answer.
_LISTS = ("options", "choices", "multiple_choices")
_LONE_LETTER = re.compile(r"\s*[(\[]?([A-Za-z])[)\].:]*\s*")
# "B", "(b)", "B. a dog" and "The answer is B", but not "A dog".
_LETTER = re.compile(
    r"\W*([A-Za-z])\W*$|\W*([A-Z])[).:,]\s"
    r"|.*?(?i:answer|option|choice)(?: is)?\W+([A-Z])(?:\W*$|[).:,*])",
    re.DOTALL,
)
Rule = Callable[[str, np.ndarray], int | None]  # Returns the place of the option that is named.


def _option_text(cell: object) -> str | None:
    return composed(cell_text(cell).strip()) or None


def _options(split: Columns) -> np.ndarray | None:
    """Returns each question's options, with None for a blank one."""
    for name in (EXTRA + name for name in _LISTS if EXTRA + name in split):
        cells = map(unprinted, split[name])
        lists = [[*map(_option_text, cell)] if isinstance(cell, list) else [] for cell in cells]
        return columns.padded(lists) if 0 < max(map(len, lists)) <= len(LETTERS) else None
    for prefix in ("", "option_", "choice_"):
        names = [EXTRA + prefix + letter for letter in string.ascii_lowercase]
        if names[0] in split and names[1] in split:
            table = np.stack([split[name] for name in names if name in split], axis=1)
            return columns.mapped(_option_text, table)
    return None


def _by_letter(text: str, options: np.ndarray) -> int | None:
    match = _LETTER.match(text)
    if not match:
        return None
    place = LETTERS.index(match[match.lastindex or 0].upper())
    return place if place < len(options) else None


def _by_lone_letter(text: str, options: np.ndarray) -> int | None:
    return _by_letter(text, options) if _LONE_LETTER.fullmatch(text) else None


def _by_text(text: str, options: np.ndarray) -> int | None:
    said = wording.fold_answer(text)
    folded = {place: wording.fold_answer(option) for place, option in enumerate(options) if option}
    places = [place for place, option in folded.items() if option == said]
    if said:
        places += [place for place in folded if folded[place].rstrip(".") == said.rstrip(".")]
    return places[0] if places else None


def _by_number(text: str, options: np.ndarray) -> int | None:
    text = text.strip()
    return int(text) if re.fullmatch(r"[0-9]{1,2}", text) and int(text) < len(options) else None


# For each form of the truth, the rules that read an answer, in order. So `A` is the blood group
# where the truth is written as text, and the first option where it is written as letters.
_RULES: dict[str, Sequence[Rule]] = {
    "text": (_by_text, _by_letter),
    "letter": (_by_lone_letter, _by_text, _by_letter),
    "number": (_by_number, _by_lone_letter, _by_text, _by_letter),
    "": (),
}


def _place(answer: str, options: np.ndarray, form: str) -> int | None:
    for rule in _RULES[form]:
        if (place := rule(answer, options)) is not None:
            return place
    return None


def chosen(answers: np.ndarray, split: Columns) -> np.ndarray:
    """Returns each answer as the option that it names, reading it as the truth is written."""
    if "options" not in split:
        return answers
    named = []
    for answer, options, form in zip(answers, split["options"], split[_FORM], strict=True):
        place = _place(answer, options, form)
        named.append(answer if place is None else options[place] or f"option {LETTERS[place]}")
    return columns.texts(named)


def letters_of(answers: np.ndarray, split: Columns) -> np.ndarray:
    """Returns each answer as its option's letter, if it is an option."""
    options = columns.mapped(lambda text: text and wording.fold_answer(text), split["options"])
    same = options == columns.mapped(wording.fold_answer, answers)[:, None]
    return np.where(same.any(axis=1), columns.texts(LETTERS)[same.argmax(axis=1)], answers)


def _form_of_truth(truth: np.ndarray, options: np.ndarray, ids: np.ndarray, origin: str) -> str:
    """Returns how the true answers name their options, or "" if that cannot be told."""
    rules: dict[str, Rule] = {"letter": _by_letter, "text": _by_text}
    if "0" in truth.tolist():  # Without a 0 among them, numbers may as well count from 1.
        rules["number"] = _by_number
    places = {form: list(map(rule, truth, options)) for form, rule in rules.items()}
    fitting = [form for form in rules if None not in places[form]]
    if not fitting:
        nearest = min(places.values(), key=lambda listed: listed.count(None))
        if nearest.count(None) == len(truth) or all(map(str.isdecimal, truth)):
            return ""
        row = nearest.index(None)
        raise UserError(
            f"{origin}, question {ids[row]}: the answer {truth[row]!r} is none of its options. "
            "Give every answer as its option's letter, as its text, or as its number from 0."
        )
    if "text" not in fitting:
        return fitting[0]
    if not all(map(_LONE_LETTER.fullmatch, truth)) and "letter" in fitting:
        fitting.remove("letter")  # "E. coli" and "B+" only look like letters.
    rivals = [form for form in fitting if places[form] != places["text"]]
    if rivals:
        console.warn(
            f"{origin}: the answers could be options or their {rivals[0]}s, so predictions are "
            "compared with them as they are written."
        )
        return ""
    return "number" if "number" in fitting else fitting[0]


def with_options(split: Columns, origin: str) -> Columns:
    """Adds `options` and the true one's `letter`, and makes that option's text the true answer."""
    answered_freely = "answers" in split and split["answers"].shape[1] > 1
    options = None if answered_freely else _options(split)
    if options is None or not columns.present(options).any():
        return split
    asked, form = columns.present(options).any(axis=1), "letter"
    if "answer" in split:
        truth = columns.mapped(str.strip, split["answers"][:, 0])
        form = _form_of_truth(truth[asked], options[asked], split["question_id"][asked], origin)
    split = split | {"options": options, _FORM: np.where(asked, form, "").astype(object)}
    if "answer" not in split or not form:
        return split
    places = map(_place, truth, options, split[_FORM])
    # In brackets, a letter cannot be taken for an option that is itself a letter.
    letters = columns.texts("" if place is None else f"({LETTERS[place]})" for place in places)
    text = chosen(truth, split)
    answer = columns.mapped(wording.fold_answer, text)
    return split | {"answer": answer, "answers": text[:, None], "letter": letters}
