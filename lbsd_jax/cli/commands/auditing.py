"""The commands that audit anyone's model."""

import dataclasses
import shlex

from lbsd_jax import console
from lbsd_jax.auditing.request import AuditRequest, ProbeRequest
from lbsd_jax.cli.parsing import Command, flags_of
from lbsd_jax.errors import LbsdError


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


COMMANDS = {
    "audit": Command(_audit, AuditRequest, (), range(1)),
    "probes": Command(_probes, ProbeRequest, ("annotations",), range(1)),
}
