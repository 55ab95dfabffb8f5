import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from lbsd_jax import UserError, columns
from lbsd_jax.benchmarks import nli
from lbsd_jax.io.cells import Renames
from lbsd_jax.scoring.text import is_entailed
from lbsd_jax.training.tasks import nli as task
from lbsd_jax.training.tasks.nli import trimmed
from tests import golden
from tests.training.tasks.text import toy

ROWS = [
    ('"Go," he said.', "n/a", "neutral"),
    ('An open " mark', "None", "entailment"),
    ('Closed"', "x", "-"),
]
LAYOUTS = {
    "multinli_1.0_dev_mismatched.jsonl": "".join(
        json.dumps({"gold_label": label, "sentence1": p, "sentence2": h, "pairID": "1n"}) + "\n"
        for p, h, label in ROWS
    ),
    "multinli_1.0_dev_mismatched.txt": toy.tsv(
        "gold_label sentence1_parse sentence1 sentence2 pairID label1 label2",
        [(l, "()", p, h, "1n", "neutral", "") for p, h, l in ROWS],  # noqa: E741
    ),
    "dev_mismatched.tsv": "\ufeff"
    + toy.tsv(
        "index pairID sentence1 sentence2 label1 gold_label",
        [(0, "1n", p, h, "x", k) for p, h, k in ROWS[:2]],
    ),
    "dev_mismatched.csv": (
        'Premise,Hypothesis,Label\n"""Go,"" he said.",n/a,Neutral\n'
        '"An open "" mark",None,entailment\n'
    ),
}


@pytest.mark.parametrize("name", LAYOUTS)
def test_every_layout_of_mismatched_dev_reads_alike(name, tmp_path):
    (tmp_path / name).write_text(LAYOUTS[name], "utf-8")
    (tmp_path / "train.tsv").write_text(toy.tsv("sentence1 sentence2 label", toy.pairs(3)))
    (tmp_path / "dev_mismatched_hardness.csv").write_text("idx,pairID,hardness\n0,1n,0\n1,1n,1\n")
    splits = nli.read_splits(nli.find_files([tmp_path], {}), Renames())
    assert (
        list(
            zip(
                *(splits["mismatched"][k] for k in ("premise", "hypothesis", "answer")), strict=True
            )
        )
        == ROWS[:2]
    )
    assert splits["mismatched_hard"]["hypothesis"].tolist() == ["None"]


@pytest.mark.parametrize(
    ("label", "words"),
    [("maybe", "line 3: the label 'maybe' is unknown"), (1, "Numbers are refused")],
)
def test_an_unknown_label_is_refused(label, words, tmp_path):
    (tmp_path / "t.tsv").write_text(
        toy.tsv("premise hypothesis label", [("a", "b", "neutral"), ("a", "b", label)])
    )
    with pytest.raises(UserError, match=words):
        nli.read_pairs(tmp_path / "t.tsv")


@given(st.integers(0, 20), st.integers(0, 20), st.integers(1, 25))
def test_trimming_takes_one_piece_at_a_time_from_the_longer_text(first, second, capacity):
    found = trimmed([0] * first, [1] * second, capacity)
    while first + second > capacity:
        first, second = (first - 1, second) if first > second else (first, second - 1)
    assert tuple(map(len, found)) == (first, second)


def test_overlap_features_match_the_reference():
    reference = golden.load("text/nli_overlap_features")
    for case in reference["cases"]:
        found = task.overlap_features(
            case["premise"], case["hypothesis"], reference["unit_vectors"].get
        )
        golden.close(found, case["features"], 1e-7)


def test_the_bias_models_find_their_shortcuts():
    premise, hypothesis, label = map(columns.texts, zip(*toy.pairs(300), strict=True))
    pairs, labels = (
        {"premise": premise, "hypothesis": hypothesis},
        columns.mapped(nli.LABELS.index, label, int),
    )
    train = np.arange(300) < 270
    np.testing.assert_array_equal(
        task.hypothesis_only(pairs, train, labels[train]).argmax(axis=1), labels
    )
    overlap = task.overlap(pairs, train, labels[train], lambda word: None)
    np.testing.assert_array_equal(overlap[:, 1] > 0.5, labels == 1)
    np.testing.assert_allclose(overlap.sum(axis=1), 1)


def test_hans_scoring_matches_the_official_script(tmp_path, lbsd):
    reference = golden.load("text/hans_scoring")
    names = "pairID gold_label heuristic subcase"
    rows = [[*(row[name] for name in names.split()), "a", "b"] for row in reference["rows"]]
    (tmp_path / "hans.txt").write_text(toy.tsv(f"{names} sentence1 sentence2", rows))
    (tmp_path / "said.csv").write_text(
        "pairID,gold_label\n"
        + "".join(f"{r['pairID']},{r['prediction']}\n" for r in reference["rows"])
    )
    files = f"--annotations={tmp_path / 'hans.txt'}", f"--predictions={tmp_path / 'said.csv'}"
    found = json.loads(lbsd("score", "--task=hans", *files, "--by=subcase", "--json"))
    for kind, label in (("entailed", "entailment"), ("non_entailed", "non-entailment")):
        for heuristic, share in reference["accuracy"][kind].items():
            assert found[f"{heuristic}/{label}"] == round(100 * share, 2)
    for subcase, share in reference["accuracy"]["subcase"].items():
        assert found["subsets"][f"subcase={subcase}"]["overall"] == round(100 * share, 2)
    collapse = reference["collapse"]
    assert tuple(collapse["class_order"]) == nli.LABELS
    for rule in ("sum", "argmax"):
        np.testing.assert_array_equal(
            is_entailed(np.array(collapse["probs"]), rule), collapse[f"is_entailment_{rule}"]
        )


@pytest.mark.real_data
def test_the_real_files_have_their_published_counts(real_data):
    splits = nli.read_splits(
        nli.find_files([real_data / "mnli", real_data / "hans"], {}), Renames()
    )
    counts = {name: columns.length(split) for name, split in splits.items()}
    assert counts == {
        "train": 20_000,
        "matched": 9815,
        "hans": 30_000,
        "matched_hard": 4573,
        "mismatched_hard": 4530,
    }
