"""An exported model's README.md, in the form that the Hugging Face hub shows."""

import re

from lbsd_jax import __version__
from lbsd_jax.data.store import reads_photographs
from lbsd_jax.report import tables
from lbsd_jax.report.formats import as_markdown, markdown_text
from lbsd_jax.training.comparing.collection import collect
from lbsd_jax.training.comparing.design import analysis_of
from lbsd_jax.training.runs.folder import SELECTIONS, RunFolder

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


def of_run(run: RunFolder, has_code: bool) -> str:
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


def adapted(card: str, findings: list[str]) -> str:
    """Returns a card with these findings below its title, in the place of any earlier ones."""
    title = re.match(r"(?s)(.*?^# .*?\n)?", card, re.MULTILINE)
    top = title[0] if title else ""
    original = card.removeprefix(top).rpartition(_ORIGINAL)[2].replace(f"{UNCHECKED}\n\n", "")
    points = "\n".join(f"- {markdown_text(sentence)}" for sentence in findings)
    return f"{top}\n{_ADAPTED}\n\n{points}\n\n{_ORIGINAL}\n\n{original.lstrip()}"
