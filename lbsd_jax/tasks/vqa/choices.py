"""Multiple-choice questions: a letter stands for its option, in the truth and in a prediction."""

import re
import string

import numpy as np

from lbsd_jax import columns, console
from lbsd_jax.columns import EXTRA, Columns
from lbsd_jax.errors import UserError
from lbsd_jax.io.cells import cell_text, unprinted
from lbsd_jax.tasks.vqa import wording

LETTERS = string.ascii_uppercase
_NUMBERED = "numbered"  # A key that a split has if its truth gave options by their numbers.
_LISTS = ("options", "choices", "multiple_choices")
# "B", "(b)", "B. a dog" and "The answer is B", but not "A dog".
_LETTER = re.compile(
    r"\W*([A-Za-z])\W*$|\W*([A-Z])[).:,]\s"
    r"|.*?(?i:answer|option|choice)(?: is)?\W+([A-Z])(?:\W*$|[).:,*])",
    re.DOTALL,
)


def _options(split: Columns) -> np.ndarray | None:
    for name in (EXTRA + name for name in _LISTS if EXTRA + name in split):
        cells = map(unprinted, split[name])
        lists = [[*map(cell_text, c)][: len(LETTERS)] if isinstance(c, list) else [] for c in cells]
        return columns.padded(lists) if any(lists) else None
    for prefix in ("", "option_", "choice_"):
        names = [name for a in LETTERS if (name := EXTRA + prefix + a.lower()) in split]
        if names[:2] == [f"{EXTRA}{prefix}a", f"{EXTRA}{prefix}b"]:
            texts = np.stack([split[name] for name in names], axis=1)
            return columns.mapped(lambda text: text.strip() or None, texts)
    return None


def _by_letter(text: str, options: np.ndarray) -> str | None:
    found = _LETTER.match(text)
    place = LETTERS.index(found[found.lastindex or 0].upper()) if found else len(options)
    return options[place] if place < len(options) else None


def _by_text(text: str, options: np.ndarray) -> str | None:
    said = wording.fold_answer(text).rstrip(".")
    return next((o for o in options if o and wording.fold_answer(o).rstrip(".") == said), None)


def _by_number(text: str, options: np.ndarray) -> str | None:
    return options[int(text)] if text.isdecimal() and int(text) < len(options) else None


def chosen(answers: np.ndarray, split: Columns) -> np.ndarray:
    """Returns each answer as the option that it names. Numbers count as they do in the truth."""
    if "options" not in split:
        return answers
    rules = [_by_number] * (_NUMBERED in split) + [_by_letter, _by_text]
    pairs = zip(answers, split["options"], strict=True)
    return columns.texts(
        next(filter(None, (rule(a, own) for rule in rules)), a) for a, own in pairs
    )


def letters_of(answers: np.ndarray, split: Columns) -> np.ndarray:
    """Returns each answer as its option's letter, if it is an option."""
    options = columns.mapped(lambda text: text and wording.fold_answer(text), split["options"])
    same = options == columns.mapped(wording.fold_answer, answers)[:, None]
    return np.where(same.any(axis=1), columns.texts(LETTERS)[same.argmax(axis=1)], answers)


def with_options(split: Columns, origin: str) -> Columns:
    """Adds `options` and the true one's `letter`, and makes that option's text the true answer."""
    several = "answers" in split and split["answers"].shape[1] > 1  # People answered freely.
    if several or (options := _options(split)) is None:
        return split
    if "answer" not in split:
        return split | {"options": options}
    asked, stated = columns.present(options).any(axis=1), split["answer"]
    # Without a 0 among them, numbers may as well count from 1.
    rules = [_by_letter, _by_text, *[_by_number] * ("0" in stated[asked].tolist())]
    found = {rule: columns.texts(map(rule, stated, options)) for rule in rules}
    lacking = {rule: np.flatnonzero(asked & ~columns.present(own)) for rule, own in found.items()}
    if not (fitting := [rule for rule in rules if not len(lacking[rule])]):
        fewest = min(lacking.values(), key=len)
        if len(fewest) == asked.sum() or all(map(str.isdecimal, stated[asked])):
            return split  # Its answers are compared as they are written.
        raise UserError(
            f"{origin}, question {split['question_id'][fewest[0]]}: the answer "
            f"{stated[fewest[0]]!r} is none of its options. Give every answer as its option's "
            "letter, as its text, or as its number from 0."
        )
    if {_by_text, _by_number} <= {*fitting} and (found[_by_text] != found[_by_number]).any():
        console.warn(
            f"{origin}: answers could be options or their numbers, so they are compared as they "
            "are written. To have letters matched, give the true answers as letters."
        )
        return split
    true = found[fitting[0]]
    letters = columns.texts(LETTERS[i] for i in (options == true[:, None]).argmax(axis=1))
    text = np.where(asked, true, split["answers"][:, 0])
    split = split | {"answer": columns.mapped(wording.fold_answer, text), "answers": text[:, None]}
    split |= {_NUMBERED: np.asarray(asked)} if fitting[0] is _by_number else {}
    return split | {"options": options, "letter": np.where(asked, letters, "")}
