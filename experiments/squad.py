"""SQuAD 1.1 with position bias, on the schedule of Ko et al. (2020)."""

import sys

from experiments import FLAG_FILES
from lbsd_jax.cli import experiment

if __name__ == "__main__":
    sys.exit(experiment.main("squad", FLAG_FILES))
