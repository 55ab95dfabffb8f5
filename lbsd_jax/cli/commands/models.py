"""The commands that use a trained model."""

from lbsd_jax import console
from lbsd_jax.auditing.request import AuditRequest
from lbsd_jax.cli.parsing import Command, Flag, Values, flags_of
from lbsd_jax.errors import UserError
from lbsd_jax.io.paths import local

_ADJUSTMENT = Flag(float, None, "How much of the prior to take out; by default as in training.")
_TRUST = flags_of(AuditRequest)["trust_remote_code"]
_MOVED_MODEL = Flag(str, None, "The run's extractor, if its folder has moved.")


def _ask(words: list[str], values: Values) -> None:
    """Asks a trained run or an exported model one question.

    lbsd ask W --image=FILE --question=TEXT
    lbsd ask W --context=TEXT --question=TEXT
    lbsd ask W --premise=TEXT --hypothesis=TEXT
    """
    from lbsd_jax.run import load

    run = load(words[0], trust_remote_code=values.pop("trust_remote_code"))
    out = local(values.pop("out"))
    given = {k: values.pop(k) for k in ("image", "context", "premise", "question", "hypothesis")}
    names = run._answerer.spec.benchmark.asks
    about, question = map(given.get, names)
    if not (about and question):
        raise UserError(
            f"A {run.config.dataset} run needs --{names[0]} and --{names[1]}. Give both."
        )
    answer = run.ask(about, question, **values)
    console.say(str(answer))
    if answer.attention is not None:
        from lbsd_jax.inference.answer_picture import save_picture

        console.say(f"Attention: {save_picture(answer.picture(), out)}")


def _demo(words: list[str], values: Values) -> None:
    """Serves a page on this machine, on which you can ask a trained model about pictures.

    lbsd demo W [--port=N]
    """
    from lbsd_jax.inference.demo import serve

    serve(words[0], **values)


def _export(words: list[str], values: Values) -> None:
    """Writes a run's model, with a model card and without its data, to be shared.

    lbsd export W --out=DIR
    """
    from lbsd_jax.run import load

    console.say(f"Exported: {load(words[0]).export(values['out'])}")


def _evaluate(words: list[str], values: Values) -> None:
    """Scores a run's checkpoint again. With other settings, that is saved beside its results.

    lbsd evaluate W [--data_dir=D] [--logit_adjustment=1]
    """
    from lbsd_jax.run import load
    from lbsd_jax.training.results import results_table

    console.say("\n" + results_table(load(words[0]).evaluate(**values)))


COMMANDS = {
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
}
