"""The subcommands of `lbsd`. Each imports what it uses only when it runs."""

import dataclasses
import shlex
import sys
from collections.abc import Callable
from typing import Any, Literal, NamedTuple

import lbsd_jax
from lbsd_jax import console
from lbsd_jax.auditing.request import AuditRequest, ProbeRequest, ScoreRequest
from lbsd_jax.cli.parsing import flags_of
from lbsd_jax.config import setting
from lbsd_jax.data.request import FeatureOptions, Paths, Reading, Request
from lbsd_jax.errors import LbsdError, UserError
from lbsd_jax.io import files
from lbsd_jax.io.paths import local

_ADJUSTMENT = "How much of the prior to take out; by default as in training."
ANY_NUMBER = range(1, sys.maxsize)


class Command(NamedTuple):
    run: Callable[[list[str], Any], None]  # Gets plain arguments and settings. Its doc is its help.
    settings: type
    required: tuple[str, ...] = ()
    positional: range = range(1, 2)


def _prepare(words: list[str], request: Request) -> None:
    """Reads and checks a data set's files, and stores them for training.

    lbsd prepare {vqacp_v2,vqacp_v1,vqa_v2} --data_dir=D (--source=DIR | --download) --features=PATH
    lbsd prepare custom --data_dir=D --train=FILE --test=FILE [--features=PATH]
        [--dataset=NAME] [--val=FILE] [--test=SPLIT=FILE]...
    lbsd prepare gqa_ood --data_dir=D --train=FILE --test={head,tail}=FILE --features=PATH
    lbsd prepare {squad,nli} --data_dir=D (--source=DIR | --download)
    """
    from lbsd_jax.benchmarks.preparing import prepare

    prepare(**vars(request) | {"name": words[0]})


@dataclasses.dataclass(frozen=True)
class _Features(FeatureOptions):
    out: str = setting(None, "The store to make, or to add to.")


def _features(words: list[str], flags: _Features) -> None:
    """Fills a feature store from photographs or published features. Rerunning continues.

    lbsd features SOURCE... --out=STORE
    """
    from lbsd_jax.data.features.fill import fill_store

    store = fill_store(words, local(flags.out), flags)
    regions = "-".join(map(str, sorted({store.counts.min(), store.counts.max()})))
    console.say(
        f"{store.folder}: {len(store.entries):,} images of {regions} x {store.size} features."
    )


@dataclasses.dataclass(frozen=True)
class _Loading:
    model: str | None = setting(None, "The run's extractor, if its folder has moved.")
    features: str | None = setting(None, "A feature store; by default that of the run's data.")
    trust_remote_code: bool = setting(False, "Run Python code that comes with the model.")

    def load(self, name: str) -> "lbsd_jax.Run":
        return lbsd_jax.load(name, trust_remote_code=self.trust_remote_code)


@dataclasses.dataclass(frozen=True)
class _Ask(_Loading):
    image: str = setting(None, "A photograph, an image id of the data, or a .npy file.", once=True)
    question: str = setting(None, "The question.")
    context: str = setting(None, "For a SQuAD run: the text that holds the answer.")
    premise: str = setting(None, "For an NLI run.")
    hypothesis: str = setting(None, "For an NLI run.")
    top: int = setting(5, "How many answers to show.")
    out: str = setting("attention.png", "Where the attention picture goes.")
    logit_adjustment: float | None = setting(None, _ADJUSTMENT)
    answers: tuple[str, ...] = setting((), "Choose among these; siglip takes new ones too.")


def _ask(words: list[str], flags: _Ask) -> None:
    """Asks a trained run or an exported model one question.

    lbsd ask W --image=FILE --question=TEXT
    lbsd ask W --context=TEXT --question=TEXT
    lbsd ask W --premise=TEXT --hypothesis=TEXT
    """
    run, out = flags.load(words[0]), local(flags.out)
    names = run._answerer.spec.benchmark.asks
    about, question = (getattr(flags, name) for name in names)
    if not (about and question):
        raise UserError(
            f"A {run.config.dataset} run needs --{names[0]} and --{names[1]}. Give both."
        )
    options = ("top", "model", "features", "logit_adjustment", "answers")
    answer = run.ask(about, question, **{name: getattr(flags, name) for name in options})
    console.say(str(answer))
    if answer.attention is not None:
        from lbsd_jax.inference.answer_picture import save_picture

        console.say(f"Attention: {save_picture(answer.picture(), out)}")


@dataclasses.dataclass(frozen=True)
class _Table(_Loading, Reading):
    questions: tuple[str, ...] = setting(
        (), "A table; or given twice, VQA's questions and annotations.", repeats=True
    )
    images: str | None = setting(None, "A folder or archive of the photographs.", once=True)


@dataclasses.dataclass(frozen=True)
class _Predict(_Table):
    out: str = setting(None, "The file to write: NAME.csv or NAME.jsonl.")
    logit_adjustment: float | None = setting(None, _ADJUSTMENT)


def _predict(words: list[str], flags: _Predict) -> None:
    """Answers a table of questions, each with a confidence.

    lbsd predict MODEL --questions=FILE [--images=DIR | --features=STORE] --out=FILE.{csv,jsonl}
    """
    from lbsd_jax.inference import predict

    predict.check_out(out := local(flags.out))
    run = flags.load(words[0])
    options = {k: getattr(flags, k) for k in ("model", "features", "logit_adjustment", "columns")}
    with files.encoding(flags.encoding):
        answers = run.predict(flags.questions, flags.images, **options)
    predict.write(answers, out)
    console.say(f"{out}: {len(answers):,} rows, of which {sum(answers.abstains):,} abstain.")


@dataclasses.dataclass(frozen=True)
class _Adapt(_Table):
    out: str = setting(None, "The adapted model's folder.")
    risk: float | None = setting(None, "Abstain, so that at most this share of answers is wrong.")
    group: str | None = setting(None, "A column, such as the patient, whose questions are alike.")


def _adapt(words: list[str], flags: _Adapt) -> None:
    """Exports a model with the priors of a new site, from a few of its labelled questions.

    lbsd adapt MODEL --questions=FILE [--images=DIR | --features=STORE] [--risk=0.1] --out=DIR
    """
    run = flags.load(words[0])
    names = ("out", "risk", "group", "model", "features", "columns")
    with files.encoding(flags.encoding):
        run.adapt(flags.questions, flags.images, **{name: getattr(flags, name) for name in names})


@dataclasses.dataclass(frozen=True)
class _Demo(_Loading):
    port: int | None = setting(None, "By default the first free one from 7860.")
    images: str | None = setting(None, "Photographs to show, for a model on stored features.")


def _demo(words: list[str], flags: _Demo) -> None:
    """Serves a page on this machine, on which you can ask a trained model about pictures.

    lbsd demo W [--port=N]
    """
    from lbsd_jax.inference.demo import serve

    run = flags.load(words[0])
    serve(run._folder, flags.port, flags.model, flags.features, flags.images)


@dataclasses.dataclass(frozen=True)
class _Export:
    out: str = setting(None, "The model's folder.")


def _export(words: list[str], flags: _Export) -> None:
    """Writes a run's model, with a model card and without its data, to be shared.

    lbsd export W --out=DIR
    """
    console.say(f"Exported: {lbsd_jax.load(words[0]).export(flags.out)}")


@dataclasses.dataclass(frozen=True)
class _Evaluate:
    data_dir: str | None = setting(None, "The run's data, if it has moved.")
    features: str | None = setting(None, "The run's feature store, if it has moved.")
    logit_adjustment: float | None = setting(None, _ADJUSTMENT)


def _evaluate(words: list[str], flags: _Evaluate) -> None:
    """Scores a run's checkpoint again. With other settings, that is saved beside its results.

    lbsd evaluate W [--data_dir=D] [--logit_adjustment=1]
    """
    from lbsd_jax.training.results import results_table

    console.say("\n" + results_table(lbsd_jax.load(words[0]).evaluate(**vars(flags))))


@dataclasses.dataclass(frozen=True)
class _Report:
    out: str = setting("report", "The report's folder.")
    baseline: str | None = setting(None, "The row to compare with; by default the study's.")
    name: tuple[str, ...] = setting((), "ROW=NAME: what your paper calls a row.", repeats=True)
    by: tuple[str, ...] = setting((), "A column to break the scores down by.", repeats=True)
    embed_images: bool = setting(False, "Show your own photographs, which may be private.")
    images: str | None = setting(None, "The photographs, if moved or never extracted.", once=True)


def _report(words: list[str], flags: _Report) -> None:
    """Writes one HTML page about runs or studies, with tables and figures beside it.

    lbsd report W... --out=DIR
    """
    from lbsd_jax.training.comparing.page import write_report

    options = dict(vars(flags))
    pairs = [argument.rpartition("=") for argument in options.pop("name")]
    write_report(words, names={row: title for row, _, title in pairs}, **options)


def _command(request: AuditRequest) -> str:
    """Returns the command for these settings, on one line."""
    words = ["lbsd", "audit"]
    for name, flag in flags_of(AuditRequest).items():
        if (value := getattr(request, name)) != flag.default:
            for part in value if isinstance(value, tuple) else [value]:
                words.append(f"--{name}" if part is True else f"--{name}={part}")
    return shlex.join(words).replace("\n", "\\n")  # --prompt reads both alike.


def _audit(words: list[str], request: AuditRequest) -> None:
    """Tells whether anyone's model sees or guesses, by asking it or from its predictions.

    lbsd audit --annotations=FILE [--images=DIR] --model=HUB_NAME --out=DIR
    lbsd audit --annotations=FILE [--images=DIR] --endpoint=URL --model=NAME --out=DIR
    lbsd audit [--annotations=FILE] [--questions=FILE] --predictions=[MODEL=]FILE... [--train=FILE]
        [--shuffled=[MODEL=]FILE] [--blind=[MODEL=]FILE] --out=DIR
    """
    from lbsd_jax.auditing.asking import HOW_TO_CONTINUE
    from lbsd_jax.auditing.audit import audit_as_typed

    request = dataclasses.replace(request, out=request.out or "audit")
    try:
        console.say(str(audit_as_typed(request)))
    except (LbsdError, KeyboardInterrupt) as stop:
        if HOW_TO_CONTINUE not in getattr(stop, "__notes__", ()):
            raise  # Any saved answers may still be an earlier model's.
        command = _command(dataclasses.replace(request, resume=True))
        error = LbsdError(f"{str(stop) or 'Stopped, unfinished.'} To continue:\n  {command}")
        error.exit_status = getattr(stop, "exit_status", 130)
        raise error from None


def _probes(words: list[str], request: ProbeRequest) -> None:
    """Writes a question set with its images shuffled and blank, for your model to answer.

    lbsd probes --annotations=FILE [--questions=FILE] [--images=DIR] --out=DIR
    """
    from lbsd_jax.auditing.probes import write_probes

    write_probes(request)


@dataclasses.dataclass(frozen=True)
class _Split(Reading):
    by: Literal["random", "priors"] = setting("random", "With priors, as VQA-CP is split.")
    out: str = setting(None, "The folder for the two tables.")
    group: str | None = setting(None, "A column, such as patient, whose groups stay on one side.")
    test_share: float = setting(0.3, "The share of questions to aim for in test.")
    seed: int = setting(0, "Fixes the split.")


def _split(words: list[str], flags: _Split) -> None:
    """Splits one table into train.jsonl and test.jsonl.

    lbsd split FILE --by={random,priors} [--group=COLUMN] --out=DIR
    """
    from lbsd_jax.inspection import splitting

    options = {name: getattr(flags, name) for name in ("by", "group", "test_share", "seed")}
    with files.encoding(flags.encoding):
        splitting.split_table(words[0], local(flags.out), renames=flags.renames, **options)


@dataclasses.dataclass(frozen=True)
class _Inspect(Reading):
    test: Paths = setting((), "A table; or, given twice, questions and annotations.", repeats=True)
    train: Paths = setting((), "As --test: what the blind model learns from.", repeats=True)
    out: str = setting("inspection", "The folder to write in.")
    prune: bool = setting(False, "Also drop questions until a blind model is near chance.")


def _inspect(words: list[str], flags: _Inspect) -> None:
    """Finds a data set's shortcuts and leaks, from its questions and answers alone.

    lbsd inspect [--train=FILE] --test=FILE --out=DIR
    """
    from lbsd_jax.inspection.inspect import inspect

    keywords: dict[str, Any] = dataclasses.asdict(flags) | {"train": flags.train or None}
    console.say(str(inspect(**keywords)))


def _score(words: list[str], request: ScoreRequest) -> None:
    """Scores predictions from any code by their benchmark's rule.

    lbsd score [--task={vqa,squad,hans}] [--annotations=FILE] --predictions=FILE [--json]
    """
    from lbsd_jax.auditing.score import score

    console.say(score(request))


COMMANDS = {
    "prepare": Command(_prepare, Request, ("data_dir",)),
    "features": Command(_features, _Features, ("out",), ANY_NUMBER),
    "ask": Command(_ask, _Ask),
    "predict": Command(_predict, _Predict, ("questions", "out")),
    "adapt": Command(_adapt, _Adapt, ("questions", "out")),
    "demo": Command(_demo, _Demo),
    "export": Command(_export, _Export, ("out",)),
    "evaluate": Command(_evaluate, _Evaluate),
    "report": Command(_report, _Report, positional=ANY_NUMBER),
    "audit": Command(_audit, AuditRequest, (), range(1)),
    "probes": Command(_probes, ProbeRequest, ("annotations",), range(1)),
    "split": Command(_split, _Split, ("out",)),
    "inspect": Command(_inspect, _Inspect, ("test",), range(1)),
    "score": Command(_score, ScoreRequest, ("predictions",), range(1)),
}
