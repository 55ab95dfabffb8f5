"""Questions that are asked twice, within a split or across two."""

import re

import numpy as np
from jaxtyping import Bool

from lbsd_jax import columns
from lbsd_jax.columns import Columns
from lbsd_jax.scoring.wording import fold_answer

Flags = dict[str, Bool[np.ndarray, " questions"]]
_SPACES_AND_STOPS = re.compile(r"[\s?.,]+")


def _wordings(split: Columns) -> np.ndarray:
    """Returns each question with its options, without its case, spaces and stops."""
    texts = split["question"]
    if "options" in split:
        texts = texts + columns.texts(str(sorted(filter(None, row))) for row in split["options"])
    return columns.mapped(lambda text: _SPACES_AND_STOPS.sub("", text.casefold()), texts)


def _with_images(split: Columns) -> np.ndarray:
    return columns.texts(zip(split["image_id"], _wordings(split), strict=True))


def _among(values: np.ndarray, others: np.ndarray) -> Bool[np.ndarray, " questions"]:
    return columns.mapped(set(others.tolist()).__contains__, values, bool)


def within(split: Columns) -> Flags:
    """Marks questions that are asked again of the same image, and those whose answers differ."""
    if "image_id" not in split:
        return {}
    asked = columns.factorize(_with_images(split))[0]
    answers = columns.factorize(columns.mapped(fold_answer, split["answer"]))[0]
    distinct_answers = np.bincount(np.unique(np.stack([asked, answers]), axis=1)[0])
    return {"repeated": np.bincount(asked)[asked] > 1, "conflicting": distinct_answers[asked] > 1}


def across(test: Columns, train: Columns) -> Flags:
    """Marks test's questions whose wording, whose image, or both together are in training."""
    flags = {"wording_in_train": _among(_wordings(test), _wordings(train))}
    if "image_id" in test and "image_id" in train:
        flags["image_in_train"] = _among(test["image_id"], train["image_id"])
        flags["repeats_train"] = _among(_with_images(test), _with_images(train))
    return flags
