"""Gives the hours that Table 2 would take here, checks the accelerators, and writes a report.

python -m experiments.check [--out=FILE]

It ends within five minutes. A flag of experiments.benchmark, such as --turns=5, adds that too.
"""

import dataclasses
import subprocess
import sys
import threading
import time
from pathlib import Path
from typing import TextIO

from experiments import benchmark
from lbsd_jax import console
from lbsd_jax.cli import parsing, process
from lbsd_jax.config import setting
from lbsd_jax.errors import UserError
from lbsd_jax.io import paths

_SECONDS = 280


@dataclasses.dataclass(frozen=True)
class _Flags(benchmark.Flags):
    out: str | None = setting(None, "The report; by default lbsd-check-DATE.txt.")


def _run_stage(stage: list[str], report: TextIO, seconds: float = threading.TIMEOUT_MAX) -> bool:
    """Runs a module, copies its output to the screen and the report, and tells if it passed."""
    report.write(f"== {' '.join(stage)}\n")
    command = [sys.executable, "-m", *stage]
    child = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    timer = threading.Timer(seconds, child.kill)
    timer.daemon = True
    timer.start()
    with child:
        for line in child.stdout or ():
            console.say(line.rstrip())
            report.write(line.replace(str(Path.home()), "~"))
    if timer.finished.is_set():
        console.warn(f"Time ran out. To let it finish, run: python -m {' '.join(stage)}")
    report.write(f"Exit status {child.returncode}.\n\n")
    return child.returncode == 0


def main(argv: list[str]) -> int:
    arguments = parsing.read_arguments(argv, __doc__, parsing.flags_of(_Flags))
    name = parsing.parse(_Flags, arguments).out
    out = paths.local(name or time.strftime("lbsd-check-%Y%m%d-%H%M%S.txt"))
    if out.exists():
        raise UserError(f"{out} exists. Choose another --out.")
    benchmark_flags = [f"--{flag.name}={flag.value}" for flag in arguments if flag.name != "out"]
    process.quiet_libraries()
    with out.open("w", encoding="utf-8", buffering=1) as report:
        # A process each: only one can hold a TPU, and a crash of the driver is then recorded too.
        end = time.monotonic() + _SECONDS
        passed = _run_stage(["experiments.speed.hours"], report, _SECONDS)
        passed &= _run_stage(["experiments.accelerators.checks"], report, end - time.monotonic())
        if benchmark_flags:
            passed &= _run_stage(["experiments.benchmark", *benchmark_flags], report)
    console.say(f"\n{'All checks passed' if passed else 'Not all passed'}. The report is {out}.")
    return 0 if passed else 1


if __name__ == "__main__":
    sys.exit(parsing.run(lambda: main(sys.argv[1:])))
