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
from lbsd_jax.scoring.wording import fold_answer

REPEATED_ID = EXTRA + "original_question_id"  # The id that the file gave to several questions.
_MOST = 0.9  # Of the replies, which must find their question if they have no ids.
Places = tuple[list[int], list[int]]  # Some questions' rows, and the replies that may answer them.


def _gist(line: str) -> str:
    """Returns a question's first sentence, without what a tool has put after it."""
    sentence = re.split(r"(?<=[?.])\s", line.replace("<image>", "").strip())[0]
    return fold_answer(sentence).rstrip("?. ")


def _gist_of_prompt(prompt: str, known: set[str]) -> str:
    lines = (re.sub(r"^\w+: ", "", line) for line in prompt.splitlines())
    return next((gist for gist in map(_gist, (prompt, *lines)) if gist in known), prompt)


def _shared_ids(replies: Replies, truth: Columns) -> np.ndarray | None:
    """Returns what the replies' ids mean, if no one question: in LLaVA's TextVQA, the image."""
    ids = set(replies.rows["id"].tolist())
    if ids <= set(truth.get("image_id", ())) and ids.isdisjoint(truth["question_id"]):
        return truth["image_id"]
    return truth.get(REPEATED_ID)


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


def _rows(replies: Replies, truth: Columns) -> Int[np.ndarray, " replies"]:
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


def joined(replies: Replies, truth: Columns) -> Replies | None:
    """Returns the replies under the annotations' own ids, if their content settles those."""
    has_prompts = "question" in truth and replies.rows["prompt"].all()
    if not (has_prompts if replies.key == ROW else _shared_ids(replies, truth) is not None):
        return None
    rows = _rows(replies, truth)
    if replies.key == ROW and np.mean(rows >= 0) < _MOST:
        return None
    changed = {"id": np.where(rows >= 0, truth["question_id"][rows], replies.rows["place"])}
    if has_prompts:
        changed["prompt"] = np.where(rows >= 0, truth["question"][rows], replies.rows["prompt"])
    rejoined = replies.rows | changed
    return dataclasses.replace(replies, rows=rejoined, key="question_id", doubtful=False)
