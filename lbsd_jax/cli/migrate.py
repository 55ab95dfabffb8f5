"""Reads the flag files that earlier releases wrote into their run folders."""

from collections.abc import Iterator, Sequence

from lbsd_jax.cli.flag_files import Argument


def current_flags(arguments: Sequence[Argument]) -> Iterator[Argument]:
    """Drops `--estimate_priors` where it is off or a stored run's. Refuses it elsewhere."""
    for argument in arguments:
        if argument.name != "estimate_priors":
            yield argument
            continue
        is_stored = argument.folder is not None and (argument.folder / "run.json").exists()
        if argument.value != "false" and not is_stored:
            raise argument.error(
                "--estimate_priors is gone, since priors that are estimated without labels did "
                "more harm than good. Leave it out, and give a few labels to `lbsd adapt`."
            )
