from lbsd_jax.tasks.base import Task
from lbsd_jax.tasks.nli.task import Nli
from lbsd_jax.tasks.squad.task import Squad
from lbsd_jax.tasks.vqa.task import Vqa

_TASKS: dict[str, type[Task]] = {"squad": Squad, "nli": Nli}


def task_of(dataset: str) -> type[Task]:
    return _TASKS.get(dataset, Vqa)
