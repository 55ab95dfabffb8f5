"""The best fixed answers: the most that one fixed answer for each question type can score."""

import numpy as np
import scipy  # It loads its parts when they are first used.
from jaxtyping import Float

from lbsd_jax import columns
from lbsd_jax.analysis.diagnosis import types_are_coarse
from lbsd_jax.columns import Columns
from lbsd_jax.data.vocabulary import Vocabulary
from lbsd_jax.scoring.wording import fold_answer


def _everything(*splits: Columns) -> Vocabulary:
    """Returns a vocabulary of all the splits' answers and question types."""
    answers, types = set(), set()
    for split in splits:
        answers.update(split["answers"][columns.present(split["answers"])].tolist())
        types.update(split["question_type"].tolist())
    folded = sorted(set(map(fold_answer, answers)))
    return Vocabulary([], folded, sorted(types), "updn", official=False)


def best_answers(split: Columns) -> np.ndarray:
    """Returns, for each question, the one answer that would score most on its whole type."""
    everything = _everything(split)
    (ids, scores), types = everything.targets(split), everything.type_ids(split)
    totals = scipy.sparse.csr_array((scores.ravel(), (types.repeat(ids.shape[1]), ids.ravel())))
    return columns.texts(everything.answers)[totals.argmax(axis=1)][types]


def _gains(splits: tuple[Columns, Columns]) -> list[Float[np.ndarray, "answers 2"]]:
    """Returns, for each type, what each of its answers would add to the two splits' scores."""
    everything = _everything(*splits)
    cells, gains = [], []
    for side, split in zip(np.eye(2), splits, strict=True):
        (ids, scores), types = everything.targets(split), everything.type_ids(split)
        cells.append((types[:, None].astype(int) * len(everything.answers) + ids)[scores > 0])
        gains.append(100 / len(ids) * scores[scores > 0, None] * side)
    distinct, places = np.unique(np.concatenate(cells), return_inverse=True)
    sums = np.stack([np.bincount(places, side) for side in np.concatenate(gains).T], axis=1)
    return np.split(sums, np.flatnonzero(np.diff(distinct // len(everything.answers))) + 1)


def blind_ceiling(train: Columns, test: Columns) -> Float[np.ndarray, "corners 2"]:
    """Returns the corners, as scores on train and on test, from the best on train to that on test.

    It reads test's labels, so it is a bound and no model. It is empty if it would bound nothing.
    """
    if not types_are_coarse(test):
        return np.zeros((0, 2))
    share = np.linspace(1e-6, 1 - 1e-6, 201)  # Of test, in what each type's answer is chosen by.
    weights = np.array([1 - share, share])
    best = sum(gains[(gains @ weights).argmax(axis=0)] for gains in _gains((train, test)))
    return np.unique(np.round(best, 2), axis=0)[::-1]
