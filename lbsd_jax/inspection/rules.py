"""Rules from a question's words to its answer, and the questions that they get wrong."""

import warnings
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int
from scipy.special import rel_entr
from sklearn.tree import DecisionTreeClassifier

from lbsd_jax import columns
from lbsd_jax.analysis.controls import guessers
from lbsd_jax.analysis.controls.guessers import Rows, Sparse, WordRules
from lbsd_jax.columns import Columns
from lbsd_jax.scoring import wording

_LEAST_SUPPORT = 5  # Questions that a rule must get right.
_LEAST_CONFIDENCE = 0.3  # For a rule to count among the shortcuts, as in VQA-CE.
_LEAST_STRENGTH = 5.0  # In nats. One rule in several hundred reaches this by luck.
_LISTED, _CONSIDERED, _EXAMPLES = 30, 1000, 3
_SAME_RULE = 0.7  # A rule adds nothing if a stronger one has this share of its right answers.
_MOST_TYPES, _FEWEST_OF_A_TYPE, _ANSWERS_OF_TYPES = 64, 20, 100


class Fitted(NamedTuple):
    """Each rule's commonest answer among some questions."""

    answer: Int[np.ndarray, " rules"]
    support: Float[np.ndarray, " rules"]  # The questions that it matches and gets right.
    matched: Float[np.ndarray, " rules"]
    is_shortcut: Bool[np.ndarray, " rules"]


class Rules:
    """Rules that are learned from the `known` rows, and tried on the `test` rows after them."""

    def __init__(self, test: Columns, train: Columns | None) -> None:
        tables = [train, test] if train else [test]
        self._questions = np.concatenate([table["question"] for table in tables])
        self._rules = WordRules(self._questions)
        answers = columns.mapped(wording.comparable, np.concatenate([t["answer"] for t in tables]))
        self._labels, self._answers = columns.factorize(answers)
        rows = np.arange(len(answers))
        self.known, self.test = rows[: columns.length(tables[0])], rows[-columns.length(test) :]

    def _counts(self, rows: Rows) -> Sparse:
        return Sparse(self._rules.matches[rows].T @ guessers.one_hot(self._labels)[rows])

    def _fit(self, rows: Rows) -> Fitted:
        counts = self._counts(rows)
        rules, answers, times = guessers.commonest(counts, 1)
        matched = counts.sum(axis=1)
        answer, support = np.zeros(len(matched), int), np.zeros(len(matched))
        answer[rules], support[rules] = answers, times
        enough = np.maximum(_LEAST_CONFIDENCE * matched, _LEAST_SUPPORT)
        return Fitted(answer, support, matched, support >= enough)

    def _strengths(self, rows: Rows, fitted: Fitted) -> Float[np.ndarray, " rules"]:
        """Returns each rule's log-likelihood ratio against its answer's usual share.

        Shares are taken within a kind of answer: that "is" asks for yes or no is no shortcut.
        """
        kinds = columns.factorize(columns.texts(map(wording.answer_type, self._answers)))[0]
        totals = np.bincount(self._labels[rows], minlength=len(kinds))
        usual = (totals / np.maximum(np.bincount(kinds, totals)[kinds], 1))[fitted.answer]
        by_kind = (self._counts(rows) @ guessers.one_hot(kinds)).toarray()
        of_kind = np.maximum(by_kind[np.arange(len(by_kind)), kinds[fitted.answer]], 1)
        share = fitted.support / of_kind
        ratio = of_kind * (rel_entr(share, usual) + rel_entr(1 - share, 1 - usual))
        return np.where((share > usual) & fitted.is_shortcut, ratio, 0)

    def strongest(self) -> list[dict[str, Any]]:
        """Returns the strongest distinct rules, with how they fare on test."""
        fitted = self._fit(self.known)
        strengths = self._strengths(self.known, fitted)
        rules = np.argsort(-strengths, kind="stable")[:_CONSIDERED]
        rules = rules[strengths[rules] >= _LEAST_STRENGTH]
        patterns = dict(zip(rules, self._rules.patterns(rules), strict=True))
        matches = self._rules.matches[:, rules].tocsc()
        matching = dict(zip(rules, np.split(matches.indices, matches.indptr[1:-1]), strict=False))
        explained, in_train, in_test = np.zeros((3, len(self._labels)), bool)
        in_train[self.known] = in_test[self.test] = True
        listed: list[dict[str, Any]] = []
        for rule in sorted(rules, key=lambda rule: (-strengths[rule], len(patterns[rule]))):
            rows, answer = matching[rule], fitted.answer[rule]
            right = rows[in_train[rows] & (self._labels[rows] == answer)]
            if explained[right].mean() >= _SAME_RULE or len(listed) == _LISTED:
                continue
            explained[right] = True
            on_test = self._labels[rows[in_test[rows]]]
            entry = {
                "words": guessers.words_in(patterns[rule]),
                "answer": self._answers[answer],
                "pattern": patterns[rule],
                "matched": int(fitted.matched[rule]),
                "right": len(right),
                "matched_on_test": len(on_test),
                "right_on_test": int(np.sum(on_test == answer)),
                "examples": list(dict.fromkeys(self._questions[right]))[:_EXAMPLES],
            }
            listed.append(entry)
        return listed

    def counterexamples(self, folds: np.ndarray | None) -> Bool[np.ndarray, " rows"]:
        """Marks the test questions that rules match and all get wrong (Dancette et al., 2021).

        With `folds`, each one's rules are learned from the others.
        """
        marked, splits = np.zeros(len(self._labels), bool), [(self.known, self.test)]
        if folds is not None:
            splits = [(self.test[folds != k], self.test[folds == k]) for k in np.unique(folds)]
        for train, test in splits:
            fitted = self._fit(train)
            rules = np.flatnonzero(fitted.is_shortcut & (fitted.matched < len(train)))
            matches = self._rules.matches[test][:, rules].tocoo()
            is_right = fitted.answer[rules][matches.col] == self._labels[test][matches.row]
            marked[test[matches.row]] = True
            marked[test[matches.row[is_right]]] = False
        return marked[self.test]

    def question_types(self, train: Rows) -> np.ndarray:
        """Returns a type for every question: its leaf in a decision tree over the rules.

        A type is named by the rules that its questions match.
        """
        matches = self._rules.matches
        rules = np.flatnonzero(matches[train].sum(axis=0) >= _FEWEST_OF_A_TYPE)
        if not len(rules):
            return np.full(len(self._labels), wording.NO_TYPE, object)
        labels = self._labels[train]
        common = np.argsort(-np.bincount(labels), kind="stable")[:_ANSWERS_OF_TYPES]
        tree = DecisionTreeClassifier(
            criterion="entropy",
            max_leaf_nodes=int(np.clip(len(train) // 100, 2, _MOST_TYPES)),
            min_samples_leaf=_FEWEST_OF_A_TYPE,
            random_state=0,
        )
        features = matches[:, rules]
        with warnings.catch_warnings(action="ignore"):  # Of many rare answers.
            tree.fit(features[train], np.where(np.isin(labels, common), labels, -1))
        nodes, patterns = tree.tree_, self._rules.patterns(rules)
        matched: dict[int, list[str]] = {0: []}
        for node in np.flatnonzero(nodes.children_left >= 0).tolist():  # Parents come first.
            matched[nodes.children_left[node]] = matched[node]
            matched[nodes.children_right[node]] = [*matched[node], patterns[nodes.feature[node]]]
        names = {node: _type_name(path) for node, path in matched.items()}
        return columns.mapped(names.get, tree.apply(features))


def _type_name(patterns: list[str]) -> str:
    """Joins the patterns that a type's questions match, but for those that a later one implies."""
    words = [set(pattern.split()) for pattern in patterns]
    needed = [
        pattern.removeprefix("^ ")
        for place, pattern in enumerate(patterns)
        if not any(words[place] <= later for later in words[place + 1 :])
    ]
    return " + ".join(needed) or wording.NO_TYPE
