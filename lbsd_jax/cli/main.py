"""`lbsd`: the subcommands around training. Each imports only what it uses."""

import inspect
import sys
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal, NamedTuple

from lbsd_jax import __version__, console
from lbsd_jax.api import score
from lbsd_jax.auditing.request import AuditRequest, InspectRequest, ProbeRequest
from lbsd_jax.cli import parsing
from lbsd_jax.cli.parsing import Flag, flags_of
from lbsd_jax.cli.process import collect_garbage_rarely, quiet_libraries
from lbsd_jax.data.request import FeatureOptions, Reading, Request
from lbsd_jax.errors import UserError, did_you_mean
from lbsd_jax.io.paths import local

Values = dict[str, Any]


class Command(NamedTuple):
    run: Callable[[list[str], Values], None]  # Its docstring is its help.
    flags: Mapping[str, Flag]
    required: tuple[str, ...] = ()
    positional: range = range(1, 2)


_ADJUSTMENT = Flag(float, None, "How much of the prior to take out; by default as in training.")
_TRUST = flags_of(AuditRequest)["trust_remote_code"]
_MOVED_MODEL = Flag(str, None, "The run's extractor, if its folder has moved.")
_ANY_NUMBER = range(1, sys.maxsize)


def _prepare(words: list[str], values: Values) -> None:
    """Reads and checks a data set's files, and stores them for training.

    lbsd prepare {vqacp_v2,vqacp_v1,vqa_v2} --data_dir=D (--source=DIR | --download) --features=PATH
    lbsd prepare custom --data_dir=D --train=FILE --test=FILE --features=PATH
        [--dataset=NAME] [--val=FILE] [--test=SPLIT=FILE]...
    lbsd prepare gqa_ood --data_dir=D --train=FILE --test={head,tail}=FILE --features=PATH
    lbsd prepare {squad,nli} --data_dir=D (--source=DIR | --download)
    """
    from lbsd_jax.api.prepare import prepare

    prepare(words[0], **values)


def _features(words: list[str], values: Values) -> None:
    """Fills a feature store from photographs or published features. Rerunning continues.

    lbsd features SOURCE... --out=STORE
    """
    from lbsd_jax.features.fill import fill_store

    store = fill_store(words, local(values.pop("out")), FeatureOptions(**values))
    regions = "-".join(map(str, sorted({store.counts.min(), store.counts.max()})))
    console.say(
        f"{store.folder}: {len(store.entries):,} images of {regions} x {store.size} features."
    )


def _evaluate(words: list[str], values: Values) -> None:
    """Scores a run's checkpoint again. With other settings, that is saved beside its results.

    lbsd evaluate W [--data_dir=D] [--logit_adjustment=1]
    """
    from lbsd_jax.api.run import load
    from lbsd_jax.training.results import results_table

    console.say("\n" + results_table(load(words[0]).evaluate(**values)))


def _score(words: list[str], values: Values) -> None:
    """Scores predictions from any code by their benchmark's rule.

    lbsd score [--task={vqa,squad,hans}] [--annotations=FILE] --predictions=FILE [--json]
    """
    console.say(score.score(score.Request(**values)))


def _split(words: list[str], values: Values) -> None:
    """Splits one table into train.jsonl and test.jsonl.

    lbsd split FILE --by={random,priors} [--group=COLUMN] --out=DIR
    """
    from lbsd_jax.io import files
    from lbsd_jax.tasks.vqa.shortcuts import splitting

    reading = Reading(columns=values.pop("columns"), encoding=values.pop("encoding"))
    with files.encoding(reading.encoding):
        splitting.split_table(words[0], local(values.pop("out")), renames=reading.renames, **values)


def _ask(words: list[str], values: Values) -> None:
    """Asks a trained run or an exported model one question.

    lbsd ask W --image=FILE --question=TEXT
    lbsd ask W --context=TEXT --question=TEXT
    lbsd ask W --premise=TEXT --hypothesis=TEXT
    """
    from lbsd_jax.api.run import load

    run = load(words[0], trust_remote_code=values.pop("trust_remote_code"))
    out = local(values.pop("out"))
    given = {k: values.pop(k) for k in ("image", "context", "premise", "question", "hypothesis")}
    names = run._answerer.task.asks
    about, question = map(given.get, names)
    if not (about and question):
        raise UserError(
            f"A {run.config.dataset} run needs --{names[0]} and --{names[1]}. Give both."
        )
    answer = run.ask(about, question, **values)
    console.say(str(answer))
    if answer.attention is not None:
        from lbsd_jax.report.answer_picture import save_picture

        console.say(f"Attention: {save_picture(answer.picture(), out)}")


def _export(words: list[str], values: Values) -> None:
    """Writes a run's model, with a model card and without its data, to be shared.

    lbsd export W --out=DIR
    """
    from lbsd_jax.api.run import load

    console.say(f"Exported: {load(words[0]).export(values['out'])}")


def _demo(words: list[str], values: Values) -> None:
    """Serves a page on this machine, on which you can ask a trained model about pictures.

    lbsd demo W [--port=N]
    """
    from lbsd_jax.api.demo import serve

    serve(words[0], **values)


def _report(words: list[str], values: Values) -> None:
    """Writes one HTML page about runs or studies, with tables and figures beside it.

    lbsd report W... --out=DIR
    """
    from lbsd_jax.report.page import write_report

    pairs = [argument.rpartition("=") for argument in values.pop("name")]
    write_report(words, names={row: title for row, _, title in pairs}, **values)


def _audit(words: list[str], values: Values) -> None:
    """Tells whether anyone's model sees or guesses, by asking it or from its predictions.

    lbsd audit --annotations=FILE --images=DIR --model=HUB_NAME --out=DIR
    lbsd audit --annotations=FILE --images=DIR --endpoint=URL --model=NAME --out=DIR
    lbsd audit [--annotations=FILE] [--questions=FILE] --predictions=[MODEL=]FILE... [--train=FILE]
        [--shuffled=[MODEL=]FILE] [--blind=[MODEL=]FILE] --out=DIR
    """
    from lbsd_jax.api.audit import audit_as_typed

    request = AuditRequest(out=values.pop("out") or "audit", **values)
    console.say(str(audit_as_typed(request)))


def _probes(words: list[str], values: Values) -> None:
    """Writes a question set with its images shuffled and blank, for your model to answer.

    lbsd probes --annotations=FILE [--questions=FILE] --images=DIR --out=DIR
    """
    from lbsd_jax.auditing.probes import write_probes

    write_probes(ProbeRequest(**values))


def _inspect(words: list[str], values: Values) -> None:
    """Finds a data set's shortcuts, from its questions and answers alone.

    lbsd inspect [--train=FILE] --test=FILE --out=DIR
    """
    from lbsd_jax.api.inspect import inspect

    inspect(InspectRequest(**values))


COMMANDS = {
    "prepare": Command(_prepare, flags_of(Request), required=("data_dir",)),
    "features": Command(
        _features,
        {"out": Flag(str, None, "The store to make, or to add to."), **flags_of(FeatureOptions)},
        required=("out",),
        positional=_ANY_NUMBER,
    ),
    "split": Command(
        _split,
        {
            "by": Flag(Literal["random", "priors"], "random", "With priors, as VQA-CP is split."),
            "out": Flag(str, None, "The folder for the two tables."),
            "group": Flag(str, None, "A column, such as patient, whose groups stay on one side."),
            "test_share": Flag(float, 0.3, "The share of questions to aim for in test."),
            "seed": Flag(int, 0, "Fixes the split."),
            **flags_of(Reading),
        },
        required=("out",),
    ),
    "ask": Command(
        _ask,
        {
            "image": Flag(
                str, None, "A photograph, an image id of the data, or a .npy file.", once=True
            ),
            "question": Flag(str, None, "The question."),
            "context": Flag(str, None, "For a SQuAD run: the text that holds the answer."),
            "premise": Flag(str, None, "For an NLI run."),
            "hypothesis": Flag(str, None, "For an NLI run."),
            "top": Flag(int, 5, "How many answers to show."),
            "out": Flag(str, "attention.png", "Where the attention picture goes."),
            "model": _MOVED_MODEL,
            "features": Flag(str, None, "For an image id: the feature store, if it has moved."),
            "logit_adjustment": _ADJUSTMENT,
            "answers": Flag(tuple[str, ...], (), "Choose among these; siglip takes new ones too."),
            "trust_remote_code": _TRUST,
        },
    ),
    "demo": Command(
        _demo,
        {
            "port": Flag(int, None, "By default the first free one from 7860."),
            "model": _MOVED_MODEL,
            "features": Flag(str, None, "The feature store whose images to offer."),
            "trust_remote_code": _TRUST,
        },
    ),
    "export": Command(_export, {"out": Flag(str, None, "The model's folder.")}, ("out",)),
    "report": Command(
        _report,
        {
            "out": Flag(str, "report", "The report's folder."),
            "baseline": Flag(str, None, "The row to compare with; by default the study's."),
            "name": Flag(str, (), "ROW=NAME: what to call a row, as in your paper.", repeats=True),
            "by": Flag(str, (), "A column to break the scores down by.", repeats=True),
            "embed_images": Flag(bool, False, "Show your own photographs, which may be private."),
            "images": Flag(
                str, None, "The photographs' folder, if moved or never extracted.", once=True
            ),
        },
        positional=_ANY_NUMBER,
    ),
    "evaluate": Command(
        _evaluate,
        {
            "data_dir": Flag(str, None, "The run's data, if it has moved."),
            "features": Flag(str, None, "The run's feature store, if it has moved."),
            "logit_adjustment": _ADJUSTMENT,
            "estimate_priors": Flag(
                bool, None, "Also score under priors from each split's inputs."
            ),
        },
    ),
    "score": Command(_score, flags_of(score.Request), ("predictions",), range(1)),
    "audit": Command(_audit, flags_of(AuditRequest), (), range(1)),
    "probes": Command(_probes, flags_of(ProbeRequest), ("annotations", "images"), range(1)),
    "inspect": Command(_inspect, flags_of(InspectRequest), ("test",), range(1)),
}


def _overview() -> str:
    rows = [
        [f"  {name}", str(command.run.__doc__).partition("\n")[0]]
        for name, command in COMMANDS.items()
    ]
    return (
        f"Usage: lbsd COMMAND [--help]\n\n{console.table(rows, labels=2)}\n\n"
        "To train: python -m experiments.vqacp_v2 --flagfile=lmh.flags"
    )


def _dispatch(argv: Sequence[str]) -> None:
    name = argv[0] if argv else "--help"
    if name in ("--help", "-h", "help", "--version"):
        console.say(f"lbsd-jax {__version__}" if name == "--version" else _overview())
        return
    if name not in COMMANDS:
        raise UserError(
            f"There is no command {name!r}.{did_you_mean(name, COMMANDS)} See lbsd --help."
        )
    command = COMMANDS[name]
    usage = inspect.getdoc(command.run) or ""
    arguments = parsing.read_arguments(argv[1:], usage, command.flags)
    words = [str(argument.value) for argument in arguments if not argument.name]
    options = parsing.dotted(arguments) if "import" in command.flags else {}
    flags = [argument for argument in arguments if argument.name and argument.name not in options]
    values = parsing.assign(flags, command.flags)
    if "import" in values:
        values |= {"imports": tuple(values.pop("import")), "options": options or None}
    missing = [f"--{flag}" for flag in command.required if not values[flag]]
    forms = usage.partition("\n\n")[2]
    if missing:
        raise UserError(f"lbsd {name} needs {' and '.join(missing)}. Usage:\n{forms}")
    if len(words) not in command.positional:
        raise UserError(f"lbsd {name} got {len(words)} plain arguments. Usage:\n{forms}")
    quiet_libraries()
    collect_garbage_rarely()
    command.run(words, values)


def main(argv: Sequence[str] | None = None) -> int:
    """Runs a subcommand, and returns the exit status."""
    return parsing.run(lambda: _dispatch(sys.argv[1:] if argv is None else argv))
