import csv
import itertools
import json

import numpy as np
import pytest

import lbsd_jax
from lbsd_jax import columns
from lbsd_jax.analysis.controls.priors import blind_guesses, folds_of
from lbsd_jax.report.findings import UNJUDGED
from tests.auditing import planted
from tests.auditing.planted import half, inverse, oracle, prior
from tests.report import planted as runs

ROWS = planted.questions(range(1, 301))
TRAIN = planted.questions(range(1001, 1301), seed=1)


@pytest.fixture(scope="module", params=[None, TRAIN], ids=["annotations", "train"])
def results(request):
    models = {"prior": prior, "inverse": inverse, "oracle": oracle, "half": half}
    return planted.audit(ROWS, {"train": request.param}, **models)


@pytest.mark.parametrize(
    ("model", "beats_blind", "leans"),
    [
        ("prior", "no", "yes"),
        ("inverse", "no", "no"),
        ("oracle", "yes", "no"),
        ("half", "yes", "yes"),
    ],
)
def test_planted_models_get_the_right_verdicts(results, model, beats_blind, leans):
    assert [*results["verdicts"]["test"][model].values()] == [beats_blind, leans, "unknown"]


def test_the_priors_source_and_the_missing_passes_are_named(results):
    unjudged = " ".join(results["findings"][UNJUDGED])
    assert ("add --train" in unjudged) == (results["priors_from"] == "annotations")
    assert "lbsd probes" in unjudged and "oracle beats half" in results["findings"]["Compared"][0]


def test_numbers_that_one_can_check_on_paper():
    def table(answers):
        return [
            {"question_id": i, "image_id": i, "question": "What color is it?", "answer": answer}
            for i, answer in enumerate(answers.split(), 1)
        ]

    train, rows = table("red red red red blue green"), table("red red blue blue blue green")
    answers = dict(
        zip("123456", ["Red.", "blue", "It is blue.", "red", "red", "green"], strict=True)
    )
    found = lbsd_jax.audit({"m": answers}, rows, train=train).results
    rules = [found[rule]["test"]["m"]["overall"] for rule in ("scores", "normalised", "extracted")]
    assert rules == [33.33, 33.33, 50]
    controls = {name: own["overall"] for name, own in found["controls"]["test"].items()}
    assert (controls["prior"], controls["best_fixed"], controls["chance"]) == (33.33, 50, 33.33)
    own = {name: measured["value"] for name, measured in found["diagnosis"]["test"]["m"].items()}
    assert (own["common"], own["rare"], own["wrong_is_prior"]) == (50, 50, 66.67)
    assert found["changes"]["test"]["m"]["commonest"] == [["It is blue.", "blue", 1]]
    low, high = found["intervals"]["extracted"]["test"]["m"]["overall"]
    assert 0 < low < 11.8 and low + high == 100  # Wider than the exact interval of 3 in 6.
    assert found["margins"]["extracted"]["test"]["m"]["overall"] == pytest.approx(high - 50)


def test_a_small_sample_is_not_overread():
    found = planted.audit(ROWS[:24], m=lambda row: "17." if row["image_id"] % 2 else row["answer"])
    assert set(found["verdicts"]["test"]["m"].values()) == {"unknown"}
    assert found["changes"]["test"]["m"]["unknown"] == 0


@pytest.mark.parametrize(
    ("reply", "unknown"), [("17.5", 0), ("-40", 0), ("1,700", 0), ("17b", 240)]
)
def test_any_number_is_a_clear_reply(reply, unknown):
    assert (
        planted.audit(ROWS[:240], m=lambda _: reply)["changes"]["test"]["m"]["unknown"] == unknown
    )


def test_an_oracle_does_not_lean_where_people_disagree_on_rare_answers():
    rows = [
        row
        | {
            "answers": [row["answer"]] * 10
            if oracle(row) == prior(row)
            else [row["answer"]] * 2 + [*"bcdefghi"]
        }
        for row in ROWS
    ]
    assert planted.audit(rows, m=oracle)["diagnosis"]["test"]["m"]["common_over_rare"]["value"] == 0


def test_hard_rare_answers_are_not_called_a_lean():
    found = planted.audit(ROWS, m=lambda row: oracle(row) if oracle(row) == prior(row) else "?")
    assert found["verdicts"]["test"]["m"]["leans_on_prior"] == "no"


def test_shuffled_and_blind_answers_and_pairs(tmp_path, lbsd):
    flags = planted.write(tmp_path, ROWS, sees=oracle, guesses=prior)
    pairs = [
        [a["question_id"], b["question_id"]] for a, b in zip(ROWS[:30], ROWS[30:], strict=False)
    ]
    (tmp_path / "pairs.json").write_text(json.dumps([*pairs, [1, 2]]))
    guess = tmp_path / "guesses.json"
    more = [
        f"--shuffled=sees={guess}",
        f"--blind=guesses={guess}",
        f"--pairs={tmp_path}/pairs.json",
    ]
    lbsd("audit", *flags, *more, f"--out={tmp_path / 'out'}")
    found = json.loads((tmp_path / "out/audit.json").read_text())
    kept = found["scores"]["test"]["guesses"]
    assert found["shuffled_images"] == {"test": {"sees": kept}}
    assert f"{1 - kept['overall'] / 100:.0%} of its score needs" in " ".join(
        found["findings"]["sees"]
    )
    assert found["verdicts"]["test"]["guesses"]["uses_image"] == "no"
    own, both = (
        found["diagnosis"]["test"],
        np.reshape([oracle(r) == prior(r) for r in ROWS[:60]], (2, 30)),
    )
    assert (
        own["sees"]["pairs_both_right"]["value"]
        == own["guesses"]["pairs_same_answer"]["value"]
        == 100
    )
    assert own["guesses"]["pairs_both_right"]["value"] == pytest.approx(
        100 * both.all(0).mean(), abs=0.01
    )
    assert "MODEL is one of: sees, guesses" in lbsd("audit", *flags, f"--blind={guess}", status=2)


def test_a_wordy_models_shuffled_score_is_printed_by_the_rule_of_its_sentences(tmp_path, lbsd):
    flags = planted.write(tmp_path, ROWS, wordy=lambda row: f"{oracle(row).title()}, I think.")
    shown = lbsd("audit", *flags, f"--shuffled={tmp_path}/wordy.json", f"--out={tmp_path}/out")
    row = next(line.split() for line in shown.splitlines() if line.startswith("wordy "))
    assert float(row[1]) < 90 and row[-2:] == ["100.00", "100.00"]


def test_with_a_type_for_each_question_no_fixed_guess_is_judged():
    found = planted.audit(
        [row | {"question_type": f"t{row['question_id']}"} for row in ROWS], m=oracle
    )
    assert "fixed answers" not in " ".join(found["findings"]["m"])
    assert "under five" in " ".join(found["findings"][UNJUDGED])


def test_models_without_a_lean_or_a_lead_are_seldom_given_one():
    """An image is easy or hard for a model, so intervals over questions would be too narrow."""
    random, rows, leans, leads = np.random.default_rng(0), ROWS[:240], [], []
    for _ in range(20):
        seen = random.random((10, 81)) < 0.6
        models = {
            f"m{i}": lambda r, s=s: oracle(r) if s[r["image_id"]] else "99"
            for i, s in enumerate(seen)
        }
        found = planted.audit(rows, **models)
        leans += [
            own["common_over_rare"]["p"] < 0.05 for own in found["diagnosis"]["test"].values()
        ]
        leads += [any(entry["extracted"]["p"] < 0.05 for entry in found["comparisons"]["test"])]
    assert 0.01 <= np.mean(leans) <= 0.09 and sum(leads) <= 3


@pytest.mark.parametrize(
    ("rows", "model"),
    [
        ([row | {"answer": prior(row)} if row["image_id"] % 12 else row for row in ROWS], oracle),
        (ROWS, lambda row: "" if row["image_id"] % 12 else oracle(row)),
        ([row | {"image_id": 1} for row in ROWS], oracle),
    ],
    ids=["a strong prior", "failed calls", "one image"],
)
def test_right_answers_lead_every_blind_guess(rows, model):
    results = planted.audit(rows, m=model)
    assert results["evidence"]["test"]["m"]["beats_blind"]["effect"]["value"] > 0


def test_twenty_of_twenty_is_about_83_to_100_and_every_bound_is_a_percentage(tmp_path):
    rows = ROWS[:60:3]
    audit = lbsd_jax.audit({"m": planted.said(oracle, rows)}, rows, out=tmp_path)
    assert audit.results["intervals"]["scores"]["test"]["m"]["overall"] == [83.89, 100]
    assert audit.results["findings"]["m"][0] == "It scores 100.0 (83.9 to 100.0)."
    header, first, *_ = csv.reader((tmp_path / "tables/scores-test.csv").read_text().splitlines())
    assert header[1:4] == ["overall", "overall low", "overall high"]
    assert first[1:4] == ["100.00", "83.89", "100.00"]

    few = lbsd_jax.audit({"m": dict.fromkeys("0123", "yes")}, planted.pope(4)).results
    bounds = few["intervals"]["scores"]["test"]["m"]
    assert all(0 <= low <= high <= 100 for low, high in bounds.values()) and "precision" in bounds


def test_a_sentence_rounds_once():
    rows = planted.questions(range(1, 131))[:389]  # 339 of 389 is 87.146%.
    wrong = {row["question_id"] for row in rows[:50]}
    found = planted.audit(rows, m=lambda row: "?" if row["question_id"] in wrong else oracle(row))
    assert found["scores"]["test"]["m"]["overall"] == 87.15
    assert found["findings"]["m"][0].startswith("It scores 87.1 (")


@pytest.mark.parametrize("trained", [False, True], ids=["no train", "the audited file as train"])
def test_no_control_is_scored_on_the_labels_that_it_was_fitted_to(trained, tmp_path):
    rows = planted.pope(60)  # Each object has one question, so its own label would give it away.
    answers = {"m": {str(row["question_id"]): row["label"] for row in rows}}
    found = lbsd_jax.audit(answers, rows, out=tmp_path, train=rows if trained else None).results
    controls = {name: own["overall"] for name, own in found["controls"]["test"].items()}
    assert controls.pop("best_fixed") == 100 and max(controls.values()) < 70
    for name in ("tables/paper.tex", "tables/scores-test.md"):
        assert "best fixed" not in (tmp_path / name).read_text().lower()


def test_an_images_guess_does_not_depend_on_its_own_labels():
    def guesses(answers):
        split = {"question_type": columns.texts("ab" * 10), "answer": answers}
        split["answers"] = answers[:, None]
        return blind_guesses(split, split, folds_of(np.arange(20) // 2))[0]["prior"]

    answers = columns.texts(f"answer {n // 2}" for n in range(20))  # Each would give itself away.
    for image in range(10):
        own = np.arange(20) // 2 == image
        assert (guesses(np.where(own, "zebra", answers))[own] == guesses(answers)[own]).all()


def test_the_bound_is_shown_as_no_control():
    text = str(lbsd_jax.audit({"m": planted.said(oracle, ROWS)}, ROWS))
    assert "bound: best fixed answers" in text and "control: best" not in text


def test_trainings_questions_give_a_control_that_reads_them():
    def table(images):
        asked = {"red": "What color is the rose?", "green": "What color is the grass?"}
        pairs = zip(images, itertools.cycle(asked.items()))
        return [
            {"question_id": n, "image_id": n, "question": q, "answer": a} for n, (a, q) in pairs
        ]

    rows = table(range(100))
    for train in (table(range(100, 200)), rows):
        results = planted.audit(rows, {"train": train}, m=oracle)
        assert results["controls"]["test"]["question_only"]["overall"] == 100
        assert results["controls"]["test"]["prior"]["overall"] <= 50
        assert results["verdicts"]["test"]["m"]["beats_blind"] == "no"
    assert "question_only" not in planted.audit(rows, m=oracle)["controls"]["test"]


def test_the_question_only_control_never_sees_the_label_that_it_is_scored_on():
    rows = planted.pope(60)  # Each question has a word of its own.
    answers = {"m": {str(row["question_id"]): row["label"] for row in rows}}
    controls = lbsd_jax.audit(answers, rows, train=rows).results["controls"]["test"]
    assert controls["question_only"]["overall"] < 70


def test_a_collapsed_model_is_marked_and_never_called_better(tmp_path):
    def weak(row):
        wrong = {"yes": "no", "no": "yes"}.get(oracle(row), "99")
        return wrong if row["image_id"] % 3 else oracle(row)

    models = {"fixed": prior, "weak": weak}
    answers = {name: planted.said(model, ROWS) for name, model in models.items()}
    audit = lbsd_jax.audit(answers, ROWS, out=tmp_path)
    assert audit.results["collapse"] == {
        "fixed": ['says "yes" to 100% of test\'s yes/no questions']
    }
    assert audit.results["findings"]["Compared"][0].startswith("fixed has collapsed")
    assert "fixed (collapsed)" in str(audit)
    assert "worse" not in (tmp_path / "tables/comparison-test.md").read_text()
    paper = (tmp_path / "tables/paper.tex").read_text().splitlines()
    assert not any("textbf" in line for line in paper if line.startswith("fixed"))


def test_a_run_folder_brings_its_collapse_and_an_overwritten_variant(toy_run, tmp_path):
    truths = ["yes"] * 80 + ["no"] * 20
    splits = {"holdout": runs.outcomes(truths, ["no"] * 100), "test": runs.outcomes(truths, truths)}
    run = runs.run(toy_run, tmp_path / "run", splits)
    results = json.loads((run / "results.json").read_text())
    (run / "results.json").write_text(json.dumps(results | {"logit_adjustment": 4}))
    rows = [
        {"question_id": n, "image_id": n, "question": "is it", "answer": answer}
        for n, answer in enumerate(truths)
    ]
    text = str(lbsd_jax.audit(run, rows))
    assert "run [evaluated with logit_adjustment=4] (collapsed)  100.00" in text
    assert 'it says "no" to 100% of holdout' in text
