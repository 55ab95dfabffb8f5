"""`lbsd inspect`: a data set's own shortcuts, from its questions and answers alone."""

import textwrap
from typing import Any

from lbsd_jax import console
from lbsd_jax.auditing.request import InspectRequest
from lbsd_jax.benchmarks.annotations import benchmark_of
from lbsd_jax.data.questions import reader as questions
from lbsd_jax.errors import UserError
from lbsd_jax.inspection import page
from lbsd_jax.inspection import shortcuts as inspection
from lbsd_jax.io import files
from lbsd_jax.io.paths import local
from lbsd_jax.report import folder

_FEWEST_QUESTIONS = 10  # Fewer could not be cross-validated.


def inspect(request: InspectRequest) -> None:
    """Writes the page, inspect.json, questions.csv and the subsets, and prints the findings."""
    out = local(request.out)
    request.renames.check_ours(questions.NAMES, others=True)
    folder.check_free(out, page.FIXED_NAMES, "inspect")
    with files.encoding(request.encoding):
        reading: Any = {"renames": request.renames, "needs": ("question", "answer")}
        read = {"test": questions.read_questions(request.test, **reading).scored()}
        if request.train:
            train = questions.read_questions(request.train, **reading, id_prefix="train-")
            read = {"train": train.scored(), **read}
    request.renames.check_used()
    splits = {name: split.with_options() for name, split in read.items()}
    for name, split in splits.items():
        if len(split["question"]) < _FEWEST_QUESTIONS:
            raise UserError(f"--{name} has under {_FEWEST_QUESTIONS} questions. Give more.")
    types_are_given = questions.fill_question_types(splits) == "as given"
    scorer = benchmark_of(read["test"]).scorer("current", official=read["test"].official)
    inspected = inspection.measure(
        splits["test"],
        splits.get("train"),
        scorer,
        types_are_stated=types_are_given,
        prune=request.prune,
    )
    folder.write(out, page.files_of(inspected, splits), "inspect")
    for heading, sentences in page.findings(inspected).items():
        console.say(f"{heading}:")
        for sentence in sentences:
            console.say(textwrap.fill(sentence, 100, initial_indent="- ", subsequent_indent="  "))
    console.say(f"\nPage: {out / 'index.html'}")
