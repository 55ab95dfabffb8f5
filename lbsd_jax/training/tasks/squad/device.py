"""SQuAD inside the compiled step."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

from lbsd_jax.core.batch import Batch
from lbsd_jax.core.losses.objectives import Span
from lbsd_jax.data.batches import Shard
from lbsd_jax.training.tasks.device import OnDevice


class Device(OnDevice):
    objective = Span()

    def expand(self, shard: Shard, constants: Shard, key: PRNGKeyArray | None) -> Batch:
        # Later sentences, and tokens outside the context (-1), both land on the table's last zero.
        priors = jnp.asarray(constants["priors"])
        sentence = jnp.minimum(shard["sentence"], priors.shape[1] - 1)
        batch = shard | {"prior": priors[:, sentence].swapaxes(0, 1)}
        if key is not None:
            batch["targets"] = jax.nn.one_hot(shard["positions"], shard["tokens"].shape[1])
        return batch

    def read_out(self, logits: Float[Array, "batch 2 tokens"]) -> dict[str, Array]:
        values, places = jax.lax.top_k(logits, self.classes)
        return {"values": values, "places": places}
