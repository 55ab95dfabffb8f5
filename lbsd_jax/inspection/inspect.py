"""`lbsd inspect`: a data set's own shortcuts, from its questions and answers alone."""

import textwrap

from lbsd_jax import console
from lbsd_jax.auditing.evidence import read_train
from lbsd_jax.auditing.request import InspectRequest
from lbsd_jax.benchmarks.annotations import Annotations, read_annotations
from lbsd_jax.benchmarks.vqa import VqaBenchmark
from lbsd_jax.data.questions import reader as questions
from lbsd_jax.errors import UserError, some
from lbsd_jax.inspection import page
from lbsd_jax.inspection import shortcuts as inspection
from lbsd_jax.io import files
from lbsd_jax.io.paths import local
from lbsd_jax.report import folder

_FEWEST_QUESTIONS = 10  # Fewer could not be cross-validated.


def _read_test(request: InspectRequest) -> Annotations:
    """Reads one table, or a file of questions and a file of their annotations."""
    if len(request.test) == 1:
        return read_annotations(request.test, [], request.renames, numbered=True)
    pair = questions.read_questions(request.test, request.renames)
    return Annotations(VqaBenchmark, {"test": pair.columns}, pair.official, {}, set())


def inspect(request: InspectRequest) -> None:
    """Writes the page, inspect.json, questions.csv and the subsets, and prints the findings."""
    out = local(request.out)
    request.renames.check_ours(questions.NAMES, others=True)
    folder.check_free(out, page.FIXED_NAMES, "inspect")
    with files.encoding(request.encoding):
        truth = _read_test(request)
        train = read_train(request.train, truth, request.renames) if request.train else None
    request.renames.check_used()
    if len(truth.splits) > 1:
        raise UserError(
            f"{some(request.test)} has several splits ({some([*truth.splits])}). Give one of them."
        )
    (test,) = truth.splits.values()
    splits = {"train": train, "test": test} if train else {"test": test}
    for name, split in splits.items():
        if "question" not in split or "answer" not in split:
            raise UserError(
                f"--{name} needs both the questions and their answers. If these are in two files, "
                f"give --{name} twice."
            )
        if len(split["question"]) < _FEWEST_QUESTIONS:
            raise UserError(f"--{name} has under {_FEWEST_QUESTIONS} questions. Give more.")
    types_are_given = questions.fill_question_types(splits) == "as given"
    scorer = truth.benchmark.scorer("current", official=truth.official)
    inspected = inspection.measure(
        test, train, scorer, types_are_stated=types_are_given, prune=request.prune
    )
    folder.write(out, page.files_of(inspected, splits), "inspect")
    for heading, sentences in page.findings(inspected).items():
        console.say(f"{heading}:")
        for sentence in sentences:
            console.say(textwrap.fill(sentence, 100, initial_indent="- ", subsequent_indent="  "))
    console.say(f"\nPage: {out / 'index.html'}")
