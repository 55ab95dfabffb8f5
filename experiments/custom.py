"""A user's own questions, at sizes that suit their number: see `lbsd_jax.benchmarks.vqa`."""

import sys

from experiments import FLAG_FILES
from lbsd_jax.cli import experiment

if __name__ == "__main__":
    sys.exit(experiment.main("custom", FLAG_FILES))
