"""All that is known about the run folders of older releases, which are upgraded as they are read.

A setting or option that is newer than the first release is left out of a run's identity while it
has the value that older runs meant. So adding one changes no digest in a stored folder's name.
"""

import contextlib
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from lbsd_jax import columns
from lbsd_jax.analysis import collapse
from lbsd_jax.config import SETTINGS, Config
from lbsd_jax.io import storage
from lbsd_jax.scoring.outcomes import Outcomes, section_of
from lbsd_jax.training.runs.scores import ScoreFiles, features_in_words

# What a run that is older than a setting meant by it, where that is not its default.
OLDER_RUNS_MEANT: Mapping[str, Any] = {"scenes_version": 1}

# The first release's digests hold these settings and options at any value. Never add to them.
_FIRST_SETTINGS = frozenset(
    """dataset students backbone objective kl_coefficient top_k use_gu divergence update_order
    train_teacher teacher_epochs random_image_weight random_image_start seed batch_size optimizer
    learning_rate schedule clip_norm dropout holdout select metric question_size joint_size
    word_size max_words tokenizer min_answer_count max_answers sample_targets use_images
    questions_per_image encoder max_length doc_stride answer_sentence bias_model collapse""".split()
)
_SMOOTHING = {"learn_smoothing": True, "constant_smoothing": 0.0}
_CSS = {"counterfactual": "both", "candidates": 9, "critical_objects": 0, "dynamic_order": "hints"}
_FIRST_OPTIONS: Mapping[str, Mapping[str, Any]] = {
    "bias_product": _SMOOTHING,
    "lm": _SMOOTHING | {"entropy_weight": 0.0},
    "lmh": _SMOOTHING | {"entropy_weight": None},
    "css": _SMOOTHING | {"entropy_weight": None} | _CSS,
    "rubi": {"question_weight": 1.0, "likelihood": "softmax", "branch_size": None},
    "cfvqa": {"fusion": "sum", "vision_branch": None, "effect": "tie", "branch_size": None},
    "gge": {"branch_size": None},
    "introd": {"weights": None, "classifier_only": False},
}
# The values of the first release's recipes that have changed since, by data set.
_FIRST_RECIPES = {"scenes": {"joint_size": 128, "word_size": 32, "epochs": 30}}


def _meant_by_older_runs(setting: str) -> Any:
    return OLDER_RUNS_MEANT.get(setting, SETTINGS[setting].default)


def is_in_identity(setting: str, value: Any) -> bool:
    """Returns false for a newer setting at the value that runs from before it meant."""
    return setting in _FIRST_SETTINGS or value != _meant_by_older_runs(setting)


def first_options(config: Config) -> dict[str, Any]:
    """Returns the options that a run lists even at their defaults, with those defaults."""
    return {
        f"{method}.{option}": default
        for method in config.students + config.train_teacher
        for option, default in _FIRST_OPTIONS.get(method, {}).items()
    }


def listed_options(options: Mapping[str, Any], defaults: Mapping[str, Any]) -> dict[str, Any]:
    """Leaves out newer options at their `defaults`, so that they change no older run's identity."""
    first = {f"{method}.{option}" for method, names in _FIRST_OPTIONS.items() for option in names}
    idle = {flag for flag, default in defaults.items() if options[flag] == default} - first
    return {flag: value for flag, value in options.items() if flag not in idle}


def upgrade_settings(settings: Mapping[str, Any]) -> dict[str, Any]:
    """Returns stored settings without `estimate_priors`, which only added a column of scores."""
    return {name: value for name, value in settings.items() if name != "estimate_priors"}


def upgrade_record(record: Mapping[str, Any]) -> dict[str, Any]:
    """Returns the contents of a run.json with every entry and every setting of today's."""
    settings = upgrade_settings(record["config"])
    newer = {
        name: _meant_by_older_runs(name)
        for name in SETTINGS
        if name not in settings and name != "workdir"
    }
    if "recipe" in record:
        recipe = record["recipe"]
    else:  # The first release did not record it, so a value that equals its recipe's came from it.
        first_recipe = _FIRST_RECIPES.get(settings["dataset"], {})
        recipe = {name: value for name, value in first_recipe.items() if settings[name] == value}
    lacking: dict[str, Any] = {"inputs": {}, "teacher": None, "defaults": {}, "weights": None}
    return {**lacking, **record, "config": newer | settings, "recipe": newer | recipe}


def upgrade_vocabulary(vocabulary: dict[str, Any]) -> dict[str, Any]:
    """Returns a run's vocabulary. An older VQA run keeps the marking that it began with."""
    if "answers" in vocabulary and "scales_lists" not in vocabulary:
        return vocabulary | {"scales_lists": False}
    return vocabulary


def used_copies(copies: Sequence[Path], inputs: Mapping[str, Any]) -> list[Path]:
    """Returns those copies of imported files whose fingerprints are among a run's `inputs`.

    Earlier releases copied every imported file, also those that the run did not use.
    """
    needed = {inputs[name] for name in inputs if name.startswith("the code of ")}
    by_fingerprint = {
        storage.digest(path.read_bytes().decode("utf-8", "replace")): path
        for path in copies
        if path.is_file()
    }
    if needed <= by_fingerprint.keys():
        return [path for fingerprint, path in by_fingerprint.items() if fingerprint in needed]
    return list(copies)  # One of them takes its class from a module that it imports.


def variant_of(results: Mapping[str, Any], config: Config) -> dict[str, Any]:
    """Returns the settings behind `results` that differ from those of their run's `config`.

    In an earlier release, `evaluate` wrote such results over the run's, and did not mark them.
    """
    if "variant" in results:
        return results["variant"]
    changes: dict[str, Any] = {}
    if results.get("logit_adjustment", config.logit_adjustment) != config.logit_adjustment:
        changes["logit_adjustment"] = results["logit_adjustment"]
    if "estimated_priors" in results:
        changes["estimate_priors"] = True
    return changes


def overwriting(changes: dict[str, Any]) -> dict[str, Any]:
    """Returns the changes in a run's own results, unless they only added estimated priors."""
    return changes if "logit_adjustment" in changes else {}


def weights_of(runs: Sequence[tuple[Any, str | None]]) -> list[str | None]:
    """Takes runs' settings and pretrained weights. A run that recorded none gets its twin's."""
    known = {storage.digest(settings): weights for settings, weights in runs[::-1] if weights}
    return [weights or known.get(storage.digest(settings)) for settings, weights in runs]


def upgrade_outcomes(scores: ScoreFiles, results: Mapping[str, Any]) -> dict[str, Outcomes]:
    """Returns each split's outcomes. Older runs stored the clusters' names, and F1 alone."""
    splits = {split: scores.outcomes(split) for split in results["scores"]}
    for split, outcomes in splits.items():
        outcomes.questions["cluster"] = columns.factorize(outcomes.questions["cluster"])[0]
        for (mode, model), grades in outcomes.grades.items():
            recorded = results[section_of(mode)][split][model].get("exact_match")
            if recorded is not None and "exact_match" not in grades:
                exact = grades["score"] == 1  # An exact match makes F1 1, and the total is known.
                grades["exact_match"] = exact * recorded / max(100 * exact.mean(), 1e-9)
    return splits


def rescue_variant(
    scores: ScoreFiles, config: Config, files_of: Callable[[Mapping[str, Any]], ScoreFiles]
) -> None:
    """Copies a variant that an earlier release wrote over a run's `scores` to `files_of` it."""
    with contextlib.suppress(storage.Damaged):
        results = scores.results()
        if changes := variant_of(results, config):
            scores.copy_to(files_of(changes), results | {"variant": changes})


def upgrade_results(
    results: Mapping[str, Any], scores: ScoreFiles, config: Config, inputs: Mapping[str, Any]
) -> dict[str, Any]:
    """Returns a run's results, with the entries that earlier releases did not write."""
    upgraded = dict(results)
    if extractor := inputs.get("extractor"):
        upgraded["features"] = features_in_words(extractor)
    if changes := variant_of(results, config):
        upgraded["variant"] = changes
    with contextlib.suppress(storage.Damaged):  # The scores can be shown without the details.
        outcomes = {split: scores.outcomes(split) for split in results["scores"]}
        upgraded |= collapse.diagnose(outcomes)
    return upgraded
