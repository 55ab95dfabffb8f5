"""A batch's images, each held once however many questions ask about it.

`batch["regions"]` is [images, regions, size]. If the batch has `members` [images, questions], that
lists each image's questions, and `seat` [batch] gives each question's flat place in it.
Otherwise there is one image per question.
"""

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Shaped

from lbsd_jax.core.batch import Batch, require
from lbsd_jax.core.models.products import row_major
from lbsd_jax.errors import UserError

Grouped = Float[Array, "images questions n"]
Regions = Float[Array, "images regions size"]


def check(batch: Batch, model: nn.Module, first_layer: str | None = None) -> None:
    """Refuses words and regions that fit neither each other nor the layer that reads regions."""
    words = require(batch, "words", ["batch", "words"])
    if not jnp.issubdtype(words.dtype, jnp.integer):
        raise UserError(f'batch["words"] is {words.dtype}, and must hold whole numbers.')
    weights = model.get_variable("params", first_layer) if first_layer else None
    images = len(batch["members"]) if "members" in batch else len(words)
    size = len(weights["kernel"]) if weights else "size"
    count = require(batch, "regions", [images, "regions", size]).shape[1]
    if "region_mask" in batch:
        require(batch, "region_mask", [len(words), count])


def by_image(batch: Batch, x: Float[Array, "batch n"]) -> Grouped:
    """Groups the questions' rows by their image."""
    return x[batch["members"]] if "members" in batch else x[:, None]


def by_question(batch: Batch, x: Grouped) -> Float[Array, "batch n"]:
    """Undoes `by_image`."""
    return x.reshape(-1, x.shape[-1])[batch["seat"]] if "members" in batch else x[:, 0]


def own_image(batch: Batch, x: Shaped[Array, " images *rest"]) -> Shaped[Array, " batch *rest"]:
    """Gives each question its image's row of `x`."""
    return x[batch["seat"] // batch["members"].shape[1]] if "members" in batch else x


def _dots(vectors: Grouped, regions: Regions) -> Grouped:
    # XLA's CPU kernel repacks the right operand, so it is ten times faster with the regions on the
    # left. The barrier keeps the compiler from swapping them back.
    dots = jax.lax.dot_general(regions, vectors, (((2,), (2,)), ((0,), (0,))))
    return jax.lax.optimization_barrier(dots).swapaxes(1, 2)


def _sums(weights: Grouped, regions: Regions) -> Grouped:
    return row_major(weights) @ regions


def _dots_backward(saved: tuple[Grouped, Regions], grad: Grouped) -> tuple[Grouped, Regions]:
    vectors, regions = saved
    return _sums(grad, regions), _sums(grad.mT, vectors)


def _sums_backward(saved: tuple[Grouped, Regions], grad: Grouped) -> tuple[Grouped, Regions]:
    weights, regions = saved
    return _dots(grad, regions), _sums(weights.mT, grad)


# Each vector's dot product with each region of its image, and the regions' weighted sums. Each is
# the other's backward pass, where autodiff's own would have the slow layouts.
region_dots, _weighted_sums = jax.custom_vjp(_dots), jax.custom_vjp(_sums)
region_dots.defvjp(lambda vectors, x: (_dots(vectors, x), (vectors, x)), _dots_backward)
_weighted_sums.defvjp(lambda weights, x: (_sums(weights, x), (weights, x)), _sums_backward)


def pooled(batch: Batch, weights: Float[Array, "batch regions"]) -> Float[Array, "batch size"]:
    """Returns each question's weighted sum of its image's raw features."""
    return by_question(batch, _weighted_sums(by_image(batch, weights), batch["regions"]))


def mean_region(batch: Batch) -> Float[Array, "batch size"]:
    """Returns the mean of each question's unmasked regions."""
    if (mask := batch.get("region_mask")) is None:
        return own_image(batch, batch["regions"].mean(axis=1))
    return pooled(batch, mask / jnp.maximum(mask.sum(axis=1, keepdims=True), 1))


def unshared(batch: Batch) -> Batch:
    """Returns the batch with a copy of its image for every question."""
    changed = batch | {"regions": own_image(batch, batch["regions"])}
    changed.pop("members", None)
    changed.pop("seat", None)
    return changed


def with_images(
    batch: Batch, images: Float[Array, "batch regions size"], mask: Array | None = None
) -> Batch:
    """Gives each question its row of `images` in place of the true image."""
    changed = unshared(batch) | {"regions": images}
    changed.pop("region_mask", None)
    return changed if mask is None else changed | {"region_mask": mask}


def with_other_images(batch: Batch) -> Batch:
    """Gives each image's questions the next image of the shard, whose order is random."""
    rows = jnp.arange(len(batch["regions"]))
    real_images = jnp.max(own_image(batch, rows), where=batch["mask"], initial=0) + 1
    following = (rows + 1) % real_images
    changed = batch | {"regions": batch["regions"][following]}
    # A question that gets the same picture again, as in a shard of one image, is masked.
    changed["mask"] &= own_image(batch, (changed["regions"] != batch["regions"]).any(axis=(1, 2)))
    if "region_mask" in batch:
        masks = batch["region_mask"]
        masks_by_image = masks[batch["members"][:, 0]] if "members" in batch else masks
        changed["region_mask"] = own_image(batch, masks_by_image[following])
    return changed
