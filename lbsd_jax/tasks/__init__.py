"""Tasks join a data set to its objective and its metric."""

from lbsd_jax.tasks.base import Task
from lbsd_jax.tasks.nli import Nli
from lbsd_jax.tasks.squad import Squad
from lbsd_jax.tasks.vqa import Vqa

_TASKS: dict[str, type[Task]] = {"squad": Squad, "nli": Nli}


def task_of(dataset: str) -> type[Task]:
    return _TASKS.get(dataset, Vqa)
