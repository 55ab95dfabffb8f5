"""What a VQA data set is like: its size, its vocabulary's ceiling, and how its priors shift."""

import numpy as np
from jaxtyping import Int

from lbsd_jax import columns, console
from lbsd_jax.analysis.controls.priors import prior_guesses
from lbsd_jax.columns import Columns
from lbsd_jax.data.prepared import Dataset
from lbsd_jax.data.vocabulary import Vocabulary, learn_vocabulary
from lbsd_jax.scoring import wording
from lbsd_jax.scoring.outcomes import percent
from lbsd_jax.scoring.vqa import Grader

_LOW_CEILING = 70


def ceiling(vocabulary: Vocabulary, split: Columns) -> float:
    """Returns the score, in percent, of always choosing the vocabulary's best answer."""
    return percent(vocabulary.targets(split)[1].max(axis=1))


def warn_of_low_ceiling(vocabulary: Vocabulary, train: Columns) -> None:
    if (best := ceiling(vocabulary, train)) < _LOW_CEILING:
        console.warn(
            f"The vocabulary's ceiling is low: no model can score over {best:.1f}% even on the "
            "training questions. Lower --min_answer_count, or merge rare answers."
        )


def _column(vocabulary: Vocabulary, priors: np.ndarray, split: Columns) -> dict[str, str]:
    tokens = columns.mapped(wording.TOKENIZERS["unicode"], split["question"])
    types, known = vocabulary.type_ids(split), set(vocabulary.words)
    counts = {
        "questions": len(tokens),
        "images": len(set(split["image_id"].tolist())),
        "questions of over 14 words": sum(len(words) > 14 for words in tokens),
        "questions with an unseen word": sum(not known.issuperset(words) for words in tokens),
        "questions of an unseen type": int(np.sum(types == len(vocabulary.question_types))),
    }
    column = {label: f"{count:,}" for label, count in counts.items()}
    if "answers" in split:
        grade = Grader(split["answers"], "current" if vocabulary.official else "folded")
        guesses = prior_guesses(vocabulary, priors, split)["prior"]
        column["distinct answers"] = f"{len(set(split['answer'].tolist())):,}"
        column["vocabulary ceiling"] = f"{ceiling(vocabulary, split):.1f}%"
        column["question type alone scores"] = f"{percent(grade(guesses)):.1f}%"
    return column


def summary(dataset: Dataset, min_answer_count: int) -> str:
    """Returns a table with a column for each split, and lines on the vocabulary and the types."""
    train, official = dataset.splits["train"], dataset.about["official"]
    for least in (min_answer_count, 1):
        vocabulary = learn_vocabulary(
            train, official=official, tokenizer="unicode", min_answer_count=least
        )
        if vocabulary.answers:
            break
    warn_of_low_ceiling(vocabulary, train)
    priors = vocabulary.priors(train)
    table = [_column(vocabulary, priors, split) for split in dataset.splits.values()]
    rows = [[label, *(column.get(label, "-") for column in table)] for label in table[0]]
    return (
        f"{console.table([['', *dataset.splits], *rows])}\n"
        f"Vocabulary: {len(vocabulary.answers):,} answers at --min_answer_count={least}.\n"
        f"Question types: {len(vocabulary.question_types):,}, {dataset.about['question_types']}."
    )


_SAMPLE, _PERMUTATIONS = 5000, 199
_LEVEL = 0.01
_LEAST = 0.05
Codes = Int[np.ndarray, " questions"]


def _distance(types: Codes, cells: Codes, is_second: np.ndarray) -> float:
    """Estimates half the squared distance between two splits' priors, without bias.

    A cell is a question type with an answer. The splits have a and b questions in each cell, and
    m and n of each type.
    """
    type_of = np.zeros(cells.max() + 1, int)
    type_of[cells] = types
    a, b = np.bincount(cells, ~is_second), np.bincount(cells, is_second)
    sums = np.array([np.bincount(type_of, x) for x in (a, b, a * (a - 1), b * (b - 1), a * b)])
    m, n, aa, bb, ab = sums[:, (sums[0] > 1) & (sums[1] > 1)]
    squared = aa / (m * (m - 1)) + bb / (n * (n - 1)) - 2 * ab / (m * n)
    return float(np.average(squared, weights=m * n / (m + n))) / 2 if len(m) else 0.0


def prior_shift(first: Columns, second: Columns) -> float:
    """Returns how far two splits' priors differ, or 0 unless that is clear and matters.

    A shift of 20 is as if one answer had handed 20 points of its share to another, in every type.
    The test permutes the questions within types.
    """
    random = np.random.default_rng(0)
    first = columns.take(first, random.permutation(len(first["answer"]))[:_SAMPLE])
    second = columns.take(second, random.permutation(len(second["answer"]))[:_SAMPLE])
    types = columns.factorize(np.append(first["question_type"], second["question_type"]))[0]
    answers = columns.mapped(wording.comparable, np.append(first["answer"], second["answer"]))
    answers = columns.factorize(answers)[0]
    order = np.argsort(types, kind="stable")
    types, is_second = types[order], order >= len(first["answer"])
    cells = np.unique(types * (answers.max() + 1.0) + answers[order], return_inverse=True)[1]
    distance = _distance(types, cells, is_second)
    if distance < _LEAST**2:
        return 0.0
    shuffles = (np.argsort(types + random.random(len(types))) for _ in range(_PERMUTATIONS))
    as_far = sum(_distance(types, cells, is_second[shuffle]) >= distance for shuffle in shuffles)
    return 100 * distance**0.5 if (1 + as_far) / (1 + _PERMUTATIONS) <= _LEVEL else 0.0
