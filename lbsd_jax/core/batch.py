"""What a model and a method see of one device's examples. It is a plain dictionary at run time."""

from typing import Any, NotRequired, TypedDict

from jaxtyping import Array, Bool, Float, Int


class Batch(TypedDict):
    mask: Bool[Array, " batch"]  # False for the rows that only fill the batch up.
    prior: Float[Array, "batch *slots classes"]
    targets: NotRequired[Float[Array, "batch *slots classes"]]  # Only in training.


class VqaBatch(Batch):
    words: Int[Array, "batch words"]
    question_type: Int[Array, " batch"]
    prior_excess: Float[Array, "batch classes"]  # What `--logit_adjustment=1` takes from logits.
    answer_counts: Float[Array, "batch classes"]  # How often training gives each to this type.
    regions: Float[Array, "images regions size"]  # `models.regions` maps questions to these rows.
    region_mask: NotRequired[Bool[Array, "batch regions"]]
    members: NotRequired[Int[Array, "images questions"]]
    seat: NotRequired[Int[Array, " batch"]]
    prefixes: NotRequired[Any]  # A cache of `packed_words`, as a tree.
    packed_words: NotRequired[Int[Array, "batch words"]]
    word_offsets: NotRequired[Float[Array, "batch words 1"]]  # Added to the words' vectors.
    tables: NotRequired[dict[str, Array]]  # A backbone's constants, the same in every batch.
    question_vectors: NotRequired[Float[Array, "batch size"]]  # From a frozen encoder.
    mentions: NotRequired[Int[Array, "batch words"]]  # The answer that each word names, or -1.
    # Only in training.
    content_mask: Bool[Array, "batch words"]  # The words after the question's type.
    mask_word: int
    hints: NotRequired[Float[Array, "batch regions"]]


class TextBatch(Batch):
    tokens: Int[Array, "batch tokens"]
    segments: Int[Array, "batch tokens"]
    token_mask: Bool[Array, "batch tokens"]


def without_stale_prefixes(batch: Any) -> Any:
    """Returns a copy of the batch, without its prefix tree if a method has edited the words."""
    batch = dict(batch)
    if batch.get("words") is not batch.get("packed_words") or "word_offsets" in batch:
        batch.pop("prefixes", None)
    return batch
