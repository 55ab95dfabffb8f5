"""The commands that audit anyone's model."""

from lbsd_jax import console
from lbsd_jax.auditing.request import AuditRequest, ProbeRequest
from lbsd_jax.cli.parsing import Command, Values, flags_of


def _audit(words: list[str], values: Values) -> None:
    """Tells whether anyone's model sees or guesses, by asking it or from its predictions.

    lbsd audit --annotations=FILE --images=DIR --model=HUB_NAME --out=DIR
    lbsd audit --annotations=FILE --images=DIR --endpoint=URL --model=NAME --out=DIR
    lbsd audit [--annotations=FILE] [--questions=FILE] --predictions=[MODEL=]FILE... [--train=FILE]
        [--shuffled=[MODEL=]FILE] [--blind=[MODEL=]FILE] --out=DIR
    """
    from lbsd_jax.auditing.audit import audit_as_typed

    request = AuditRequest(out=values.pop("out") or "audit", **values)
    console.say(str(audit_as_typed(request)))


def _probes(words: list[str], values: Values) -> None:
    """Writes a question set with its images shuffled and blank, for your model to answer.

    lbsd probes --annotations=FILE [--questions=FILE] --images=DIR --out=DIR
    """
    from lbsd_jax.auditing.probes import write_probes

    write_probes(ProbeRequest(**values))


COMMANDS = {
    "audit": Command(_audit, flags_of(AuditRequest), (), range(1)),
    "probes": Command(_probes, flags_of(ProbeRequest), ("annotations", "images"), range(1)),
}
