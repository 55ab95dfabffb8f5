"""Checks this machine's accelerators, times them, and writes one file for a bug report.

python -m experiments.check [--out=FILE] [flags of experiments.benchmark]
"""

import subprocess
import sys
import time
from pathlib import Path

from experiments import benchmark
from lbsd_jax import console
from lbsd_jax.cli import parsing, process
from lbsd_jax.cli.parsing import Flag
from lbsd_jax.errors import UserError
from lbsd_jax.io import paths

_FLAGS = {"out": Flag(str, None, "The report; by default lbsd-check-DATE.txt.")}


def _check() -> int:
    arguments = parsing.read_arguments(sys.argv[1:], __doc__, _FLAGS | benchmark.FLAGS)
    name = parsing.assign(arguments, _FLAGS | benchmark.FLAGS)["out"]
    out = paths.local(name or time.strftime("lbsd-check-%Y%m%d-%H%M%S.txt"))
    if out.exists():
        raise UserError(f"{out} exists. Choose another --out.")
    timing = [f"--{a.name}={a.value}" for a in arguments if a.name != "out"]
    process.quiet_libraries()
    failed = False
    with out.open("w", encoding="utf-8", buffering=1) as report:
        # A process each: only one can hold a TPU, and a crash of the driver is then recorded too.
        for stage in (["experiments.accelerators.checks"], ["experiments.benchmark", *timing]):
            report.write(f"== {' '.join(stage)}\n")
            with subprocess.Popen(
                [sys.executable, "-m", *stage],
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                text=True,
            ) as child:
                for line in child.stdout or ():
                    console.say(line.rstrip())
                    report.write(line.replace(str(Path.home()), "~"))
            report.write(f"Exit status {child.returncode}.\n\n")
            failed |= bool(child.returncode)
    console.say(f"\n{'Something failed' if failed else 'All checks passed'}. The report is {out}.")
    return int(failed)


if __name__ == "__main__":
    sys.exit(parsing.run(_check))
