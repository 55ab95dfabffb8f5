"""NLI inside the compiled step."""

import jax
from jaxtyping import Array, Float, PRNGKeyArray

from lbsd_jax.core.batch import Batch
from lbsd_jax.core.losses.objectives import Softmax
from lbsd_jax.data.batches import Shard
from lbsd_jax.training.tasks.device import OnDevice


class Device(OnDevice):
    objective = Softmax(smoothed=False)

    def expand(self, shard: Shard, constants: Shard, key: PRNGKeyArray | None) -> Batch:
        targets = {} if key is None else {"targets": jax.nn.one_hot(shard["label"], self.classes)}
        return shard | targets

    def read_out(self, logits: Float[Array, "batch 3"]) -> dict[str, Array]:
        return {"logits": logits}
