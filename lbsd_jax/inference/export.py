"""`lbsd export`: a run's model with its card, and nothing of its data."""

import re
from pathlib import Path

import numpy as np

from lbsd_jax import __version__
from lbsd_jax.benchmarks.base import BENCHMARKS
from lbsd_jax.data.prepared import TrainStatistics
from lbsd_jax.data.store import reads_photographs
from lbsd_jax.data.vocabulary import SPECIAL_WORDS, word_list
from lbsd_jax.errors import UserError
from lbsd_jax.inference import exported
from lbsd_jax.inference.answerer import Answerer, Folder, dataset_of, params_of, spec_of
from lbsd_jax.inference.exported import ExportedFolder, Model
from lbsd_jax.report import folder as report_folder
from lbsd_jax.report import tables
from lbsd_jax.report.formats import as_markdown, markdown_text
from lbsd_jax.training.comparing.collection import collect
from lbsd_jax.training.comparing.page import analysis_of
from lbsd_jax.training.runs.folder import SELECTIONS, RunFolder
from lbsd_jax.training.tasks.vqa import Vqa
from lbsd_jax.training.tasks.vqa_examples import InMemory

_TASKS = {"image": "visual-question-answering", "context": "question-answering"}
UNCHECKED = "The confidence was not checked on any data, and the model never abstains."
_ADAPTED, _ORIGINAL = "## At the new site", "## Before adapting"
_CARD = """\
---
library_name: lbsd-jax
pipeline_tag: {task}
---

# {title}

{about}

{confidence}

Install lbsd-jax {version} or later, and give this folder or its hub name as MODEL:

```sh
lbsd ask MODEL --{first}=... --{second}=...{store}{trust}
```

{tables}

The holdout is a part of the training set that the model did not train on. A control is a guess
made without the image. The weights are in `model.safetensors`, the model's words and answers in
`vocabulary.json`, and its settings and results in `lbsd_model.json`.
"""


def _card_of(run: RunFolder, has_code: bool) -> str:
    (section,), _ = collect([run.path], None, None)
    config, model = run.config, section.trained[0]
    method = " and ".join(config.students)
    model.label = f"LBSD ({method})" if model.is_pair else method
    section.groups, section.estimates = [model], []
    analysis, (first, second) = analysis_of(section), section.benchmark.asks
    epochs = f"{config.epochs} epoch{'' if config.epochs == 1 else 's'}"
    extractor = section.data.get("extractor")
    about = [
        f"This model was trained on {config.dataset} for {epochs}, with seed "
        f"{config.seed}. The epoch that it keeps is {SELECTIONS[config.select]}.",
        "Two students taught each other, and the scores are the first one's."
        if model.is_pair
        else "",
        section.features_note,
        "The scenes are generated, and are no benchmark." if config.dataset == "scenes" else "",
        "It has collapsed, so its score is no sign of skill." if model.collapse else "",
    ]
    verdicts = [tables.verdict_table(analysis, split) for split in section.tests]
    scores = [tables.scores_table(analysis, split, split) for split in section.splits]
    return _CARD.format(
        task=_TASKS.get(first, "text-classification"),
        title=markdown_text(f"{model.label} with {config.backbone}, on {config.dataset}"),
        about=" ".join(markdown_text(text) for text in about if text),
        version=__version__,
        confidence=UNCHECKED,
        store="" if not extractor or reads_photographs(extractor) else " --features=STORE",
        first=first,
        second=second,
        trust=" --trust_remote_code  # Read its Python code first." if has_code else "",
        tables="\n\n".join(map(as_markdown, filter(None, [*verdicts, *scores]))),
    )


def adapted_card(card: str, findings: list[str]) -> str:
    """Returns a card with these findings below its title, in the place of any earlier ones."""
    title = re.match(r"(?s)(.*?^# .*?\n)?", card, re.MULTILINE)
    top = title[0] if title else ""
    original = card.removeprefix(top).rpartition(_ORIGINAL)[2].replace(f"{UNCHECKED}\n\n", "")
    points = "\n".join(f"- {markdown_text(sentence)}" for sentence in findings)
    return f"{top}\n{_ADAPTED}\n\n{points}\n\n{_ORIGINAL}\n\n{original.lstrip()}"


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
    if not np.allclose(logits[0], logits[1], atol=1e-3):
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
        card = _card_of(run, bool(code) or exported.has_code(statistics.vocabulary))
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
