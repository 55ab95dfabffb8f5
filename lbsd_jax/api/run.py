"""A run, loaded from its folder."""

import functools
import math
from pathlib import Path
from typing import Any

from lbsd_jax import console
from lbsd_jax.api import datasets
from lbsd_jax.api.ask import Answer, Answerer
from lbsd_jax.api.results import results_table, write_results
from lbsd_jax.config import Config
from lbsd_jax.data.prepared import Dataset
from lbsd_jax.errors import UserError
from lbsd_jax.methods import registry
from lbsd_jax.runs import folder as runs
from lbsd_jax.tasks.base import Task
from lbsd_jax.tasks.table import task_of
from lbsd_jax.training import checkpoints
from lbsd_jax.training.devices import Devices, cache_compilations
from lbsd_jax.training.scoring import Predictor
from lbsd_jax.training.student import Student, make_students

# How the run's first machine was used says nothing about this one.
_THIS_MACHINE = {
    "devices": None,
    "require_accelerator": False,
    "device_features": None,
    "coordinator": None,
}


def device_constants(task: Task, dataset: Dataset, devices: Devices) -> dict[str, Any]:
    """Puts the task's tables on the devices, and its inputs too if that is wanted and they fit."""
    room = {None: devices.free_bytes, True: math.inf, False: 0}[task.config.device_features]
    resident = task.keep_on_device(dataset, room) if room else {}
    if resident:
        console.say("The features stay on the device.")
    return devices.replicate(task.constants() | resident)


class Run:
    """A trained model with its results.

    Attributes:
        workdir: The run folder.
        config: Its settings, with nothing left to a recipe.
    """

    def __init__(self, workdir: str | Path) -> None:
        self._folder = runs.RunFolder(workdir)
        self.workdir: Path = self._folder.path
        self.config: Config = self._folder.config

    @property
    def results(self) -> dict[str, Any]:
        """The contents of results.json."""
        return self._folder.results()

    @property
    def metrics(self) -> list[dict[str, Any]]:
        """One entry for each epoch, as in metrics.jsonl."""
        return self._folder.metrics()

    def __str__(self) -> str:
        return results_table(self.results)

    def __repr__(self) -> str:
        return f"Run({str(self.workdir)!r})"

    def _task(self, **machine: Any) -> Task:
        config = self.config.replace(**_THIS_MACHINE | machine)
        return task_of(config.dataset)(config, self._folder.statistics())

    def _students(self, task: Task) -> tuple[Student, ...]:
        """Builds the students, from the folder's own copy of any method of the user's."""
        if files := self._folder.method_files():
            console.say(f"Running this run's own code: {', '.join(map(str, files))}")
            registry.import_files(files)
        return make_students(task)

    def _dataset(self, data_dir: str | Path | None, features: str | Path | None) -> Dataset:
        """Opens the run's data, wherever it is now, and refuses any other."""
        config = self.config
        if data_dir or features:
            config = config.replace(data_dir=data_dir or config.data_dir, features=features)
        dataset = datasets.with_holdouts(config, datasets.open_dataset(config))
        found = task_of(config.dataset).inputs(config, dataset)
        if changed := self._folder.identity.other_inputs(found):
            raise UserError(
                f"The data in {config.data_dir} is not what {self.workdir} was made with:\n  "
                + "\n  ".join(changed)
                + "\nGive the run's own data with --data_dir and --features."
            )
        return dataset

    def evaluate(
        self, data_dir: str | Path | None = None, features: str | Path | None = None
    ) -> dict[str, Any]:
        """Scores the selected checkpoint again. A finished run's results are also saved."""
        cache_compilations()
        task, dataset = self._task(), self._dataset(data_dir, features)
        devices = Devices(task.config)
        devices.announce()
        constants = device_constants(task, dataset, devices)
        with self._folder.claimed():
            return write_results(
                self._folder, Predictor(task, self._students(task), devices, constants), dataset
            )

    @functools.cached_property
    def _answerer(self) -> Answerer:
        cache_compilations()
        task = self._task(devices=1)
        params = checkpoints.read_selected(self._folder.checkpoints)[1]
        return Answerer(task, self._students(task), params)

    def ask(
        self,
        image: Any,
        question: str,
        *,
        top: int = 5,
        model: str | None = None,
        features: str | Path | None = None,
    ) -> Answer:
        """Answers one question, from the first student's debiased logits.

        Args:
            image: A photograph (a path or a Pillow image), an image id of the run's data, or
                features as [regions, size]. For a text task, the context or the premise.
            question: The question, or the hypothesis.
            top: How many answers to return.
            model: The run's DINOv2, if its folder has moved.
            features: For an image id: the feature store, if it has moved.
        """
        return self._answerer(image, question, top, model, features)


def load(workdir: str | Path) -> Run:
    """Opens a run folder. If the run has a method of the user's, using it runs that code."""
    return Run(workdir)
