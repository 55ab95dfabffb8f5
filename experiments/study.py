"""Methods by seeds by benchmarks. The papers' tables are in flags/studies/."""

import sys

from experiments import FLAG_FILES
from lbsd_jax.cli import study

if __name__ == "__main__":
    sys.exit(study.main(FLAG_FILES))
