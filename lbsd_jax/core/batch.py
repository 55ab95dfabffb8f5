"""What a model and a method see of one device's examples: a dictionary of arrays."""

from collections.abc import Iterable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float, Int

from lbsd_jax.errors import UserError

Batch = dict[str, Any]
KEYS = {
    "targets": "[batch, answers], each answer's score from 0 to 1",
    "prior": "[batch, answers], the mean target of the question's type: type_prior(...)[types]",
    "mask": "[batch], false for the rows that only fill the batch up",
    "teacher": "a frozen teacher's predictions, which with_teacher adds",
    # VQA.
    "words": "[batch, words], ids with 0 for padding and 1 for an unknown word",
    "regions": "[batch, regions, size], the features of each question's image",
    "region_mask": "[batch, regions], false for padding",
    "answer_counts": "[batch, answers], how often training gives each to the question's type",
    "content_mask": "[batch, words], the words that CSS may hide; by default all",
    "mask_word": "the word that CSS puts in their place; by default the unknown word",
    "hints": "[batch, regions], how relevant each object is, for CSS",
    "word_offsets": "[batch, words, 1], which is added to the words' vectors",
    "random_image_weight": "the weight of the random-image term",
    # What the trainer adds for VQA.
    "question_type": "[batch], the type's number",
    "members": "[images, questions], where `regions` has each image once: see models/regions.py",
    "seat": "[batch], each question's flat place in `members`",
    "prefixes": "a cache of `packed_words`, as a tree",
    "packed_words": "[batch, words], the words that `prefixes` was made of",
    "tables": "a backbone's constants, the same in every batch",
    "question_vectors": "[batch, size], from a frozen encoder",
    "mentions": "[batch, words], the answer that each word names, or -1",
    # Text. A span's targets and prior are [batch, 2, tokens].
    "tokens": "[batch, tokens], the ids of word pieces",
    "segments": "[batch, tokens], which of the two texts each belongs to",
    "token_mask": "[batch, tokens], false for padding",
}


def require(batch: Batch, name: str, shape: Iterable[int | str] | None = None) -> Any:
    """Returns an entry of the batch, if it has this shape. A word stands for any size."""
    if name not in batch:
        raise UserError(f'The batch has no "{name}". Add it: {KEYS[name]}.')
    if shape is not None:
        shape, actual = list(shape), list(jnp.shape(batch[name]))
        sizes = zip(shape, actual, strict=False)
        if len(shape) != len(actual) or any(a != b for a, b in sizes if isinstance(a, int)):
            raise UserError(
                f'batch["{name}"] has the shape {actual}, and needs '
                f"[{', '.join(map(str, shape))}]. It is {KEYS[name]}."
            )
    return batch[name]


def check_against(batch: Batch, logits: Array) -> None:
    """Refuses a batch whose labels do not fit the logits, which would broadcast in silence."""
    for name in ("targets", "prior", "answer_counts"):
        if name in batch:
            require(batch, name, logits.shape)
    if "mask" in batch:
        require(batch, "mask", [len(logits)])


def for_training(batch: Batch, micro_batches: int = 1) -> Batch:
    """Returns the batch as JAX's arrays, with a mask."""
    rows = jnp.shape(require(batch, "targets"))[: 1 if micro_batches == 1 else 2]
    batch = jax.tree.map(lambda x: jnp.asarray(x) if isinstance(x, np.ndarray) else x, dict(batch))
    batch["targets"] = jnp.asarray(batch["targets"], float)  # One-hot answers may be integers.
    return {"mask": jnp.ones(rows, bool)} | batch


def for_prediction(batch: Batch, logits_shape: tuple[int, ...]) -> Batch:
    """Fills in what only fused logits read. It is NaN, so that no answer depends on it unseen."""
    return dict.fromkeys(("prior", "answer_counts"), jnp.full(logits_shape, jnp.nan)) | dict(batch)


def without_stale_prefixes(batch: Batch) -> Batch:
    """Returns a copy of the batch, without its prefix tree if a method has edited the words."""
    batch = dict(batch)
    if batch.get("words") is not batch.get("packed_words") or "word_offsets" in batch:
        batch.pop("prefixes", None)
    return batch


def type_prior(
    types: Int[ArrayLike, " questions"],
    targets: Float[ArrayLike, "questions answers"],
    count: int | None = None,
) -> Float[Array, "types answers"]:
    """Returns each question type's mean target: the shortcut that LMH and its kin train against.

    Types are numbered from 0, and one without questions gets zeros. Under `jit`, give a `count`.
    """
    types, targets = jnp.asarray(types), jnp.asarray(targets, float)
    if targets.ndim != 2 or types.shape != targets.shape[:1]:
        raise UserError(
            f"types is {list(types.shape)} and targets is {list(targets.shape)}. They must be "
            "[questions] and [questions, answers]."
        )
    totals = jax.ops.segment_sum(targets, types, count)
    return totals / jnp.maximum(jnp.bincount(types, length=len(totals)), 1)[:, None]
