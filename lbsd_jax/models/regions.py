"""A batch's images, each held once however many questions ask about it.

`batch["regions"]` is [images, regions, size]. If the batch has `members` [images, questions], that
lists each image's questions, and `seat` [batch] gives each question's flat place in it.
Otherwise there is one image per question.
"""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Shaped

from lbsd_jax.batch import VqaBatch


def by_image(batch: VqaBatch, x: Shaped[Array, "batch n"]) -> Shaped[Array, "images questions n"]:
    return x[batch["members"]] if "members" in batch else x[:, None]


def by_question(
    batch: VqaBatch, x: Shaped[Array, "images questions n"]
) -> Shaped[Array, "batch n"]:
    return x.reshape(-1, x.shape[-1])[batch["seat"]] if "members" in batch else x[:, 0]


def own_image(batch: VqaBatch, x: Shaped[Array, " images *rest"]) -> Shaped[Array, " batch *rest"]:
    """Gives each question its image's row of `x`."""
    return x[batch["seat"] // batch["members"].shape[1]] if "members" in batch else x


def region_dots(
    vectors: Float[Array, "images questions size"], regions: Float[Array, "images regions size"]
) -> Float[Array, "images questions regions"]:
    """Returns each vector's dot product with each region of its image.

    XLA's CPU kernel repacks the right operand, so it is ten times faster with the regions on the
    left. The barrier keeps the compiler from swapping them back.
    """
    dots = jax.lax.dot_general(regions, vectors, (((2,), (2,)), ((0,), (0,))))
    return jax.lax.optimization_barrier(dots).swapaxes(1, 2)


# A plain product, whose backward pass uses `region_dots`.
_weighted_sums = jax.custom_vjp(lambda weights, regions: weights @ regions)
_weighted_sums.defvjp(
    lambda weights, regions: (weights @ regions, (weights, regions)),
    lambda saved, g: (region_dots(g, saved[1]), saved[0].swapaxes(1, 2) @ g),
)


def pooled(batch: VqaBatch, weights: Float[Array, "batch regions"]) -> Float[Array, "batch size"]:
    """Returns each question's weighted sum of its image's raw features."""
    return by_question(batch, _weighted_sums(by_image(batch, weights), batch["regions"]))


def mean_region(batch: VqaBatch) -> Float[Array, "batch size"]:
    if (mask := batch.get("region_mask")) is None:
        return own_image(batch, batch["regions"].mean(axis=1))
    return pooled(batch, mask / jnp.maximum(mask.sum(axis=1, keepdims=True), 1))


def unshared(batch: VqaBatch) -> VqaBatch:
    """Returns the batch with a copy of its image for every question."""
    own = batch | {"regions": own_image(batch, batch["regions"])}
    own.pop("members", None)
    own.pop("seat", None)
    return own


def with_images(
    batch: VqaBatch, images: Float[Array, "batch regions size"], mask: Array | None = None
) -> VqaBatch:
    """Gives each question an image of its own in place of the true one."""
    own = unshared(batch) | {"regions": images}
    own.pop("region_mask", None)
    return own if mask is None else own | {"region_mask": mask}


def with_other_images(batch: VqaBatch) -> VqaBatch:
    """Gives each image's questions the next image of the shard, whose order is random.

    Where that is the same picture again, as in a shard of one image, the question is masked.
    """
    shared = "members" in batch
    rows = jnp.arange(len(batch["regions"]))
    real = jnp.max(own_image(batch, rows), where=batch["mask"], initial=0) + 1
    other = (rows + 1) % real
    changed = batch | {"regions": batch["regions"][other]}
    changed["mask"] &= own_image(batch, (changed["regions"] != batch["regions"]).any(axis=(1, 2)))
    if "region_mask" in batch:
        masks = batch["region_mask"][batch["members"][:, 0]] if shared else batch["region_mask"]
        changed["region_mask"] = own_image(batch, masks[other])
    return changed
