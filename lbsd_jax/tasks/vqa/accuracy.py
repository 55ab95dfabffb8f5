"""The official VQA accuracy (Antol et al., 2015), in its current and legacy versions."""

import decimal
import re
from collections.abc import Callable

import numpy as np
from jaxtyping import Float

from lbsd_jax import columns
from lbsd_jax.tasks.vqa import wording
from lbsd_jax.tasks.vqa.vocabulary import soft_score

ANSWER_TYPES = ("yes/no", "number", "other")
METRIC_NAMES = {
    "current": "VQA accuracy (current version)",
    "legacy": "VQA accuracy (legacy version)",
    "folded": "accuracy (case and spacing folded)",
}


def _clean(answer: str) -> str:
    return answer.replace("\n", " ").replace("\t", " ").strip()


def _normalize(answer: str) -> str:
    return wording.normalize_answer(_clean(answer))


# How a version spells (a human answer when all agree, one when they differ), and likewise the
# prediction. `folded` is for users' own tables.
Spelling = Callable[[str], str]
_SPELLINGS: dict[str, tuple[tuple[Spelling, ...], ...]] = {
    "current": ((_clean, _normalize), (_clean, _normalize)),
    "legacy": ((str, wording.strip_punctuation), (_normalize, _normalize)),
    "folded": ((wording.fold_answer,) * 2,) * 2,
}


class Grader:
    """Scores predictions against one split's human answers, which it prepares only once."""

    def __init__(self, humans: np.ndarray, version: str) -> None:
        (agreed, differing), self._spell = _SPELLINGS[version]
        self._ids: dict[str, int] = {}
        codes, distinct = columns.factorize(humans)

        def encode(spell: Spelling) -> np.ndarray:
            ids = self._ids
            return np.array(
                [-1 if a is None else ids.setdefault(spell(a), len(ids)) for a in distinct],
                np.int32,
            )[codes]

        plain = encode(agreed)
        self._unanimous = ((plain == plain[:, :1]) | (plain < 0)).all(axis=1)
        self._humans = np.where(self._unanimous[:, None], plain, encode(differing))
        self._counts = (plain >= 0).sum(axis=1)

    def _known(self, predictions: np.ndarray, spell: Spelling) -> np.ndarray:
        return columns.mapped(lambda answer: self._ids.get(spell(answer), -2), predictions, int)

    def __call__(self, predictions: np.ndarray) -> Float[np.ndarray, " questions"]:
        """Returns each question's accuracy, from 0 to 1."""
        agreed, differing = (self._known(predictions, spell) for spell in self._spell)
        predicted = np.where(self._unanimous, agreed, differing)
        return soft_score((self._humans == predicted[:, None]).sum(axis=1), self._counts)


def official_id(key: str) -> int | str:
    """Returns an id as submissions hold it: as a number, if it is one."""
    return int(key) if re.fullmatch(r"0|[1-9][0-9]{0,17}", key) else key


def percent(values: np.ndarray) -> float:
    """Returns a mean in percent, to two decimals, with halves rounded up as the official code."""
    exact = decimal.Decimal(100 * float(np.sum(values, dtype=np.float64)) / len(values))
    return float(exact.quantize(decimal.Decimal("0.01"), decimal.ROUND_HALF_UP))


def breakdown(values: np.ndarray, labels: np.ndarray) -> dict[str, float]:
    codes, names = columns.factorize(labels)
    return {name: percent(values[codes == code]) for code, name in enumerate(names)}


def summarize(accuracy: np.ndarray, answer_types: np.ndarray) -> dict[str, float]:
    by_type = breakdown(accuracy, answer_types)
    ordered = {name: by_type[name] for name in ANSWER_TYPES if name in by_type} | by_type
    return {"overall": percent(accuracy)} | {k: v for k, v in ordered.items() if k != "overall"}
