"""Anyone's replies, matched to the true answers: by their ids, or else by their content."""

import collections
import dataclasses
import re
from collections.abc import Callable, Collection, Iterator, Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from lbsd_jax import columns, console
from lbsd_jax.columns import EXTRA, Columns
from lbsd_jax.data.predictions.replies import ROW, Replies, either
from lbsd_jax.errors import UserError, some
from lbsd_jax.io.cells import composed, id_text
from lbsd_jax.scoring.final_answer import BLANK_REPLY, Failures
from lbsd_jax.scoring.outcomes import Grades, Scorer
from lbsd_jax.scoring.wording import fold_answer, without_image_mark

_REPEATED_ID = EXTRA + "original_question_id"  # The id that the file gave to several questions.
Places = tuple[list[int], list[int]]  # Some questions' rows, and the replies that may answer them.
_FAULTS = {"missing": "count as wrong", "extra": "are left out", "repeated": "count once"}
_MOST = 0.9  # Of the replies, to settle a join. Tools tidy a few questions.


def _gist(line: str) -> str:
    """Returns a question's first sentence, without what a tool has put after it."""
    sentence = re.split(r"(?<=[?.])\s", without_image_mark(line))[0]
    return fold_answer(sentence).rstrip("?. ")


def _gist_of_prompt(prompt: str, known: set[str]) -> str:
    lines = (re.sub(r"^\w+: ", "", line) for line in prompt.splitlines())
    return next((gist for gist in map(_gist, (prompt, *lines)) if gist in known), prompt)


def _shared_ids(replies: Replies, truth: Columns) -> np.ndarray | None:
    """Returns what the replies' ids mean, if no one question: in LLaVA's TextVQA, the image."""
    ids = set(replies.rows["id"].tolist())
    if ids <= set(truth.get("image_id", ())) and ids.isdisjoint(truth["question_id"]):
        return truth["image_id"]
    return truth.get(_REPEATED_ID)


def _clues(replies: Replies, truth: Columns) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yields what both files say of each row, from the most telling on."""
    if replies.key != ROW and (shared := _shared_ids(replies, truth)) is not None:
        yield shared, replies.rows["id"]
    if "question" in truth and (prompts := replies.rows["prompt"]).all():
        asked = columns.mapped(_gist, truth["question"])
        gists = set(asked.tolist())
        yield asked, columns.mapped(lambda text: _gist_of_prompt(text, gists), prompts)
    for ours, theirs in (("image_id", "image"), ("answer", "target")):
        if ours in truth and replies.rows[theirs].all():
            known = columns.mapped(fold_answer, truth[ours])
            logged = columns.mapped(fold_answer, replies.rows[theirs])
            if set(logged.tolist()) <= set(known.tolist()):  # Otherwise they are spelled apart.
                yield known, logged


def _rows_by_content(replies: Replies, truth: Columns) -> Int[np.ndarray, " replies"]:
    """Returns each reply's question, or -1."""
    rows = np.full(columns.length(replies.rows), -1)
    clues = list(_clues(replies, truth))
    alike: dict[tuple, Places] = collections.defaultdict(lambda: ([], []))
    for side in (0, 1):
        for place, key in enumerate(zip(*(clue[side] for clue in clues), strict=True)):
            alike[key][side].append(place)
    unsettled = []
    for asked, answering in alike.values():
        if len(asked) != len(answering):
            continue
        rows[answering] = asked
        if len(set(truth["answer"][asked].tolist())) > 1:
            unsettled += answering
    # Only the order tells those apart, so it must be the annotations' order throughout.
    if np.any(np.diff(rows[rows >= 0]) < 0):
        rows[unsettled] = -1
    return rows


def _joined_by_content(replies: Replies, truth: Columns) -> Replies | None:
    """Returns the replies under the annotations' own ids, if their content settles those."""
    has_prompts = "question" in truth and replies.rows["prompt"].all()
    if not (has_prompts if replies.key == ROW else _shared_ids(replies, truth) is not None):
        return None
    rows = _rows_by_content(replies, truth)
    if replies.key == ROW and np.mean(rows >= 0) < _MOST:
        return None
    changed = {"id": np.where(rows >= 0, truth["question_id"][rows], replies.rows["place"])}
    if has_prompts:
        changed["prompt"] = np.where(rows >= 0, truth["question"][rows], replies.rows["prompt"])
    rejoined = replies.rows | changed
    return dataclasses.replace(replies, rows=rejoined, key="question_id", doubtful=False)


@dataclasses.dataclass(frozen=True)
class Predictions:
    answers: np.ndarray  # In the order of the true answers.
    missing: Bool[np.ndarray, " questions"]  # Absent, blank or failed.
    absent: Bool[np.ndarray, " questions"]
    blank: Bool[np.ndarray, " questions"]  # In the file, but empty.
    places: np.ndarray  # Where each answer was read; empty if its prompt confirms it, or if absent.
    p_yes: Float[np.ndarray, " questions"]  # The probability of yes against no, or NaN.
    marks: Float[np.ndarray, " questions"]  # What the file's own tool gave, or NaN.
    confidence: Float[np.ndarray, " questions"]  # The probability of the answer given, or NaN.

    @property
    def is_marked(self) -> bool:
        return not np.isnan(self.marks).all()

    def graded(self, grader: Callable[[np.ndarray], Grades], scorer: Scorer) -> Grades:
        """Returns the official grades. No reply scores 0, but some scorers do grade a blank."""
        void = self.missing & ~self.blank if scorer.grades_blanks else self.missing
        graded = grader(self.answers)
        graded["score"] = np.where(np.isnan(self.marks), graded["score"], self.marks)
        return {name: np.where(void, 0, grades) for name, grades in graded.items()}


class _Join(NamedTuple):
    replies: Replies
    wanted: list[str]  # The annotations' ids, of the kind that the replies have.
    rows: Int[np.ndarray, " questions"]  # Each one's reply, or -1.
    agree: Bool[np.ndarray, " questions"]  # Whether the reply's prompt has the question in it.
    other: Bool[np.ndarray, " questions"]  # Whether it is another of the questions instead.

    @property
    def confirmed(self) -> bool:
        return bool(self.agree.sum() >= _MOST * max((self.rows >= 0).sum(), 1))

    def column(self, name: str, if_absent: str | float = "") -> np.ndarray:
        """Returns one of the replies' columns, in the order of the questions."""
        return np.where(self.rows >= 0, self.replies.rows[name][self.rows], if_absent)


def _folded(text: str) -> str:
    return fold_answer(composed(text)).rstrip("?. ")


def _join(replies: Replies, truth: Columns) -> _Join:
    if replies.key == ROW:
        wanted = list(map(str, truth.get(ROW, range(columns.length(truth)))))
    else:  # Where both files have a column `id`, that joins them.
        wanted = columns.mapped(id_text, truth.get(replies.key, truth["question_id"])).tolist()
        wanted = wanted if len(set(wanted)) == len(wanted) else truth["question_id"].tolist()
    places = {key: row for row, key in enumerate(replies.rows["id"].tolist())}
    rows = np.array([places.get(key, -1) for key in wanted])
    agree, other = np.zeros((2, len(rows)), bool)
    if "question" in truth and replies.rows["prompt"].any():
        asked = columns.mapped(_folded, truth["question"])
        prompts, known = np.where(rows >= 0, replies.rows["prompt"][rows], ""), set(asked) - {""}
        agree = np.array([q in _folded(p) for q, p in zip(asked, prompts, strict=True)])
        agree &= rows >= 0
        other[~agree] = [any(_folded(s) in known for s in p.split("\n")) for p in prompts[~agree]]
    return _Join(replies, wanted, rows, agree, other)


def names_split(path: str, split: str) -> bool:
    """Tells whether a path has the split's name as a word of its own."""
    word = rf"(?<![a-z]){re.escape(split.lower())}(?![a-z])"
    return bool(split and re.search(word, path.lower()))


def _best(candidates: Sequence[Replies], truth: Columns, split: str) -> _Join:
    """Chooses by the prompts, then by the split's name, and then by the ids."""

    def merit(join: _Join) -> tuple[int, ...]:
        matched, path = (join.rows >= 0).sum(), join.replies.split
        named = names_split(path.rpartition("/")[2], split), names_split(path, split)
        return join.agree.sum(), matched > 0, not join.replies.doubtful, *named, matched

    first, *rest = sorted((_join(way, truth) for way in candidates), key=merit, reverse=True)
    for join in rest:
        if merit(join) == merit(first) and (join.column("answer") != first.column("answer")).any():
            origins = some([*dict.fromkeys([first.replies.origin, join.replies.origin])], width=200)
            raise UserError(
                f"{origins}: several sets of answers have the ids of the split {split}. Give a "
                "file for each split, named after it, and name the splits as "
                "--annotations=NAME=FILE."
            )
    return first


def _check_prompts(join: _Join, truth: Columns) -> None:
    replies, matched = join.replies, join.rows >= 0
    unproven = replies.doubtful and replies.key not in truth.keys() - {ROW} and not join.confirmed
    if unproven and not ("question" in truth and replies.rows["prompt"].any()):
        raise UserError(
            f"{replies.origin} has no question ids, only rows, and there are no questions on both "
            "sides to check their order by. Give annotations with their questions, or name the "
            "ids with --columns=question_id=NAME."
        )
    wrong = np.flatnonzero(matched & ~join.agree if unproven else join.other)
    if wrong.size:
        row = join.rows[wrong[0]]
        message = (
            f"{replies.rows['place'][row]}: the prompt is {replies.rows['prompt'][row][:80]!r}, "
            f"and the annotations ask {truth['question'][wrong[0]][:80]!r} ({len(wrong):,} differ)."
        )
        if unproven or len(wrong) > 0.01 * matched.sum():
            raise UserError(f"{message} Give the annotations that the model was asked, in order.")
        console.warn(message)


def _check_repeats(replies: Replies) -> None:
    first: dict[str, str] = {}
    rows = replies.rows
    for key, answer, place in zip(rows["id"], rows["answer"], rows["place"], strict=True):
        if first.setdefault(key, answer) != answer:
            both = f"{first[key]!r} and {answer!r}"
            raise UserError(f"{place}: question {key} is repeated, with {both}. Keep one.")


def _check_ids(
    join: _Join, allow: Collection[str], spare: Collection[str] | bool, hint: str
) -> None:
    wanted, origin = join.wanted, join.replies.origin
    known, seen = set(wanted), collections.Counter(join.replies.rows["id"].tolist())
    faults = {
        "missing": [key for key in wanted if key not in seen],
        "extra": [key for key in seen if key not in known],
        "repeated": [key for key, count in seen.items() for _ in range(count - 1)],
    }
    tally = {kind: f"{len(keys):,} {kind} ({some(keys)})" for kind, keys in faults.items() if keys}
    counted = f"{origin} does not match the annotations. Question ids: {'; '.join(tally.values())}."
    if faults["extra"] == ["0"] and faults["missing"] == [str(len(wanted))]:
        raise UserError(
            f"{counted} One file counts from 0 and the other from 1. Name the annotations' own ids "
            "with --columns=question_id=NAME; an object's keys are called key."
        )
    if known.isdisjoint(seen):
        raise UserError(f"{counted} Give the files of one split, or name the ids with --columns.")
    if spare is True or (spare and all(key in spare for key in faults["extra"])):
        tally.pop("extra", None)
    if tally.keys() - set(allow):
        effects = ", and ".join(f"{kind} ones {_FAULTS[kind]}" for kind in tally)
        hint = hint if "missing" in tally else ""
        raise UserError(f"{counted} With --allow={','.join(tally)}, {effects}.{hint}")
    for kind, count in tally.items():
        if not (kind == "missing" and "unanswered" in allow):
            console.warn(f"{origin}: {count}. They {_FAULTS[kind]}.")


def _check_copy(replies: Replies, predicted: Predictions, truth: Columns) -> None:
    """Refuses, or warns of, predictions that only copy the truth while another column has text."""
    answered = ~predicted.missing
    pairs = zip(predicted.answers[answered], truth["answer"][answered], strict=True)
    if not answered.any() or any(fold_answer(reply) != fold_answer(true) for reply, true in pairs):
        return
    new = [name for name in replies.rivals if name not in truth and EXTRA + name not in truth]
    if new and replies.guessed:
        raise either(replies.origin, [*new, replies.guessed])
    if replies.rivals:
        console.warn(
            "Every prediction is the true answer. If the model's are in another column "
            f"({some(replies.rivals, 12)}), name it with --columns=prediction=NAME."
        )


def _marks(join: _Join, truth: Columns) -> Float[np.ndarray, " questions"]:
    """Returns the file's marks, unless they fail replies that are the truth word for word."""
    replies, marks = join.replies, join.column("mark", np.nan)
    if not replies.marks:
        return marks
    if replies.marks.doubtful:
        reply = columns.mapped(_folded, join.column("answer"))
        letters = columns.mapped(lambda text: text.strip("()").lower(), truth.get("letter", reply))
        is_true = reply == columns.mapped(_folded, truth["answer"])
        if "letter" in truth:
            is_true |= (reply == letters) & (reply != "")
        if is_true.any() and np.mean(marks[is_true] > 0) < _MOST:
            return np.full(len(marks), np.nan)
    console.note(
        f"{replies.origin}: its own marks, {replies.marks.column}, are the score. With --metric "
        "or --benchmark, its replies are judged anew."
    )
    return marks


def _readings(candidates: Sequence[Replies], truth: Columns) -> list[Replies]:
    """Adds the joins that only the rows' content can make."""
    readings = []
    for replies in candidates:
        by_row = replies.key == ROW
        is_enough = by_row and (not replies.doubtful or _join(replies, truth).agree.all())
        rejoined = None if is_enough else _joined_by_content(replies, truth)
        if rejoined is None or by_row:
            readings.append(replies)
        if rejoined is not None:
            readings.append(rejoined)
    return readings


def match(
    candidates: Sequence[Replies],
    truth: Columns,
    allow: Collection[str],
    *,
    split: str = "test",
    spare: Collection[str] | bool = False,
    hint: str = "",
    with_marks: bool = False,
) -> Predictions:
    """Finds a prediction for each question of `truth`.

    Args:
        candidates: The ways to read one model's files.
        allow: The faults to go on despite. With `unanswered`, the caller drops missing questions.
        split: The name of the split that `truth` is.
        spare: Ids that the files may have beyond the split's, or True for any. Unless it is False,
            prompts that confirm the join also excuse any.
        hint: One more remedy for missing predictions.
        with_marks: Whether to keep the marks that a file has.
    """
    join = _best(_readings(candidates, truth), truth, split)
    _check_repeats(join.replies)
    if (join.rows >= 0).any():
        _check_prompts(join, truth)
    if spare is not False and join.confirmed:
        spare = True
    _check_ids(join, allow, spare, hint)
    answers, absent = join.column("answer"), join.rows < 0
    missing = columns.mapped(Failures(truth), answers, bool)
    blank = columns.mapped(BLANK_REPLY.fullmatch, answers, bool)
    for kind, rows in (("blank", blank & ~absent), ("failed", missing & ~blank)):
        if ids := truth["question_id"][rows].tolist():
            counted = f"{len(ids):,} {kind} ({some(ids)})"
            console.warn(f"{join.replies.origin}: {counted}, which answer nothing.")
    places, p_yes = np.where(join.agree, "", join.column("place")), join.column("p_yes", np.nan)
    answers, unknown = np.where(missing, "", answers), np.full(len(answers), np.nan)
    marks = _marks(join, truth) if with_marks else unknown
    matched = Predictions(answers, missing, absent, blank & ~absent, places, p_yes, marks, unknown)
    _check_copy(join.replies, matched, truth)
    return matched
