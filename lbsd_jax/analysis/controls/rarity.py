"""Whether each question's true answer is a common one for its question type, or a rare one."""

import numpy as np
from jaxtyping import Float, Int

from lbsd_jax import columns
from lbsd_jax.columns import Columns
from lbsd_jax.data.vocabulary import Vocabulary
from lbsd_jax.scoring.wording import answer_type

_COMMON = 1.2  # Times the mean count of a type's answers, as in GQA-OOD.
_KINDS = ("yes/no", "number", "other")


def kinds_of(answers: np.ndarray) -> Int[np.ndarray, " answers"]:
    """Returns 0 for yes and no, 1 for a number, and 2 for any other answer."""
    return columns.mapped(lambda answer: _KINDS.index(answer_type(answer)), answers, int)


def rarity(
    vocabulary: Vocabulary, priors: Float[np.ndarray, "types answers"], split: Columns
) -> Columns:
    """Returns the columns by which the analysis sets a model's answers against the priors.

    `is_common` marks the true answers that are common for their type. Common and rare compare
    within a `stratum`: one type and one kind of answer. It has so many `alternatives`. An
    `answer_set` has the same possible answers: it is a stratum, or all yes/no questions.
    """
    types, kinds = vocabulary.type_ids(split), kinds_of(split["answer"])
    of_kind = np.eye(len(_KINDS), dtype=np.float32)[kinds_of(columns.texts(vocabulary.answers))]
    # At least two, so that a lone answer is a common one.
    alternatives = np.maximum(((priors > 0) @ of_kind)[types, kinds], 2)
    mean = (priors @ of_kind)[types, kinds] / alternatives
    true_ids = vocabulary.human_ids({"answers": split["answer"][:, None]})[:, 0]
    share = np.where(true_ids >= 0, priors[types, true_ids], 0)
    strata = len(_KINDS) * columns.factorize(split["question_type"])[0] + kinds
    return {
        "is_common": share > _COMMON * mean,
        "stratum": strata,
        "answer_set": np.where(kinds == 0, 0, strata),
        "alternatives": alternatives.astype(int),
    }
