"""Tasks join a data set to its objective and its metric."""

from lbsd_jax.tasks.base import Task
from lbsd_jax.tasks.vqa import Vqa

_TASKS: dict[str, type[Task]] = {}


def task_of(dataset: str) -> type[Task]:
    return _TASKS.get(dataset, Vqa)
