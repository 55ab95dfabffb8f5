"""What an analysis is given: each model's `Outcomes` over its seeds, and what to ask of them."""

import dataclasses
import functools
from collections.abc import Callable, Mapping, Sequence

import numpy as np
from jaxtyping import Bool, Float, Int

from lbsd_jax import columns
from lbsd_jax.analysis import collapse
from lbsd_jax.analysis.statistics import Clusters
from lbsd_jax.columns import Columns
from lbsd_jax.scoring.outcomes import DEBIASED, Grades, Outcomes, Share, Splits
from lbsd_jax.scoring.vqa import ANSWER_TYPES

Curve = Sequence[Mapping[str, float]]  # Scores at each strength of logit adjustment.
Rivals = tuple["Model", "Model"]  # A model, and the one that it is set against.
Pairs = Int[np.ndarray, "pairs 2"]  # The rows of complementary questions.
GRADES = {"official": "score", "normalised": "normalised", "extracted": "extracted"}  # By rule.


@dataclasses.dataclass(eq=False)
class Model:
    """A run's student over its seeds, or an outside model, which has one."""

    label: str  # Its name in the analysis, which no other model has.
    seeds: Mapping[int, Splits]
    name: str = "student_1"  # Its name within those outcomes.
    scores_only: bool = False  # Whether it is only scored and compared, as an ensemble is.
    curves: Sequence[Curve] = ()  # Each seed's, of logit adjustment.
    plain: "Model | None" = None  # The model on its backbone that does nothing about the prior.
    known_signs: Sequence[str] = ()  # Of collapse, seen on other questions than these.
    remark: str = ""  # What must follow its label, such as settings that it was evaluated with.
    # Each fold's strength, by correction. None unless it was asked what can be corrected.
    corrections: Mapping[str, list[float]] | None = None

    @functools.cached_property
    def collapse(self) -> dict[int, Sequence[str]]:
        """The signs of each seed that has collapsed. One is enough, as it is in the mean."""
        signs = {
            seed: self.known_signs or collapse.signs_of_collapse(splits, (DEBIASED, self.name))
            for seed, splits in self.seeds.items()
        }
        return {seed: signs[seed] for seed in signs if signs[seed]}

    @property
    def mark(self) -> str:
        """What follows its name wherever its scores are shown."""
        if not self.collapse:
            return self.remark
        if len(self.collapse) == len(self.seeds):
            return f"{self.remark} (collapsed)"
        return f"{self.remark} (collapsed in {len(self.collapse)} of {len(self.seeds)} seeds)"

    @property
    def marked(self) -> str:
        return self.label + self.mark

    def shares_seeds(self, other: "Model") -> bool:
        """Runs of one seed see the same batches, so they are compared as pairs.

        Two pairs are too few: their two differences are often alike by luck.
        """
        return list(self.seeds) == list(other.seeds) and len(self.seeds) != 2

    def outcomes(self, split: str) -> list[Outcomes]:
        return [splits[split] for splits in self.seeds.values()]

    def first(self, split: str) -> Outcomes:
        """Returns the first seed's outcomes. Every seed has the same questions and controls."""
        return self.outcomes(split)[0]

    def clusters(self, split: str) -> Clusters:
        return self.first(split).questions["cluster"]

    def modes(self, split: str) -> list[str]:
        """Returns the modes in which every seed was graded."""
        keys = [key for key in self.first(split).grades if key[1] == self.name]
        seeds = self.outcomes(split)
        return [key[0] for key in keys if all(key in outcomes.grades for outcomes in seeds)]

    def answers(self, split: str, mode: str = DEBIASED) -> np.ndarray:
        """Returns its answers, as [seeds, questions]."""
        return np.stack([outcomes.answers[mode, self.name] for outcomes in self.outcomes(split)])

    def grades(self, split: str, mode: str = DEBIASED) -> Grades:
        """Returns its grades, as [seeds, questions]. A run's answers need no extraction."""
        seeds = [outcomes.grades[mode, self.name] for outcomes in self.outcomes(split)]
        grades = {name: np.array([seed[name] for seed in seeds], float) for name in seeds[0]}
        return {"extracted": grades["score"]} | grades

    def answered(self, split: str, mode: str = DEBIASED) -> Bool[np.ndarray, " questions"]:
        """Marks the questions that it answered. A run answers them all."""
        grades = self.first(split).grades[mode, self.name]
        return grades.get("answered", np.ones(len(grades["score"]), bool))

    def is_unread(self, split: str) -> bool:
        """Tells whether most of its replies give no answer that we could find."""
        grades, answered = self.first(split).grades[DEBIASED, self.name], self.answered(split)
        return "read" in grades and 2 * np.sum(answered & ~grades["read"]) > answered.sum()

    def is_unscored(self, split: str) -> bool:
        """Tells whether its score means nothing, since its file has no marks for those either."""
        grades = self.first(split).grades[DEBIASED, self.name]
        return self.is_unread(split) and not grades["marked"].any()

    def is_right(self, split: str) -> Bool[np.ndarray, "seeds questions"]:
        """Marks the answers that score a half, or as much as the main true answer does."""
        outcomes, scores = self.first(split), self.grades(split)["extracted"]
        # People agree less on rare answers, and that must not pass for a lean on the prior.
        enough = outcomes.questions.get("enough", 0.5)
        return (scores >= enough - 1e-6) | ((scores > 0) & (self.answers(split) == outcomes.truths))


def stored_shares(questions: Columns, grades: Grades) -> dict[str, Share]:
    """Returns the figures of a run's results.json, from what it stores of each question."""
    score = grades["score"]
    if "exact_match" in grades:
        return {"exact_match": Share(grades["exact_match"]), "f1": Share(score)}
    kinds = questions.get("answer_type", np.array([]))
    if "heuristic" in questions:
        kinds = questions["heuristic"] + "/" + questions["answer"]
    codes, names = columns.factorize(kinds)
    order = [name for name in (*ANSWER_TYPES, *sorted(names)) if name in names]
    return {"overall": Share(score)} | {n: Share(score, codes == names.index(n)) for n in order}


@dataclasses.dataclass(frozen=True, kw_only=True)
class Design:
    """What the splits and their figures mean, and what is to be compared."""

    splits: Sequence[str]  # Every scored one.
    tests: Sequence[str]  # Those that the models are judged by.
    subsets: Sequence[str] = ()  # Those tests that are parts of others.
    metric: str = ""
    benchmark: str | None = None
    headline: str = "overall"  # The figure that stands for a split.
    shares: Callable[[Columns, Grades], dict[str, Share]] = stored_shares  # A split's figures.
    # The benchmark's own figures: from those of all splits, and those that are no percentages.
    across: Callable[[Mapping[str, Mapping[str, float]]], dict[str, float]] | None = None
    totals: Callable[[Columns, Grades], dict[str, float]] | None = None
    compared: Sequence[Rivals] = ()
    over_seeds: bool = False  # Whether verdicts speak of training again, and need several seeds.
    priors_from: str = "train"  # Or "annotations".
    roles: Sequence[str] = ()  # The split that is like training's, and one whose priors may differ.
    tests_seeing: bool = False  # Whether a shifted prior could pass for a gain between those two.
    ceiling: Float[np.ndarray, "corners 2"] | None = None  # What fixed answers reach on those two.
    groups: Mapping[str, Columns] = dataclasses.field(default_factory=dict)  # To break down by.
    pairs: Mapping[str, Pairs] = dataclasses.field(default_factory=dict)
    has_photo: Callable[[str], bool] | None = None  # So that examples prefer such an image.
    left_out: int = 0  # Questions that no score has, as a server missed them.

    def shares_of(self, model: Model, split: str) -> dict[str, Share]:
        return self.shares(model.first(split).questions, model.grades(split))
