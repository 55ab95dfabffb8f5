"""A user's own questions, at sizes that suit their number."""

from typing import ClassVar

from lbsd_jax import columns
from lbsd_jax.benchmarks.base import BENCHMARKS
from lbsd_jax.benchmarks.vqa import SAFE_OPTIONS, VqaBenchmark
from lbsd_jax.config import Recipe
from lbsd_jax.data.prepared import Dataset

# Up to this many training questions: batch size, width, and how often an answer must occur.
_SMALL_DATA = (
    (2_000, 32, 128, 1),
    (8_000, 64, 256, 2),
    (50_000, 128, 256, 3),
    (200_000, 256, 512, 5),
)


@BENCHMARKS.register("custom")
class Custom(VqaBenchmark):
    options = VqaBenchmark.options | {"train", "val", "test", "dataset", "ood"}
    recipe: ClassVar = {**VqaBenchmark.recipe, **SAFE_OPTIONS}
    shifted = None
    how = "--train=FILE --test=FILE --features=PATH"

    def suited_to(self, dataset: Dataset) -> Recipe:
        questions = columns.length(dataset.splits["train"])
        for most, batch_size, width, count in _SMALL_DATA:
            if questions <= most:
                sizes = {"question_size": width, "joint_size": width}
                sizes |= {"batch_size": batch_size, "min_answer_count": count}
                return sizes | {"adavqa.min_count": 5, "rmlvqa.min_count": 5}
        return {}
