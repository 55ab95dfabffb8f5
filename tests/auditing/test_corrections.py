"""Corrections without training, on models whose faults are planted."""

import json
import math

import numpy as np
import pytest
from PIL import Image
from scipy.special import log_expit, softmax

import lbsd_jax
from lbsd_jax.analysis import uncertainty
from lbsd_jax.auditing import probes
from lbsd_jax.auditing.respondents import generated, logprobs_of
from lbsd_jax.data.pictures import Album
from lbsd_jax.report import figures

IMAGES, EACH = 120, 6
RANDOM = np.random.default_rng(0)
IS_YES = RANDOM.random(IMAGES * EACH) < 0.5
EVIDENCE = np.where(IS_YES, 1.0, -1.0) + RANDOM.normal(0, 0.8, len(IS_YES))
ROWS = [
    {"question_id": n, "image_id": n // EACH, "question": f"Is thing {n} there?"}
    | {"question_type": f"type {n % 2}", "answer": "yes" if IS_YES[n] else "no"}
    for n in range(len(IS_YES))
]


@pytest.fixture(autouse=True)
def no_figures(monkeypatch):
    monkeypatch.setattr(figures, "guessing_figures", lambda *_: ())


@pytest.fixture(scope="module")
def images(tmp_path_factory):
    folder = tmp_path_factory.mktemp("images")
    for number in range(IMAGES):
        Image.new("RGB", (2, 2), (number, 0, 0)).save(folder / f"{number}.png")
    return folder


def planted(bias):
    """A model whose log-odds are what it sees, plus a bias that the question gives it."""

    def reply(photo, question):
        row = int(question.split()[2])
        odds = bias[row] + EVIDENCE[row] * (photo.getpixel((0, 0)) == (row // EACH, 0, 0))
        logprobs = {"Yes": log_expit(odds), "No": log_expit(-odds)}
        return {"answer": "Yes" if odds > 0 else "No", "logprobs": logprobs}

    return lambda photos, questions: list(map(reply, photos, questions))


@pytest.mark.parametrize(
    "bias, by_shift, by_contrast",
    [
        (np.zeros(len(ROWS)), "none", "none"),
        (np.full(len(ROWS), 2.0), "shift", "shift"),
        (np.tile([2.0, -2.0], len(ROWS) // 2), "shift", "shift"),  # One for each question type.
        (RANDOM.normal(0, 2, len(ROWS)), "none", "real"),
    ],
)
def test_a_planted_bias_gets_its_verdict(images, bias, by_shift, by_contrast):
    corrected = lbsd_jax.audit(planted(bias), ROWS, images).results["corrections"]["test"]["model"]
    assert corrected["prior shift"]["kind"] == by_shift
    assert corrected["blank contrast"]["kind"] == by_contrast
    unbiased = 100 * np.mean((EVIDENCE > 0) == IS_YES)
    assert corrected["blank contrast"]["score"]["value"] == pytest.approx(unbiased, abs=1.5)


def test_the_written_predictions_have_the_corrected_score(images, tmp_path):
    audit = lbsd_jax.audit(planted(np.full(len(ROWS), 2.0)), ROWS, images, tmp_path)
    corrected = audit.results["corrections"]["test"]["model"]["blank contrast"]
    again = lbsd_jax.audit({"m": tmp_path / "predictions/model-with-blank-contrast.jsonl"}, ROWS)
    assert again.results["scores"]["test"]["m"]["overall"] == corrected["score"]["value"]
    assert again.results["calibration"]["test"]["m"] == corrected["calibration"]
    assert "The blank contrast helps, but only as a shift" in audit.page.read_text()
    assert json.loads((tmp_path / "audit.json").read_text()) == audit.results


def test_a_bias_toward_one_option_is_shifted_away(images):
    truth = RANDOM.integers(0, 3, len(ROWS))
    options = {"A": "cat", "B": "dog", "C": "cow"}
    rows = [row | options | {"answer": "ABC"[truth[n]]} for n, row in enumerate(ROWS)]

    def model(photos, questions):
        for photo, question in zip(photos, questions, strict=True):
            row = int(question.split()[2])
            sees = photo.getpixel((0, 0)) == (row // EACH, 0, 0)
            chances = softmax(np.array([2.0, 0, 0]) + sees * np.eye(3)[truth[row]])
            yield {"answer": "A", "logprobs": dict(zip("abc", np.log(chances), strict=True))}

    corrected = lbsd_jax.audit(model, rows, images).results["corrections"]["test"]["model"]
    assert [(each["kind"], each["score"]["value"]) for each in corrected.values()] == [
        ("shift", 100),
        ("shift", 100),
    ]


def test_a_folds_strength_never_depends_on_its_own_truth():
    random = np.random.default_rng(1)
    seen, blank = random.normal(size=(2, 200, 2))
    truth, folds = random.integers(0, 2, 200), np.arange(200) % 5
    flipped = np.where(folds == 0, 1 - truth, truth)
    for without in (blank, None):
        before, after = (
            uncertainty.cross_validated(seen, without, t, folds)[0] for t in (truth, flipped)
        )
        assert (before[folds == 0] == after[folds == 0]).all()


def test_a_contrast_at_one_half_is_vcds_at_an_alpha_of_one():
    seen, noised = np.log([[0.6, 0.4, 1]]), np.log([[0.9, 0.1, 1]])
    assert 2 * uncertainty.contrast(seen, noised, 0.5) == pytest.approx(2 * seen - noised)


def test_the_noise_is_that_of_vcds_500th_step(tmp_path):
    betas = 1e-5 + (5e-3 - 1e-5) / (1 + np.exp(-np.linspace(-6, 6, 1000)))
    left = np.prod(1 - betas[:501])
    Image.new("RGB", (672, 336), (135, 135, 135)).save(tmp_path / "1.png")
    probe = probes.Probe("1", "", noised=True)
    pixels = np.asarray(probes.picture_of(probe, Album(tmp_path)), float)
    assert pixels.shape == (168, 336, 3)
    assert pixels.mean() == pytest.approx(115 + 20 * math.sqrt(left), abs=0.5)
    assert pixels.std() == pytest.approx(68 * math.sqrt(1 - left), abs=0.5)


@pytest.mark.parametrize(
    "tokens, expected",
    [
        ({"Yes": 0.5, " yes": 0.2, "No": 0.1}, {"yes": 0.7, "no": 0.1}),
        ({"Yes": 0.7, "The": 0.05}, {"yes": 0.7, "no": 0.05}),  # No more than the last listed.
        ({"Yes": 0.9, "The": 0.08}, {"yes": 0.9, "no": 0.02}),  # Nor than what is left.
        ({"no": 0.75}, {"yes": 0.25, "no": 0.75}),
        ({"The": 0.9}, {}),
    ],
)
def test_a_labels_probability(tokens, expected):
    logprobs = logprobs_of([(t, math.log(p)) for t, p in tokens.items()], ("yes", "no")) or {}
    assert {k: math.exp(v) for k, v in logprobs.items()} == pytest.approx(expected, abs=1e-4)


def test_probabilities_are_those_of_the_first_word_unless_it_is_a_thought():
    steps = [("**", [("**", 0.0)]), ("No", [("No", -0.1), ("Yes", -9999)])]
    assert generated("**No**", steps, ("yes", "no")).logprobs == {"yes": -27.631, "no": -0.1}
    assert generated("**No** cat is red. Answer: yes", steps, ("yes", "no")).logprobs is None


@pytest.mark.parametrize("logprobs, message", [({"yes": 0.9}, "above 0"), ([-1], "Return a list")])
def test_wrong_log_probabilities_are_refused(images, logprobs, message):
    with pytest.raises(lbsd_jax.UserError, match=message):
        reply = {"answer": "yes", "logprobs": logprobs}
        lbsd_jax.audit(lambda photos, _: [reply] * len(photos), ROWS, images)


@pytest.mark.parametrize(
    "question, asks_yes_or_no",
    [
        ("Is it red?", True),
        ("Can you see a dog?", True),
        ("Is it red or blue?", False),
        ("Can you tell what time it is?", False),
        ("Island name?", False),
        ("This is Paris. Please answer yes or no.", True),
    ],
)
def test_the_instruction_goes_by_the_question_alone(question, asks_yes_or_no):
    split = {"question": [question] * 2, "answer": ["yes", "red"], "image_id": ["1", "2"]}
    split = {name: np.array(column, object) for name, column in split.items()}
    for probe in probes.passes(split, None)["blind"]:
        assert probe.text.endswith("\nAnswer yes or no.") == asks_yes_or_no
