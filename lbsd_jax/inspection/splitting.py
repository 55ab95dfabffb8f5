"""`lbsd split`: one table into train and test, at random or by changing priors."""

import collections
from pathlib import Path

import numpy as np
from jaxtyping import Bool, Int

from lbsd_jax import columns, console
from lbsd_jax.columns import Columns
from lbsd_jax.data.questions import reader
from lbsd_jax.errors import UserError
from lbsd_jax.io import storage
from lbsd_jax.io.cells import Renames
from lbsd_jax.scoring import wording

Marks = Bool[np.ndarray, " questions"]
Codes = Int[np.ndarray, " questions"]
# Each pass allows more: the share of a group's words that training may lose, and its answer too.
_PASSES = ((0.0, False), (0.1, False), (0.1, True))


def at_random(groups: Codes, share: float, random: np.random.Generator) -> Marks:
    """Marks whole groups, drawn at random, that make up about `share` of the questions."""
    order = random.permutation(groups.max() + 1)
    sizes = np.bincount(groups)[order]
    count = np.sum(sizes.cumsum() - sizes / 2 < share * len(groups))
    return np.isin(groups, order[: np.clip(count, 1, len(order) - 1)])


def by_priors(split: Columns, share: float, random: np.random.Generator) -> Marks:
    """Moves whole groups of question type and answer to test, as VQA-CP does.

    A group moves only if training keeps its question type, its words and its answer.
    """
    pairs = columns.texts(zip(split["question_type"], split["answer"], strict=True))
    groups, keys = columns.factorize(pairs)
    needs: list[collections.Counter[str]] = [collections.Counter() for _ in keys]
    for group, question in zip(groups, split["question"], strict=True):
        needs[group].update(wording.TOKENIZERS["unicode"](question))
    sizes, target = np.bincount(groups), share * len(groups)
    words_left = collections.Counter(word for need in needs for word in need)  # In groups.
    types_left, answers_left = (collections.Counter(part) for part in zip(*keys, strict=True))
    moved = np.zeros(len(keys), bool)
    for allowed_loss, may_lose_answer in _PASSES:
        count = sizes[moved].sum()
        if count >= target * (0.25 if may_lose_answer else 0.9):
            break
        for group in random.permutation(np.flatnonzero(~moved)):
            (kind, answer), need = keys[group], needs[group]
            lost = sum(times for word, times in need.items() if words_left[word] == 1)
            keeps_answer = may_lose_answer or answers_left[answer] > 1
            covered = keeps_answer and lost <= allowed_loss * need.total()
            if covered and types_left[kind] > 1 and count + sizes[group] / 2 <= target:
                moved[group], count = True, count + sizes[group]
                words_left.subtract(need.keys())
                types_left[kind] -= 1
                answers_left[answer] -= 1
    return moved[groups]


def _group_sides(groups: Codes, in_test: Marks) -> Marks:
    """Sends to test the groups that are richest in test questions, so that few are left out."""
    sizes = np.bincount(groups)
    order = np.argsort(-np.bincount(groups, in_test) / sizes, kind="stable")
    count = np.sum(sizes[order].cumsum() <= in_test.sum())
    return np.isin(groups, order[: np.clip(count, 1, len(order) - 1)])


def _shared_images(split: Columns, train: Marks, test: Marks) -> str:
    images, trained_on = split["image_id"][test].tolist(), set(split["image_id"][train].tolist())
    shared = [image for image in images if image in trained_on]
    if not shared:
        return "No image is on both sides."
    return (
        f"{len(set(shared)):,} of test's {len(set(images)):,} images are shared with training, and "
        f"{len(shared):,} test questions ask about them. --group=image_id keeps images apart."
    )


def _warn_if_narrow(split: Columns, test: Marks, share: float) -> None:
    """Warns of a test that is much smaller than was asked for, or nearly all of one type."""
    types = split["question_type"]
    ((kind, count),) = collections.Counter(types[test].tolist()).most_common(1)
    faults = []
    if test.mean() < 0.8 * share:
        faults.append(f"has {test.mean():.0%} of the questions, where {share:.0%} were asked for")
    if count / test.sum() > max(0.8, np.mean(types == kind) + 0.2):
        faults.append(f'is {count / test.sum():.0%} of the one question type "{kind}"')
    if faults:
        console.warn(
            f"Test {', and '.join(faults)}. A type and answer move as a whole, and only while "
            "training keeps their words. Try another --seed or --test_share, or --by=random."
        )


def split_table(
    path: str,
    out: Path,
    *,
    by: str,
    test_share: float,
    seed: int,
    group: str | None,
    renames: Renames,
) -> None:
    """Writes train.jsonl and test.jsonl, with all of the table's columns."""
    if not 0 < test_share < 1 or seed < 0:
        raise UserError("--test_share must lie between 0 and 1, and --seed must not be negative.")
    renames.check_ours(reader.NAMES, others=True)
    read = reader.read_questions([path], renames, needs=("image_id", "question", "answer"))
    renames.check_used()
    read.check_ids()
    split = read.columns
    if group:
        reader.mark_groups(split, group, read.origin)
    elif by == "random" and "group" not in split:
        split["group"] = split["image_id"]
    rule, random = reader.fill_question_types({"train": split}), np.random.default_rng(seed)
    groups = columns.factorize(split.get("group", split["question_id"]))[0]
    if by == "random":
        wanted = at_random(groups, test_share, random)
    else:
        wanted = by_priors(split, test_share, random)
    side = _group_sides(groups, wanted) if by == "priors" and "group" in split else wanted
    parts = {"train": ~wanted & ~side, "test": wanted & side, "left_out": wanted != side}
    if not (parts["train"].any() and parts["test"].any()):
        remedy = "Add questions, change --test_share or --group, or use --by=random."
        if by == "random":
            remedy = "Its questions are of one image or group. Part them with --group=question_id."
        raise UserError(f"{read.origin} cannot be split by {by}: one side would be empty. {remedy}")
    groups_named = {"split_group": split["group"]} if "group" in split else {}
    lines = read.as_json_lines(out, question_type=split["question_type"], **groups_named)
    files = {out / f"{name}.jsonl": rows for name, rows in parts.items() if rows.any()}
    for file, rows in files.items():
        if file.exists() and file.read_bytes() != "".join(lines[rows]).encode():
            raise UserError(f"{file} exists with other contents. Choose another --out.")
    for file, rows in files.items():
        storage.write_text(file, "".join(lines[rows]))
        console.say(f"{file}: {rows.sum():,} questions ({rows.mean():.0%}).")
    console.say(f"Question types: {rule}.")
    console.say(_shared_images(split, parts["train"], parts["test"]))
    if by == "priors":
        _warn_if_narrow(split, parts["test"], test_share)
    if parts["left_out"].any():
        console.warn(
            "The left-out questions would have put a group, or a type and answer, on both sides."
        )
