"""MNLI, its hard sets and HANS, on the schedule of Clark et al. (2019)."""

import sys

from experiments import FLAG_FILES
from lbsd_jax.cli import experiment

if __name__ == "__main__":
    sys.exit(experiment.main("nli", FLAG_FILES))
