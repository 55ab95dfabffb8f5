"""NLI inside the compiled step."""

from typing import cast

import jax
from jaxtyping import Array, Float, PRNGKeyArray

from lbsd_jax.core.batch import TextBatch
from lbsd_jax.core.losses.objectives import Softmax
from lbsd_jax.data.batches import Shard
from lbsd_jax.training.tasks.device import OnDevice


class Device(OnDevice):
    objective = Softmax(smoothed=False)

    def expand(self, shard: Shard, constants: Shard, key: PRNGKeyArray | None) -> TextBatch:
        targets = {} if key is None else {"targets": jax.nn.one_hot(shard["label"], self.classes)}
        return cast(TextBatch, shard | targets)

    def read_out(self, logits: Float[Array, "batch 3"]) -> dict[str, Array]:
        return {"logits": logits}
