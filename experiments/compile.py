"""Compiles a run's training step for accelerators, without one and without a network.

python -m experiments.compile --targets=t4,a100 --flagfile=lmh.flags [--devices=4]
python -m experiments.compile --targets=t4 --dataset=squad --data_dir=D

It takes every flag of a run, and exits with 1 unless the step compiles and fits on every target.
"""

import dataclasses
import os
import sys
import tempfile
from pathlib import Path

from experiments import FLAG_FILES
from experiments.accelerators.isolation import leave_network
from experiments.accelerators.targets import TARGETS
from lbsd_jax import console
from lbsd_jax.cli import experiment, parsing, process
from lbsd_jax.config import setting
from lbsd_jax.errors import UserError


@dataclasses.dataclass(frozen=True)
class _Flags:
    targets: tuple[str, ...] = setting(("t4", "a100"), f"Among {', '.join(TARGETS)}.")
    feature_size: int = setting(2048, "Without --data_dir: the width of the made-up features.")


def _compile() -> int:
    declared = parsing.flags_of(_Flags)
    arguments = parsing.read_arguments(
        sys.argv[1:], __doc__, declared, [FLAG_FILES], experiment.FLAGS
    )
    flags, run_flags = parsing.split_off(_Flags, arguments)
    config = experiment.to_config(run_flags, "vqacp_v2")
    if unknown := set(flags.targets) - set(TARGETS):
        raise UserError(f"--targets has {', '.join(unknown)}. Choose among {', '.join(TARGETS)}.")
    leave_network()
    process.quiet_libraries()
    os.environ["JAX_NUM_CPU_DEVICES"] = str(config.devices or 1)
    from experiments.accelerators import compiling

    with tempfile.TemporaryDirectory() as folder:
        job = compiling.Job.of(config, flags.feature_size, Path(folder))
        rows, fits = zip(*(compiling.examine(job, name) for name in flags.targets), strict=True)
    console.say(
        f"\n{console.table([compiling.HEADER, *rows], labels=4)}\n\n"
        "Compiled, not run. Figures are for one device, and the time is that of the matrix "
        "products alone at their peak rate."
    )
    if any(row[1] == "no compiler" for row in rows):
        console.warn("A compiler is not installed. See docs/how-to/accelerators.md.")
    return 0 if all(fits) else 1


if __name__ == "__main__":
    sys.exit(parsing.run(_compile))
