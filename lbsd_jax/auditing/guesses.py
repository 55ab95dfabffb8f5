"""What can be had without the image: each question type's prior, and the guesses made from it."""

import numpy as np
from jaxtyping import Bool, Float

from lbsd_jax import columns
from lbsd_jax.columns import Columns
from lbsd_jax.tasks.vqa import ceiling, choices, controls, wording
from lbsd_jax.tasks.vqa.vocabulary import Vocabulary, answer_list

_COMMON = 1.2  # Times the mean count of a type's answers, as in GQA-OOD.
_CELLS = 10**7  # Of the table of types by answers. Beyond that, the rarest answers are left out.


def _labelled(split: Columns, by_letter: bool) -> Columns:
    """Returns the types and the answers. With options, what has a prior is the letter."""
    main, humans = split["answer"], split["answers"]
    if by_letter:
        lettered = split["letter"] != ""
        main = np.where(lettered, split["letter"], main)
        humans = main[:, None]
    main = columns.mapped(wording.fold_answer, main)
    return {"question_type": split["question_type"], "answer": main, "answers": humans}


class Priors:
    """The priors of `source`, as they bear on each question of `split`.

    Attributes:
        common: Whether the true answer is a common one for its type.
        strata: Each question's type and kind of answer, within which common and rare compare.
        alternatives: How many answers of that kind the type has.
    """

    def __init__(self, source: Columns, split: Columns) -> None:
        by_letter, self._split = "letter" in source and "letter" in split, split
        source, self._own = _labelled(source, by_letter), _labelled(split, by_letter)
        types = sorted(set(source["question_type"].tolist()))
        answers = answer_list(source["answer"], least=1, most=_CELLS // len(types), normalize=False)
        self._vocabulary = Vocabulary([], answers, types, "updn", official=False)
        self._answers, self._types = columns.texts(answers), self._vocabulary.type_ids(split)
        self._table = self._vocabulary.priors(source | {"answers": source["answer"][:, None]})

        kinds = columns.mapped(wording.answer_type, np.hstack([self._answers, self._own["answer"]]))
        self._kinds, self._kind = np.split(columns.factorize(kinds)[0], [len(answers)])
        of_kind = np.eye(3, dtype=np.float32)[self._kinds]
        mass, count = (x @ of_kind for x in (self._table, self._table > 0))
        count = np.maximum(count[self._types, self._kind], 2)  # A lone answer is a common one.
        true = self._vocabulary.human_ids({"answers": self._own["answer"][:, None]})[:, 0]
        share = np.where(true >= 0, self._table[self._types, true], 0)
        mean = mass[self._types, self._kind] / count
        self.common: Bool[np.ndarray, " questions"] = share > _COMMON * mean
        self.strata = 3 * columns.factorize(split["question_type"])[0] + self._kind
        self._lettered = (split["letter"] != "") if "letter" in split else np.zeros(len(true), bool)
        options = columns.present(split.get("options", true[:, None])).sum(axis=1)
        self.alternatives = np.where(self._lettered, options, count)

    def guesses(self) -> dict[str, np.ndarray]:
        """Returns the prior's answers, the inverted prior's, and the best fixed ones."""
        usual = controls.prior_answers(self._table)
        inverted = controls.inverted_prior_answers(self._table, self._answers)
        found = {
            "prior": self._answers[usual[self._types]],
            "inverted_prior": self._answers[inverted[self._types]],
            "best_fixed": ceiling.best_answers(self._own),
        }
        return {name: choices.chosen(own, self._split) for name, own in found.items()}

    def chance(self) -> Float[np.ndarray, " questions"]:
        """Returns the mean score of the type's answers of the right kind, or of the options."""
        ids, scores = self._vocabulary.targets(self._own)
        drawn = self._table[self._types[:, None], ids] > 0
        drawn |= columns.mapped(wording.answer_type, self._answers)[ids] == "yes/no"
        drawn &= self._kinds[ids] == self._kind[:, None]
        return np.where(self._lettered, 1, (scores * drawn).sum(axis=1)) / self.alternatives
