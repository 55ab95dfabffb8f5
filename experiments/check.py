"""Checks this machine's accelerators, times them, and writes one file for a bug report.

python -m experiments.check [--out=FILE] [flags of experiments.benchmark]
"""

import dataclasses
import subprocess
import sys
import time
from pathlib import Path
from typing import TextIO

from experiments import benchmark
from lbsd_jax import console
from lbsd_jax.cli import parsing, process
from lbsd_jax.config import setting
from lbsd_jax.errors import UserError
from lbsd_jax.io import paths


@dataclasses.dataclass(frozen=True)
class _Flags(benchmark.Flags):
    out: str | None = setting(None, "The report; by default lbsd-check-DATE.txt.")


def _run_stage(stage: list[str], report: TextIO) -> bool:
    """Runs a module, copies its output to the screen and the report, and tells if it passed."""
    report.write(f"== {' '.join(stage)}\n")
    command = [sys.executable, "-m", *stage]
    child = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    with child:
        for line in child.stdout or ():
            console.say(line.rstrip())
            report.write(line.replace(str(Path.home()), "~"))
    report.write(f"Exit status {child.returncode}.\n\n")
    return child.returncode == 0


def _check() -> int:
    arguments = parsing.read_arguments(sys.argv[1:], __doc__, parsing.flags_of(_Flags))
    name = parsing.parse(_Flags, arguments).out
    out = paths.local(name or time.strftime("lbsd-check-%Y%m%d-%H%M%S.txt"))
    if out.exists():
        raise UserError(f"{out} exists. Choose another --out.")
    benchmark_flags = [f"--{flag.name}={flag.value}" for flag in arguments if flag.name != "out"]
    process.quiet_libraries()
    with out.open("w", encoding="utf-8", buffering=1) as report:
        # A process each: only one can hold a TPU, and a crash of the driver is then recorded too.
        checked = _run_stage(["experiments.accelerators.checks"], report)
        timed = _run_stage(["experiments.benchmark", *benchmark_flags], report)
    passed = checked and timed
    console.say(f"\n{'All checks passed' if passed else 'Something failed'}. The report is {out}.")
    return 0 if passed else 1


if __name__ == "__main__":
    sys.exit(parsing.run(_check))
