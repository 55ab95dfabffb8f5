"""VQA inside the compiled step."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int, PRNGKeyArray

from lbsd_jax.config import VqaSettings
from lbsd_jax.core.batch import Batch
from lbsd_jax.core.losses.entropy import Logits
from lbsd_jax.core.losses.objectives import Objective, Sigmoid, Softmax
from lbsd_jax.data.batches import Shard
from lbsd_jax.data.vocabulary import MASK, PAD
from lbsd_jax.training.tasks.device import OnDevice


def _sampled(
    human_ids: Int[Array, "batch humans"], examples: Int[Array, " batch"], key: PRNGKeyArray
) -> Int[Array, " batch"]:
    """Draws one in-vocabulary human answer each. Keyed by example, so devices do not matter."""

    def draw(ids: Array, example: Array) -> Array:
        weights = jnp.where(ids >= 0, 0, -jnp.inf)
        return ids[jax.random.categorical(jax.random.fold_in(key, example), weights)]

    return jax.vmap(draw)(human_ids, examples)


class Device(OnDevice):
    settings: VqaSettings

    @property
    def objective(self) -> Objective:
        return Sigmoid() if self.settings.objective == "sigmoid" else Softmax()

    def _targets(self, shard: Shard, key: PRNGKeyArray) -> Float[Array, "batch answers"]:
        if self.settings.sample_targets:
            return jax.nn.one_hot(_sampled(shard["human_ids"], shard["example"], key), self.classes)
        ids, scores = shard["answer_ids"], shard["answer_scores"]
        blank = jnp.zeros((len(ids), self.classes))
        return blank.at[jnp.arange(len(ids))[:, None], ids].add(scores)

    def expand(self, shard: Shard, constants: Shard, key: PRNGKeyArray | None) -> Batch:
        stored = shard.get("regions")
        if stored is None:
            stored = constants["resident"][shard["image_rows"]]
        batch = shard | {
            # Without the barrier, XLA converts the features again for each of their uses.
            "regions": jax.lax.optimization_barrier(stored.astype(float)),
            "prior": constants["priors"][shard["question_type"]],
            "packed_words": shard["words"],
        }
        if "answer_counts" in constants:  # Older runs did not count them.
            batch["answer_counts"] = constants["answer_counts"][shard["question_type"]]
        for name, table in constants.items():
            if name.startswith("tables/"):
                batch.setdefault("tables", {})[name.removeprefix("tables/")] = table
        if key is not None:
            is_word = shard["words"] != PAD
            after_type = is_word.cumsum(axis=1) > shard["type_length"][:, None]
            batch["content_mask"] = is_word & after_type
            batch |= {"targets": self._targets(shard, key), "mask_word": MASK}
        return batch

    def adjusted(self, logits: Logits, strength: Array, batch: Batch, constants: Shard) -> Logits:
        taken = strength * constants["prior_excess"] + abs(strength) * constants["prior_penalty"]
        logits += constants.get("ruled_out", 0) - taken[batch["question_type"]]
        if "offsets" not in constants:
            return logits
        if self.settings.objective == "sigmoid":  # A softmax then scales its outputs to sum to 1.
            logits = jax.nn.log_sigmoid(logits)
        return (logits + constants["offsets"][batch["question_type"]]) / constants["temperature"]
