"""Multiple-choice questions: a letter stands for its option, in the truth and in a prediction."""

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
from lbsd_jax.scoring.final_answer import final_answer
from lbsd_jax.scoring.named_option import (
    LETTERS,
    LONE_LETTER,
    Options,
    by_leading_letter,
    by_lone_letter,
    by_number,
    by_text,
    in_reply,
)

_LETTERED = re.compile(r"(?:^|(?<=\s))\(?([A-Za-z])[).:]\s+")
_LISTS = ("options", "choices", "multiple_choices", "index2ans")
_FORM = "option_form"  # A split's key for how its truth names options; empty for a free answer.
_FEW = 0.2  # Of the questions. If more are odd, the file is not what it is taken for.
Rule = Callable[[str, Options], int | None]  # Returns the place of the option that is named.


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
    for text in (answer, final_answer(answer)):
        for rule in _RULES[form]:
            if (place := rule(text, options)) is not None:
                return place
    return in_reply(answer, options) if form else None


def has_options(split: Columns) -> Bool[np.ndarray, " questions"]:
    """Marks the questions whose true answer is one of their options."""
    if "letter" not in split:
        return np.zeros(columns.length(split), bool)
    return split["letter"] != ""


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
