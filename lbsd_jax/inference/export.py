"""`lbsd export`: a run's model with its card, and nothing of its data."""

from pathlib import Path

import numpy as np

from lbsd_jax.benchmarks.base import BENCHMARKS
from lbsd_jax.data.prepared import TrainStatistics
from lbsd_jax.data.vocabulary import SPECIAL_WORDS, word_list
from lbsd_jax.errors import UserError
from lbsd_jax.inference import exported, model_card
from lbsd_jax.inference.answerer import Answerer, Folder, dataset_of, params_of, spec_of
from lbsd_jax.inference.exported import ExportedFolder, Model
from lbsd_jax.report import folder as report_folder
from lbsd_jax.training.runs.folder import RunFolder
from lbsd_jax.training.tasks.vqa.examples import InMemory
from lbsd_jax.training.tasks.vqa.task import Vqa


def _with_words(model: Model, words: list[str]) -> Model:
    """Returns the model with only these of its words, in this order."""
    ids = {word: i for i, word in enumerate(model.statistics.vocabulary["words"])}
    first = len(SPECIAL_WORDS)
    rows = [*range(first), *(first + ids[word] for word in words)]
    tables = {
        name: table[rows]
        for name, table in model.params.items()
        if name.endswith(":embedding") and ":body:" in name and len(table) == first + len(ids)
    }
    vocabulary = model.statistics.vocabulary | {"words": words}
    statistics = TrainStatistics(vocabulary, model.statistics.arrays)
    return model._replace(statistics=statistics, params=model.params | tables)


def _check_same_answers(run: Folder, original: Model, sorted_one: Model) -> None:
    """Refuses code of the user's that reads the words' ids, which sorting has changed."""
    spec, random, logits = spec_of(run, devices=1), np.random.default_rng(0), []
    vocabulary = sorted_one.statistics.vocabulary
    questions = np.array([*map(" ".join, random.choice(vocabulary["words"], (8, 6)))], object)
    regions = InMemory(random.random((1, 1, vocabulary["image"]["size"])).astype(np.float16))
    for model in (original, sorted_one):
        task = Vqa(spec.task_settings, model.statistics, spec.backbone.text)
        answerer = Answerer(spec, task, model.params)
        split = answerer.typed({"question": questions})
        examples = task.examples_about(split, np.zeros(len(questions), int), regions)
        logits.append(answerer.outputs(examples.in_one_shape(), ranked=True)["logits"])
    if not np.allclose(*logits, atol=1e-3):
        raise UserError(
            "This run's own code reads the ids of words, whose order spells out training's "
            "questions, so it cannot be exported. Have it read the backbone's vectors instead."
        )


def _training_words(run: Folder, words: list[str]) -> list[str]:
    """Leaves out the words that a run has only for their pretrained vectors: test's, and val's."""
    if not (isinstance(run, RunFolder) and "data (word_vectors)" in run.record["inputs"]):
        return words
    spec = spec_of(run)
    try:
        train = dataset_of(run, spec).splits["train"]
    except UserError as error:
        raise UserError(
            f"{run} has words that only its test questions use, and needs its data to leave them "
            f"out. Bring the data back to {spec.config.data_dir}.\n{error}"
        ) from None
    trained = set(word_list(train["question"].tolist(), spec.config.tokenizer))
    return [word for word in words if word in trained]


def shareable(run: Folder) -> Model:
    """Returns a run's model without what would give its data away, or an export's unadapted."""
    config, statistics, code = run.config, run.statistics(), run.imported_files()
    results = run.explained_results()
    if config.dataset not in BENCHMARKS.built_in:
        config = config.replace(dataset="custom")
    if isinstance(run, ExportedFolder):
        card = run.card()
    else:
        card = model_card.of_run(run, bool(code) or exported.has_code(statistics.vocabulary))
    model = original = Model(config, results, statistics, params_of(run), code, card)
    if words := statistics.vocabulary.get("words"):
        # A run lists words as they first appeared, which spells out its first questions.
        model = _with_words(original, sorted(_training_words(run, words)))
        if code:
            _check_same_answers(run, original, model)
    return model


def check_free(out: Path) -> None:
    """Refuses, before any work is done, a folder with files of the user's in the way."""
    names = exported.RECORD, exported.VOCABULARY, exported.WEIGHTS, exported.CARD
    report_folder.check_free(out, names, "export")


def write(model: Model, out: Path) -> Path:
    """Writes the model's files. They replace only an earlier export of the very same model."""
    files = exported.files_of(model)
    check_free(out)
    if exported.is_export(out):
        weights = out / exported.WEIGHTS
        same_weights = weights.is_file() and weights.read_bytes() == files[exported.WEIGHTS]
        adjustment = ExportedFolder(out, False).config.logit_adjustment
        if not same_weights or adjustment != model.config.logit_adjustment:
            raise UserError(f"{out} holds another model. Remove it, or choose another --out.")
    report_folder.write(out, files, "export")
    return out
