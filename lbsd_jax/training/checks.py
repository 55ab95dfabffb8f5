"""Checks that a user can call in a test of their own backbone or extractor."""

from typing import Any

import jax
import numpy as np

from lbsd_jax.core.models.network import Network, as_backbone
from lbsd_jax.core.models.products import for_platform
from lbsd_jax.core.student import trained_variables
from lbsd_jax.data.features.extractors.base import Extractor, with_options
from lbsd_jax.errors import UserError
from lbsd_jax.training.backbones.users import check_class


def _require(owner: type, faults: dict[str, Any]) -> None:
    if messages := [message for message, faulty in faults.items() if faulty]:
        raise UserError(f"{owner.__name__} fails its check:\n  " + "\n  ".join(messages))


def _differ(first: Any, second: Any) -> bool:
    scale = np.nanmax(np.abs(first), initial=0)
    return not np.allclose(first, second, rtol=1e-3, atol=1e-4 * scale)


def check_backbone(network: type[Network], **options: Any) -> None:
    """Runs a backbone on made-up batches, and raises a `UserError` that lists what is wrong.

    The options are its fields, and `question_size` and `joint_size`, which are 64 by default.
    """
    check_class(network)
    options = {"question_size": 64, "joint_size": 64} | options
    model: Any = as_backbone(network(**options), 20, 16, 7)
    random, key = np.random.default_rng(0), jax.random.key(0)
    words, mask = random.integers(3, 20, (3, 6)), np.ones((3, 5), bool)
    words[:, 4:], mask[:, 4:] = 0, False  # Padding, and a hidden region.
    seen, noise = random.normal(size=(2, 3, 5, 12)).astype(np.float32)
    offsets = np.zeros((3, 6, 1))
    batch = {"words": words, "regions": seen, "region_mask": mask, "word_offsets": offsets}
    params = trained_variables(jax.jit(model.init)(key, batch))
    # Layers that start at zero would hide what the model reads.
    params = jax.tree.map(lambda x: x + 0.05 * random.normal(size=x.shape), params)

    @jax.jit
    @for_platform(jax.default_backend(), exact=True)
    def logits(params: Any, changes: Any, rngs: Any = None) -> Any:
        return model.apply({"params": params}, batch | changes, rngs=rngs).logits

    def changed(**changes: Any) -> Any:
        return logits(params, batch | changes)

    usual, first = changed(), np.arange(3)[:, None, None] == 0
    grads = jax.jit(jax.grad(lambda params: logits(params, {}, {"dropout": key}).sum()))(params)
    finite = all(np.isfinite(x).all() for x in jax.tree.leaves([usual, grads]))
    _require(network, {"Its logits or gradients are not finite.": not finite})
    hidden = changed(regions=np.where(mask[..., None], seen, noise))
    padded = changed(word_offsets=np.where(words == 0, 1.0, 0.0)[..., None])
    others = changed(
        regions=np.where(first, seen, noise), words=np.where(first[:, 0], words, words[0])
    )
    blank = changed(region_mask=np.zeros_like(mask))
    faults = {
        "It does not read the image.": not _differ(usual, changed(regions=noise)),
        "It does not read the question.": not _differ(usual, changed(words=words[::-1])),
        "It reads regions that inputs.region_mask hides.": _differ(usual, hidden),
        "It reads words that inputs.word_mask hides.": _differ(usual, padded),
        "One question's answer depends on the others in its batch.": _differ(usual[0], others[0]),
        "It is not finite where every region is hidden, as CSS may ask.": not np.isfinite(
            blank
        ).all(),
    }
    _require(network, faults)


def check_extractor(
    extractor: type[Extractor], *, pixels: int = 168, grid: int = 6, **options: Any
) -> None:
    """Runs an extractor on made-up pictures, and raises a `UserError` that lists what is wrong."""
    made = with_options(extractor, options)("checked", "checked", pixels, grid)
    made.measure()
    one, two = np.random.default_rng(0).random((2, pixels, pixels, 3), np.float32)
    two /= 2
    alone, paired = made([one])[0], made([two, one][-made.batch_size :])[-1]
    faults = {
        "Its features are not finite, or too large for float16.": not (np.abs(alone) < 65504).all(),
        "Its features do not depend on the picture.": not _differ(alone, made([two])[0]),
        "A picture's features vary with its batch, or from call to call.": _differ(alone, paired),
    }
    _require(extractor, faults)
