"""Sentences that were once false, and the verdicts' error rates on planted models."""

import gzip
import json

import numpy as np
import pytest
from scipy.special import expit, ndtri
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.metrics import roc_auc_score

import lbsd_jax
from experiments import verdicts as simulation
from lbsd_jax.analysis.models import Model
from lbsd_jax.analysis.statistics import Gain
from lbsd_jax.analysis.verdicts import beats_blind, leans_on_prior
from lbsd_jax.analysis.yes_no import YesNoStrata, yes_no_gain
from lbsd_jax.report.findings import UNJUDGED
from lbsd_jax.scoring.outcomes import MAIN, Outcomes
from tests import toy
from tests.auditing import planted
from tests.auditing.planted import oracle, prior


def read(path):
    return json.loads(gzip.decompress(path.read_bytes()))


@pytest.mark.parametrize(
    ("gain", "answer"),
    [
        (Gain(10, 3, 0.001), "yes"),
        (Gain(1, 3, 0.5), "no"),
        (Gain(3, 1, 0.001), "no"),
        (Gain(3, 4, 0.1), "unknown"),
        (Gain(50), "unknown"),
    ],
)
def test_a_no_rules_out_five_points(gain, answer):
    assert leans_on_prior({"prior_over_other": gain}).answer == answer


def test_no_model_beats_the_blind_guesses_without_meeting_a_blind_model():
    leads = {"over_prior": Gain(30, 2, 0.0), "over_blind_model": Gain(20, 2, 0.0)}
    assert beats_blind(leads, ["prior", "blind_model"])[::2] == ("yes", "blind_model")
    assert beats_blind(leads, ["prior"]).answer == "unknown"
    rows = [
        {k: v for k, v in row.items() if k != "question"} for row in planted.questions(range(99))
    ]
    results = planted.audit(rows, m=oracle)
    assert results["verdicts"]["test"]["m"]["beats_blind"] == "unknown"
    assert "add --questions" in " ".join(results["findings"][UNJUDGED])


def test_the_lean_is_the_share_of_answers_that_are_the_priors_unseen():
    def table(answers):
        rows = enumerate(answers.split())
        return [{"image_id": i, "question": "Is it?", "answer": answer} for i, answer in rows]

    rows, said = table("no no no no yes yes yes yes"), "yes yes yes no yes yes yes no".split()
    answers = {str(number): answer for number, answer in enumerate(said, 1)}
    train = [row | {"image_id": 99} for row in table("yes yes no")]
    diagnosis = lbsd_jax.audit({"m": answers}, rows, train=train).results["diagnosis"]["test"]["m"]
    names = ("wrongly_prior", "wrongly_other", "prior_over_other")
    assert [diagnosis[name]["value"] for name in names] == [75, 25, 50]


def test_signal_detection_measures_match_their_formulas():
    is_yes = np.arange(20) < 10
    questions, right = YesNoStrata(np.zeros(20, int), is_yes), np.ones(20)
    right[[0, 10, 11, 12]] = 0
    z_hit, z_false_alarm = ndtri(9.5 / 11), ndtri(3.5 / 11)
    assert questions.d_prime(right).value == pytest.approx(z_hit - z_false_alarm)
    assert questions.bias(right, questions.yes).value == pytest.approx((z_hit + z_false_alarm) / 2)
    p_yes = np.random.default_rng(0).integers(0, 5, 20) / 4
    assert questions.auc(p_yes).value == pytest.approx(100 * roc_auc_score(is_yes, p_yes))


@pytest.mark.parametrize("with_probabilities", [False, True])
def test_v2_a_moved_threshold_is_a_shift_and_less_noise_is_a_real_gain(with_probabilities):
    rows, random = planted.pope(2000), np.random.default_rng(0)
    truth = np.array([0.9 if row["label"] == "yes" else -0.9 for row in rows])
    scores = truth + random.normal(size=2000)

    def replies(scores):
        table = [
            {"question_id": n, "answer": "yes" if s > 0 else "no"} for n, s in enumerate(scores)
        ]
        more = [{"p_yes": expit(score)} if with_probabilities else {} for score in scores]
        return [row | cells for row, cells in zip(table, more, strict=True)]

    models = {"base": scores - 0.9, "vcd": scores, "same": scores - 0.9}
    models["better"] = 1.6 * truth + random.normal(size=2000)
    results = lbsd_jax.audit({name: replies(s) for name, s in models.items()}, rows).results
    pairs = {(c["model"], c["against"]): c for c in results["comparisons"]["test"]}
    kinds = [pairs[pair]["yes_no_gain"] for pair in (("vcd", "base"), ("better", "vcd"))]
    assert kinds == ["shift", "real"] and pairs["same", "base"]["yes_no_gain"] == "none"
    assert bool(pairs["vcd", "base"]["yes_no"]["auc"]) == with_probabilities
    text = " ".join(results["findings"]["Compared"])
    assert "vcd beats" not in text and "is a shift toward yes" in text and "better beats" in text


def test_a_probability_outside_0_and_1_is_refused_by_its_row():
    rows = planted.pope(4)
    replies = [{"question_id": n, "answer": "yes", "p_yes": 20 * n} for n in range(4)]
    with pytest.raises(lbsd_jax.UserError, match="row 2: p_yes is '20'"):
        lbsd_jax.audit(replies, rows)


def test_v8_three_questions_are_too_few_and_no_probe_is_not_a_no():
    rows = planted.questions(range(1, 301))
    for count, verdict, words in ((3, "unknown", "too few"), (300, "no", "nothing shows")):
        said = planted.said(prior, rows[: 3 * count : 3])
        results = lbsd_jax.audit({"m": said}, rows[: 3 * count : 3], shuffled={"m": said}).results
        assert results["verdicts"]["test"]["m"]["uses_image"] == verdict
        assert words in " ".join(results["findings"]["m"])
    results = planted.audit(rows, m=prior)
    assert results["verdicts"]["test"]["m"]["uses_image"] == "unknown"
    assert results["evidence"]["test"]["m"]["uses_image"] is None
    assert "m was not tested" in " ".join(results["findings"]["Verdicts"])


def test_v4_common_and_rare_are_left_out_where_few_questions_have_both():
    rows = [
        {"question_id": 2 * n + i, "image_id": n, "question": f"Is it thing{n}?", "answer": answer}
        | {"question_type": "lopsided" if n < 6 else "balanced"}
        for n in range(30)
        for i, answer in enumerate(["yes", "yes" if n < 4 else "no"])
    ]
    assert "common" not in planted.audit(rows, m=oracle)["diagnosis"]["test"]["m"]


def test_v9_a_wrong_option_is_a_known_answer():
    rows = [
        {"question_id": n, "question": "Which?", "options": [f"a{n}", f"b{n}"], "answer": "A"}
        for n in range(20)
    ]
    results = planted.audit(rows, m=lambda row: "B")
    assert results["changes"]["test"]["m"]["unknown"] == 0
    assert "no answer" not in " ".join(results["findings"]["m"])


def assert_error_rates(rates, trials):
    """The bounds leave room for the luck of so many trials."""
    rare, usual = (
        0.05 * trials + 2 * np.sqrt(0.05 * trials),
        0.9 * trials - 2 * np.sqrt(0.1 * trials),
    )
    for planted_model, counts in rates.items():
        if any(part in planted_model for part in (" 0 points", " 0%", "another blind")):
            assert counts["yes"] <= rare, planted_model
        elif planted_model.startswith("yes/no"):
            is_gain = "gain" in planted_model
            assert counts["real"] >= usual if is_gain else counts["real"] <= rare, planted_model
        else:
            assert counts["no"] <= rare, planted_model
            assert " 5" in planted_model or counts["yes"] >= usual, planted_model


def test_error_rates_on_generated_questions(tmp_path):
    test = toy.write_jsonl(tmp_path / "test.jsonl", planted.questions(range(1000)))
    rates = simulation.rates(simulation.population(str(test), None), 3000, trials=12)
    assert len(rates) == 22
    assert_error_rates(rates, 12)


@pytest.mark.slow
@pytest.mark.parametrize("source", [simulation.balanced, simulation.mixed_options])
def test_error_rates_on_balanced_answers_and_mixed_options(source):
    assert_error_rates(simulation.rates(source, 1500, trials=5), 5)


@pytest.mark.real_data
def test_error_rates_on_pope(real_data):
    """Its other splits have fewer questions on which the prior is wrong: see seeing.md."""
    whole = simulation.population(str(real_data / "pope/coco_pope_adversarial.json.gz"), None)
    assert_error_rates(simulation.rates(whole, 1000, trials=60), 60)


@pytest.mark.real_data
def test_v1_the_nearest_question_does_not_beat_the_blind_model(real_data):
    paths = [real_data / f"vqa_rad/{split}set.json.gz" for split in ("train", "test")]
    (train, test), vectorizer = map(read, paths), TfidfVectorizer(ngram_range=(1, 2))
    known = vectorizer.fit_transform(row["question"] for row in train)
    nearest = (vectorizer.transform(row["question"] for row in test) @ known.T).toarray().argmax(1)
    said = {str(row["qid"]): str(train[n]["answer"]) for row, n in zip(test, nearest, strict=True)}
    results = lbsd_jax.audit({"m": said}, paths[1], train=paths[0]).results
    assert results["scores"]["test"]["m"]["overall"] > 50
    assert results["verdicts"]["test"]["m"]["beats_blind"] != "yes"


@pytest.mark.real_data
def test_v3_and_v4_ofa_leans_only_once_the_prior_is_mixed_in(real_data):
    folder, train = (
        real_data / "vqacp_v1_test",
        real_data / "vqacp_v1_val2014/train_no_image.jsonl.gz",
    )
    rows = read(folder / "vqacp_v1_test_annotations.json.gz")[::10]
    ofa, usual = read(folder / "ofa_predictions.json.gz"), {}
    for line in gzip.decompress(train.read_bytes()).splitlines():
        row = json.loads(line)
        usual.setdefault(row["question_type"], []).append(row["answer"])
    usual = {kind: max(set(answers), key=answers.count) for kind, answers in usual.items()}
    ofa = {str(row["question_id"]): ofa[str(row["question_id"])] for row in rows}
    draws, mixed = np.random.default_rng(0).random(len(rows)), dict(ofa)
    for row in (row for row, draw in zip(rows, draws, strict=True) if draw < 0.6):
        mixed[str(row["question_id"])] = usual.get(row["question_type"], "yes")
    results = lbsd_jax.audit({"ofa": ofa, "mixed": mixed}, rows, train=train).results
    leans = {
        name: verdicts["leans_on_prior"] for name, verdicts in results["verdicts"]["test"].items()
    }
    assert leans == {"ofa": "no", "mixed": "yes"}
    assert 55 < results["diagnosis"]["test"]["mixed"]["prior_over_other"]["value"] < 65
    assert "common" not in results["diagnosis"]["test"]["ofa"]


def test_over_seeds_the_area_under_the_roc_curve_is_each_seeds_and_no_ensembles():
    """Both methods tell yes from no equally well, but the first one's seeds err apart."""
    random, count = np.random.default_rng(0), 4000
    is_yes = random.random(count) < 0.75
    questions = {"answer": np.where(is_yes, "yes", "no"), "cluster": np.arange(count)}
    questions["question_type"] = np.full(count, "is")
    models, areas = [], []
    for shift, shared in ((0.7, 0.3), (0, 0.9)):
        common, apart = random.normal(size=count), random.normal(size=(3, count))
        noise = np.sqrt(shared) * common + np.sqrt(1 - shared) * apart
        p_yes, seeds = expit(is_yes - 0.5 + shift + noise), {}
        for seed, p in enumerate(p_yes):
            answers, grades = {MAIN: np.where(p > 0.5, "yes", "no")}, {MAIN: {"score": p}}
            seeds[seed] = {"test": Outcomes(questions, answers, grades, {"p_yes/student_1": p})}
        models.append(Model(str(shift), seeds))
        areas.append(np.mean([100 * roc_auc_score(is_yes, p) for p in p_yes]))
    gain = yes_no_gain(*models, "test")
    assert gain.kind == "shift" and gain.auc.value == pytest.approx(areas[0] - areas[1])
