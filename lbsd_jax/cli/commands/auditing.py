"""The commands that audit anyone's model."""

import dataclasses

from lbsd_jax import console
from lbsd_jax.auditing.request import AuditRequest, ProbeRequest
from lbsd_jax.cli.parsing import Command


def _audit(words: list[str], request: AuditRequest) -> None:
    """Tells whether anyone's model sees or guesses, by asking it or from its predictions.

    lbsd audit --annotations=FILE [--images=DIR] --model=HUB_NAME --out=DIR
    lbsd audit --annotations=FILE [--images=DIR] --endpoint=URL --model=NAME --out=DIR
    lbsd audit [--annotations=FILE] [--questions=FILE] --predictions=[MODEL=]FILE... [--train=FILE]
        [--shuffled=[MODEL=]FILE] [--blind=[MODEL=]FILE] --out=DIR
    """
    from lbsd_jax.auditing.audit import audit_as_typed

    console.say(str(audit_as_typed(dataclasses.replace(request, out=request.out or "audit"))))


def _probes(words: list[str], request: ProbeRequest) -> None:
    """Writes a question set with its images shuffled and blank, for your model to answer.

    lbsd probes --annotations=FILE [--questions=FILE] [--images=DIR] --out=DIR
    """
    from lbsd_jax.auditing.probes import write_probes

    write_probes(request)


COMMANDS = {
    "audit": Command(_audit, AuditRequest, (), range(1)),
    "probes": Command(_probes, ProbeRequest, ("annotations",), range(1)),
}
