"""What a VQA data set is like: its size, its vocabulary's ceiling and its shortcut."""

import numpy as np

from lbsd_jax import columns, console
from lbsd_jax.analysis.controls.priors import Controls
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
        guesses = Controls(vocabulary, priors)(split)["prior"]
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
