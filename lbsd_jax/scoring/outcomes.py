"""The one record of how models did on each question, from a run or from anyone's file.

Rows that belong together, such as a question's rotations, count as right only if all of them are.
"""

import abc
import decimal
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from lbsd_jax import columns
from lbsd_jax.columns import EXTRA, Columns

Grades = dict[str, Float[np.ndarray, " questions"]]  # From 0 to 1; `score` is the main one.
Key = tuple[str, str]  # A mode of answering, such as `fused` or `control`, and a model.
Splits = Mapping[str, "Outcomes"]
# A model's answers to the questions as they are, with other images, and with a blank image.
DEBIASED, SHUFFLED, BLANK = PASSES = ("debiased", "shuffled_images", "blind")
WRITTEN, LETTER = "written", "letter"  # An outside model's raw replies, and the options they name.
CONTROL, BOUND = "control", "bound"  # A bound reads the labels that it is scored on.
MAIN: Key = (DEBIASED, "student_1")
_SIGNALS = ("confidence", "uncertainty", "p_yes", "gu")
# All that is stored of a question. A run is handed to others, and any other column may be private.
_STORED = frozenset(
    """question_id image_id question question_type answer answer_type answer_sentence
    heuristic""".split()
)
Groups = Int[np.ndarray, " questions"]  # Numbered from 0, without a gap.
_ROTATION = 1_000_000  # MMBench adds this to a question's index for each turn of its options.


class Share(NamedTuple):
    """A weighted mean of values from 0 to 1, as accuracy, precision and F1 all are.

    Both arrays have a column for each question, and may have a row for each seed.
    """

    values: np.ndarray
    weights: np.ndarray | float = 1.0

    @property
    def total(self) -> float:
        return float(np.broadcast_to(self.weights, self.values.shape).sum(dtype=np.float64))

    @property
    def by_seed(self) -> Float[np.ndarray, " seeds"]:
        """Each seed's mean, in percent."""
        values, weights = np.broadcast_arrays(np.atleast_2d(self.values), self.weights)
        totals = weights.sum(axis=1, dtype=np.float64)
        # Multiplying first keeps halves such as 30.625 exact.
        return 100 * (values * weights).sum(axis=1, dtype=np.float64) / np.where(totals, totals, 1)

    @property
    def percent(self) -> float:
        return float(self.by_seed.mean())


def section_of(mode: str) -> str:
    """Returns the name of a mode's section in results.json and audit.json."""
    return {DEBIASED: "scores", CONTROL: "controls", BOUND: "controls"}.get(mode, mode)


def rounded(value: float, digits: int = 2) -> float:
    """Rounds halves up, as the official scorers do."""
    step = decimal.Decimal(10) ** -digits
    return float(decimal.Decimal(value).quantize(step, decimal.ROUND_HALF_UP))


def percent(values: Any, total: float | None = None) -> float:
    """Returns a mean in percent, rounded to two decimals."""
    return rounded(100 * float(np.sum(values, dtype=np.float64)) / (total or len(values)))


def breakdown(values: np.ndarray, labels: np.ndarray) -> dict[str, float]:
    """Returns the mean, in percent, of the values of each label."""
    codes, names = columns.factorize(labels)
    return {name: percent(values[codes == code]) for code, name in enumerate(names)}


class Scorer(abc.ABC):
    """A benchmark's rules for judging answers, which are text."""

    metric: str  # Its name, for tables.
    grades_blanks = False  # Whether the benchmark's own code can give a blank reply marks.

    @abc.abstractmethod
    def grader(self, split: Columns) -> Callable[[np.ndarray], Grades]:
        """Returns a function that grades one answer for each of the split's questions."""

    @abc.abstractmethod
    def summarize(self, questions: Columns, grades: Grades) -> dict[str, float]:
        """Returns a split's figures, in percent."""

    @abc.abstractmethod
    def submission(self, questions: Columns, answers: np.ndarray) -> Any:
        """Returns the answers in the benchmark's submission format."""

    def reweighted(self, questions: Columns, grades: Grades) -> float | None:
        """Returns the score with the shortcut's answers weighted down, if the task has one."""
        return None

    def parts(self, name: str, split: Columns) -> dict[str, np.ndarray]:
        """Returns subsets of a split that are reported as splits of their own."""
        return {}

    def questions(self, split: Columns) -> Columns:
        """Returns what is kept of each question. `cluster` names what is resampled whole."""
        cluster = next(split[key] for key in ("group", "image_id", "question_id") if key in split)
        return {k: column for k, column in split.items() if column.ndim == 1} | {"cluster": cluster}


class Outcomes(NamedTuple):
    """One split, with a row for each question."""

    questions: Columns
    answers: Mapping[Key, np.ndarray]
    grades: Mapping[Key, Grades]  # Empty if the split has no true answers.
    signals: Columns  # `gu`, and each model's `confidence/MODEL` and so on. Any may be missing.

    @property
    def truths(self) -> np.ndarray:
        """Each question's main true answer, spelled as `answers` are."""
        return self.questions.get("short_answer", self.questions["answer"])

    def of_answer_type(self, answer_type: str) -> Bool[np.ndarray, " questions"]:
        if "answer_type" not in self.questions:
            return np.zeros(columns.length(self.questions), bool)
        return self.questions["answer_type"] == answer_type

    def score(self, key: Key = MAIN) -> Float[np.ndarray, " questions"]:
        return self.grades[key]["score"]

    def figures(self, scorer: Scorer) -> dict[Key, dict[str, float]]:
        return {key: scorer.summarize(self.questions, self.grades[key]) for key in self.grades}

    def take(self, rows: np.ndarray) -> "Outcomes":
        questions, signals = columns.take(self.questions, rows), columns.take(self.signals, rows)
        graded = {key: columns.take(grades, rows) for key, grades in self.grades.items()}
        texts = {key: answers[rows] for key, answers in self.answers.items()}
        return Outcomes(questions, texts, graded, signals)

    def as_columns(self) -> Columns:
        """Returns what a run stores. Clusters become numbers, as their names may be patients'."""
        stored = {name: column for name, column in self.questions.items() if name in _STORED}
        stored["cluster"] = columns.factorize(self.questions["cluster"])[0]
        for (mode, model), answers in self.answers.items():
            stored[f"answer/{mode}/{model}"] = answers
        for (mode, model), grades in self.grades.items():
            for name in sorted(grades.keys() & {"score", "exact_match"}):
                stored[f"{name}/{mode}/{model}"] = grades[name].astype(np.float32)
        return stored | self.signals

    @classmethod
    def from_columns(cls, stored: Columns) -> "Outcomes":
        questions: Columns = {}
        signals: Columns = {}
        answers: dict[Key, np.ndarray] = {}
        grades: dict[Key, Grades] = {}
        for name, column in stored.items():
            match name.split("/", 2):
                case "answer", mode, model:
                    answers[mode, model] = column
                case "score" | "exact_match" as kind, mode, model:
                    grades.setdefault((mode, model), {})[kind] = column
                case kind, *_ if kind in _SIGNALS:
                    signals[name] = column
                case _:
                    questions[name] = column
        return cls(questions, answers, grades, signals)


def grade(answers: Mapping[Key, np.ndarray], split: Columns, scorer: Scorer) -> Outcomes:
    """Judges each model's answers to a split, if it has true ones."""
    grades = {}
    if "answer" in split:
        grader = scorer.grader(split)
        grades = {key: grader(texts) for key, texts in answers.items()}
    return Outcomes(scorer.questions(split), answers, grades, {})


class Together(NamedTuple):
    description: str  # What one group is, as in "a question's rotations".
    groups: Callable[[Columns], Groups]


def same(*names: str) -> Together:
    """Groups the rows that agree in all of these columns."""

    def groups(split: Columns) -> Groups:
        cells = [columns.values_of(split, name, "The annotations", "--benchmark") for name in names]
        return columns.factorize(columns.texts(map("\0".join, zip(*cells, strict=True))))[0]

    return Together(f"the rows of one {', '.join(names)}", groups)


def _rotations(split: Columns) -> Groups:
    if EXTRA + "g_index" in split:
        return columns.factorize(split[EXTRA + "g_index"])[0]
    ids = split["question_id"].tolist()
    firsts = (str(int(key) % _ROTATION) if key.isdecimal() else key for key in ids)
    return columns.factorize(columns.texts(firsts))[0]


def _pairs(split: Columns) -> Groups:
    ids = split["question_id"]
    if all(map(str.isdecimal, ids)):
        numbers = columns.mapped(int, ids, np.int64)
        first = 0 if numbers.min() == 0 else 1
        return np.unique((numbers - first) // 2, return_inverse=True)[1]
    return np.arange(len(ids)) // 2


ROTATIONS = Together("a question's rotations", _rotations)
PAIRS = Together("the two questions of a pair", _pairs)


def connected(groupings: Sequence[Groups]) -> Groups:
    """Joins the rows that any of these groupings has in one group."""
    lowest = np.arange(len(groupings[0]))
    while True:
        before = lowest
        for groups in groupings:
            of_group = np.full(groups.max() + 1, len(groups))
            np.minimum.at(of_group, groups, lowest)
            lowest = of_group[groups]
        if (lowest == before).all():
            return columns.factorize(lowest)[0]


def units_of(split: Columns) -> np.ndarray:
    """Numbers the rows that a sample or a subset must take whole or not at all."""
    return split.get("unit", np.arange(columns.length(split)))


def widened(marked: Bool[np.ndarray, " questions"], split: Columns) -> np.ndarray:
    """Also marks the rows that are scored together with a marked one."""
    return np.isin(units_of(split), units_of(split)[marked])


def all_right(scores: Float[np.ndarray, "... questions"], groups: Groups) -> np.ndarray:
    """Returns the product of each group's scores, which is 1 only if every one of them is."""
    order = np.argsort(groups, kind="stable")
    starts = np.flatnonzero(np.diff(groups[order], prepend=-1))
    return np.multiply.reduceat(scores[..., order], starts, axis=-1).astype(scores.dtype)


def share_of_groups(scores: Float[np.ndarray, "... questions"], groups: Groups) -> Share:
    return Share(all_right(scores, groups)[..., groups], 1 / np.bincount(groups)[groups])


def one_row_each(groups: Groups) -> Int[np.ndarray, " groups"]:
    """Chooses a row to stand for each group. The first would always have one rotation's letters."""
    sizes = np.bincount(groups)
    turns = np.arange(len(sizes)) % sizes
    return np.argsort(groups, kind="stable")[np.cumsum(sizes) - sizes + turns]


def questions_of_groups(questions: Columns, groups: Groups) -> Columns:
    """Returns a question for each group, with the number of its `rows`."""
    return columns.take(questions, one_row_each(groups)) | {"rows": np.bincount(groups)}


def grades_of_groups(grades: Grades, groups: Groups) -> Grades:
    """Returns each group's grades, and as `single` the mean score of its rows."""
    single = np.bincount(groups, grades["score"]) / np.bincount(groups)
    return {name: all_right(values, groups) for name, values in grades.items()} | {"single": single}
