"""Multiple-choice questions: a letter stands for its option, in the truth and in a prediction."""

import re
import string

import numpy as np

from lbsd_jax import columns
from lbsd_jax.columns import EXTRA, Columns
from lbsd_jax.errors import UserError
from lbsd_jax.io.cells import cell_text, unprinted
from lbsd_jax.tasks.vqa import wording

LETTERS = string.ascii_uppercase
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


def chosen(answers: np.ndarray, split: Columns) -> np.ndarray:
    """Returns each answer as the option that it names, if it names one."""
    if "options" not in split:
        return answers
    pairs = zip(answers, split["options"], strict=True)
    return columns.texts(_by_letter(a, own) or _by_text(a, own) or a for a, own in pairs)


def letters_of(answers: np.ndarray, split: Columns) -> np.ndarray:
    """Returns each answer as its option's letter, if it is an option."""
    same = split["options"] == chosen(answers, split)[:, None]
    return np.where(same.any(axis=1), columns.texts(LETTERS)[same.argmax(axis=1)], answers)


def with_options(split: Columns, origin: str) -> Columns:
    """Adds `options` and the true one's `letter`, and makes that option's text the true answer."""
    if (options := _options(split)) is None:
        return split
    if "answer" not in split:
        return split | {"options": options}
    asked, stated = columns.present(options).any(axis=1), split["answer"]

    def by_number(text: str, own: np.ndarray) -> str | None:
        counts_from_0 = "0" in numbers  # Otherwise it may as well count from 1.
        return (
            own[int(text)] if counts_from_0 and text.isdecimal() and int(text) < len(own) else None
        )

    numbers, lacking = set(stated[asked].tolist()), []
    for rule in (_by_letter, _by_text, by_number):
        found = columns.texts(map(rule, stated, options))
        lacking.append(np.flatnonzero(asked & ~columns.present(found)))
        if not len(lacking[-1]):
            break
    else:
        if len(fewest := min(lacking, key=len)) == asked.sum() and EXTRA + "a" in split:
            return split  # Columns that only happen to be called a and b.
        raise UserError(
            f"{origin}, question {split['question_id'][fewest[0]]}: the answer "
            f"{stated[fewest[0]]!r} is none of its options. Give every answer as its option's "
            "letter, as its text, or as its number from 0."
        )
    letters = columns.texts(LETTERS[i] for i in (options == found[:, None]).argmax(axis=1))
    if split["answers"].shape[1] == 1:
        text = np.where(asked, found, split["answers"][:, 0])
        split = split | {"answer": columns.mapped(wording.fold_answer, text)}
        split["answers"] = text[:, None]
    return split | {"options": options, "letter": np.where(asked, letters, "")}
