"""VQA v2, at the LBSD paper's sizes and schedule: see `lbsd_jax.benchmarks.official_vqa`."""

import sys

from experiments import FLAG_FILES
from lbsd_jax.cli import experiment

if __name__ == "__main__":
    sys.exit(experiment.main("vqa_v2", FLAG_FILES))
