"""What a list of true answers means: people's votes, or answers that are all accepted."""

from collections.abc import Callable

import numpy as np
from jaxtyping import Float, Int

from lbsd_jax import columns

VQA_PEOPLE = 10
_SAMPLE = 2000  # Lists that are enough to tell a table's kind.
_LEAST_AGREEMENT = 0.1  # People agree on most questions. A repeat in fewer lists is a slip.
_NEARLY_ALL = 0.9

Spelling = Callable[[str], str]


def soft_score(agreeing: np.ndarray, humans: np.ndarray) -> np.ndarray:
    """Returns VQA's accuracy, a mean over leaving out each human. One human means exact match."""
    k, n = agreeing, humans
    leave_one_out = (k * np.minimum(1, (k - 1) / 3) + (n - k) * np.minimum(1, k / 3)) / n
    return np.where(n == 1, k, leave_one_out)


def spelled(answers: np.ndarray, spell: Spelling) -> np.ndarray:
    """Applies `spell` to every answer of a padded array."""
    return columns.mapped(lambda answer: None if answer is None else spell(answer), answers)


def agreement(ids: Int[np.ndarray, "questions humans"]) -> Int[np.ndarray, "questions humans"]:
    """Returns how many of a question's humans give each one's answer."""
    agreeing = np.zeros(ids.shape, np.int16)
    for human in ids.T:
        agreeing += ids == human[:, None]
    return agreeing


def _most_agreeing(answers: np.ndarray, spell: Spelling) -> Int[np.ndarray, " questions"]:
    """Returns how often each question's commonest answer is given."""
    agreeing = agreement(columns.factorize(spelled(answers, spell))[0]).astype(int)
    return agreeing.max(axis=1, where=columns.present(answers), initial=0)


def _sample_of_lists(answers: np.ndarray) -> np.ndarray:
    """Returns a sample of the rows that have several answers."""
    rows = np.flatnonzero(columns.present(answers[:, 1:2]).any(axis=1))
    return answers[rows[:: 1 + len(rows) // _SAMPLE]]


def are_votes(answers: np.ndarray) -> bool:
    """Tells whether a table's lists are people's votes, in which answers repeat."""
    repeats = _most_agreeing(_sample_of_lists(answers), str.strip) > 1
    return bool(repeats.sum() > _LEAST_AGREEMENT * len(repeats))


def are_ten_votes(answers: np.ndarray) -> bool:
    """Tells whether a table's lists are the votes of ten people, as in VQA."""
    counts = columns.present(_sample_of_lists(answers)).sum(axis=1)
    return are_votes(answers) and bool(np.mean(counts == VQA_PEOPLE) >= _NEARLY_ALL)


def full_marks(answers: np.ndarray, spell: Spelling) -> Float[np.ndarray, " questions"]:
    """Returns the `soft_score` that counts as wholly right for each question.

    That formula is made for ten people: by it, one of two accepted answers would score 1/6. So
    elsewhere full marks go to each accepted answer, and to the commonest of people's votes.
    """
    if answers.shape[1] == 1 or are_ten_votes(answers):
        return np.ones(len(answers))
    counts = columns.present(answers).sum(axis=1)
    ten_votes = counts == VQA_PEOPLE  # These rows are scored as in VQA.
    if are_votes(answers):
        needed = _most_agreeing(answers, spell)
    else:
        needed = np.ones_like(counts)
        ten_votes &= _most_agreeing(answers, str.strip) > 1
    return np.where(ten_votes, 1, soft_score(needed, counts))


def assumption(answers: np.ndarray) -> str | None:
    """Returns a sentence on how a table's lists are scored, unless it has none or VQA's own."""
    if answers.shape[1] == 1 or are_ten_votes(answers):
        return None
    if are_votes(answers):
        return (
            "Answers repeat within its lists, so they are taken as people's votes: the commonest "
            "is right, and the others get a share."
        )
    return (
        "Its lists are taken as accepted answers, each of which is right, since people's votes "
        "would repeat."
    )
