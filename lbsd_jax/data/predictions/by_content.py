"""Joins replies to questions where ids repeat or are absent: by text, image, truth and order."""

import collections
import dataclasses
import re
from collections.abc import Iterator

import numpy as np
from jaxtyping import Int

from lbsd_jax import columns
from lbsd_jax.columns import EXTRA, Columns
from lbsd_jax.data.predictions.replies import ROW, Replies

REPEATED_ID = EXTRA + "original_question_id"  # The id that the file gave to several questions.
_MOST = 0.9  # Of the replies, which must find their question if they have no ids.
Places = tuple[list[int], list[int]]  # Some questions' rows, and the replies that may answer them.


def _folded(text: str) -> str:
    return " ".join(text.lower().split())


def _gist(line: str) -> str:
    """Returns a question without the instruction that a tool has put after it."""
    return _folded(re.split(r"(?<=[?.])\s", line.replace("<image>", "").strip())[0]).rstrip("?. ")


def _gist_of_prompt(prompt: str, known: set[str]) -> str:
    lines = (re.sub(r"^\w+: ", "", line) for line in prompt.splitlines())
    return next((gist for gist in map(_gist, (prompt, *lines)) if gist in known), prompt)


def _clues(replies: Replies, truth: Columns) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yields what both files say of each row, from the most telling on."""
    if replies.key != ROW:
        yield truth[REPEATED_ID], replies.rows["id"]
    if "question" in truth and replies.rows["prompt"].all():
        asked = columns.mapped(_gist, truth["question"])
        gists = set(asked.tolist())
        yield (
            asked,
            columns.mapped(lambda text: _gist_of_prompt(text, gists), replies.rows["prompt"]),
        )
    for ours, theirs in (("image_id", "image"), ("answer", "target")):
        if ours in truth and replies.rows[theirs].all():
            known, said = (columns.mapped(_folded, c) for c in (truth[ours], replies.rows[theirs]))
            if set(said.tolist()) <= set(known.tolist()):  # Otherwise they are spelled apart.
                yield known, said


def _rows(replies: Replies, truth: Columns) -> Int[np.ndarray, " replies"]:
    """Returns each reply's question, or -1."""
    rows = np.full(columns.length(replies.rows), -1)
    clues = list(_clues(replies, truth))
    alike: dict[tuple, Places] = collections.defaultdict(lambda: ([], []))
    for side in (0, 1):
        for place, key in enumerate(zip(*(clue[side] for clue in clues), strict=True)):
            alike[key][side].append(place)
    unsettled = []
    for asked, given in alike.values():
        if len(asked) != len(given):
            continue
        rows[given] = asked
        if len(set(truth["answer"][asked].tolist())) > 1:
            unsettled += given
    # Only the order tells those apart, so it must be the annotations' order throughout.
    if np.any(np.diff(rows[rows >= 0]) < 0):
        rows[unsettled] = -1
    return rows


def joined(replies: Replies, truth: Columns) -> Replies | None:
    """Returns the replies under the annotations' own ids, if their content settles those."""
    has_prompts = "question" in truth and replies.rows["prompt"].all()
    if not (has_prompts if replies.key == ROW else REPEATED_ID in truth):
        return None
    rows = _rows(replies, truth)
    if replies.key == ROW and np.mean(rows >= 0) < _MOST:
        return None
    changed = {"id": np.where(rows >= 0, truth["question_id"][rows], replies.rows["place"])}
    if has_prompts:
        changed["prompt"] = np.where(rows >= 0, truth["question"][rows], replies.rows["prompt"])
    return dataclasses.replace(
        replies, rows=replies.rows | changed, key="question_id", doubtful=False
    )
