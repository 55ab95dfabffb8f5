"""Batches of whole images, with their questions as a prefix tree, in a few static shapes."""

import copy
import dataclasses
import functools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

from lbsd_jax import columns
from lbsd_jax.columns import Columns
from lbsd_jax.data.store import FeatureStore
from lbsd_jax.training.tasks.base import EpochSeed, Examples, Plan, Shard, padding_replaced

Ids = Int[np.ndarray, "rows positions"]


class PrefixTree(NamedTuple):
    """Position t has a node for each distinct `words[:, : t + 1]`, which a GRU computes once."""

    words: Int[np.ndarray, " distinct"]  # The batch's distinct word ids.
    node_words: list[Int[np.ndarray, " _nodes"]]  # By position: each node's index in `words`.
    parents: list[Int[np.ndarray, " _nodes"]]  # By position: each node's node one step earlier.
    leaves: Int[np.ndarray, " rows"]  # Each question's node at the last position.


def prefix_ids(words: Ids) -> Ids:
    """Returns an id for each question's prefix at each position. Equal prefixes share one."""
    ids, previous = np.empty(words.shape, np.int32), np.zeros(len(words), np.int64)
    for position, column in enumerate(words.T):
        prefix_and_word = previous * (column.max() + 1) + column  # One number for each pair.
        previous = np.unique(prefix_and_word, return_inverse=True)[1]
        ids[:, position] = previous
    return ids


def count_distinct(values: Int[np.ndarray, "*groups items"]) -> Int[np.ndarray, "*groups"]:
    """Returns how many different values there are along the last axis."""
    return 1 + np.count_nonzero(np.diff(np.sort(values, axis=-1), axis=-1), axis=-1)


def prefix_tree(words: Ids, prefixes: Ids, max_words: int, max_nodes: Sequence[int]) -> PrefixTree:
    """Returns the tree, given `prefix_ids`. It is padded with nodes that no question reaches."""
    distinct, word_index = np.unique(words, return_inverse=True)
    word_index = word_index.reshape(words.shape)
    nodes = np.zeros(len(words), np.int32)  # Each question's node at the previous position.
    node_words, parents = [], []
    for position, capacity in enumerate(max_nodes):
        # Each node takes its word and its parent from the first question that passes through it.
        _, first, inverse = np.unique(prefixes[:, position], return_index=True, return_inverse=True)
        node_words.append(zero_padded(word_index[first, position], capacity))
        parents.append(zero_padded(nodes[first], capacity))
        nodes = inverse.astype(np.int32)
    return PrefixTree(zero_padded(distinct, max_words), node_words, parents, nodes)


def zero_padded(array: np.ndarray, length: int) -> np.ndarray:
    """Fills an index array up with zeros to a static length."""
    padded = np.zeros(length, np.int32)
    padded[: len(array)] = array
    return padded


Shape = tuple[int, ...]  # Capacity for images, then for distinct words and each position's nodes.
Rows = Int[np.ndarray, " rows"]
# In standard deviations above a batch's usual needs. Few runs have to compile the second.
_MARGINS = (4, 8)


class InMemory:
    """A stand-in for a feature store, for images that all have as many regions."""

    def __init__(self, regions: Float[np.ndarray, "images regions size"]) -> None:
        self.counts, self._regions = np.full(len(regions), regions.shape[1]), regions

    def gather(self, rows: np.ndarray, width: int) -> np.ndarray:
        return np.pad(self._regions[rows], ((0, 0), (0, width - self._regions.shape[1]), (0, 0)))


Regions = FeatureStore | InMemory


def _image_groups(images: Rows, group_size: int) -> tuple[Rows, Rows]:
    """Groups the rows about one image. Returns each row's group, and its seat in that group."""
    nth_group, seat = np.divmod(columns.rank_within(images), group_size)
    return np.unique(nth_group * (images.max() + 1) + images, return_inverse=True)[1], seat


def _shuffled_groups(images: Rows, group_size: int, random: np.random.Generator) -> Rows:
    """Returns a random order of the rows in which each group stays together."""
    rows = random.permutation(len(images))
    groups, _ = _image_groups(images[rows], group_size)
    groups = random.permutation(groups.max() + 1)[groups]
    # Groups of each size are spread evenly along the order, so that every batch holds nearly the
    # same number of images, and one static shape wastes little.
    sizes = np.bincount(groups)
    places = (columns.rank_within(sizes) + random.random(len(sizes))) / np.bincount(sizes)[sizes]
    return rows[np.argsort(places[groups], kind="stable")]


@dataclasses.dataclass
class VqaExamples(Examples):
    """Questions with their images.

    Attributes:
        arrays: Per-question arrays that go to the device as they are; `words` among them.
        images: Each question's row in `store`.
        width: Regions per image; shorter images are filled up and masked.
        questions_per_image: The most questions that share one copy of an image.
        pack: Whether shards carry a prefix tree.
        device_rows: Each store row's place in a table on the device, if the features live there.
    """

    arrays: Columns
    images: Int[np.ndarray, " questions"]
    store: Regions
    width: int
    questions_per_image: int
    pack: bool
    device_rows: Int[np.ndarray, " stored"] | None = None

    def __post_init__(self) -> None:
        most_questions = int(np.bincount(self.images).max())
        self.questions_per_image = min(self.questions_per_image, most_questions)
        self._ragged = bool((self.store.counts[self.images] != self.width).any())
        self._buckets: dict[tuple[int, ...], np.ndarray] = {}

    def __len__(self) -> int:
        return len(self.images)

    @functools.cached_property
    def _prefixes(self) -> Int[np.ndarray, "questions positions"]:
        return prefix_ids(self.arrays["words"])

    def quick_to_compile(self) -> "VqaExamples":
        """Drops the prefix tree, which unrolls the GRU with other sizes at every word."""
        return dataclasses.replace(self, pack=False)

    def in_one_shape(self) -> "VqaExamples":
        """Also gives each question its own image, so that any questions have the same shapes."""
        return dataclasses.replace(self, pack=False, questions_per_image=1)

    def with_other_images(self) -> "VqaExamples":
        """Returns the same questions, each about some other image of the split."""
        other = copy.copy(self)
        other.images = columns.deranged(self.images)
        return other

    def order(self, batch_size: int, draw: EpochSeed | None) -> Int[np.ndarray, " examples"]:
        # By first appearance, so that the order does not depend on how the store is laid out.
        images = columns.factorize(self.images)[0].astype(np.int64)
        random = (draw or EpochSeed(0, 0)).generator()
        return _shuffled_groups(images, self.questions_per_image, random)

    def _needs(self, plan: Plan) -> Int[np.ndarray, "steps sizes"]:
        """Returns the shape that each step's fullest shard needs."""
        shards = padding_replaced(plan).reshape(-1, plan.shape[-1])
        real_rows = np.maximum((plan >= 0).sum(axis=-1).ravel(), 1)
        image_counts = []
        for rows, count in zip(shards, real_rows, strict=True):
            groups, _ = _image_groups(self.images[rows[:count]], self.questions_per_image)
            image_counts.append(groups.max() + 1)
        needs = [np.array(image_counts)]
        if self.pack:
            words = self.arrays["words"][shards].reshape(len(shards), -1)
            needs.append(count_distinct(words))
            needs.append(count_distinct(self._prefixes[shards].swapaxes(1, 2)))
        return np.column_stack(needs).reshape(*plan.shape[:2], -1).max(axis=1)

    def _shape_buckets(self, plan: Plan) -> Int[np.ndarray, "shapes sizes"]:
        """Returns shapes from tight to always enough. They depend on neither seed nor epoch."""
        steps, devices, rows = plan.shape
        batch_size = int((plan[0] >= 0).sum())
        if (batch_size, devices, rows) not in self._buckets:
            # A sample of 64 to 256 batches, without each epoch's last one, which may be short.
            draws = (EpochSeed(0, epoch) for epoch in range(1 + 64 // steps))
            trials = (self.plan(batch_size, devices, draw) for draw in draws)
            needs = np.vstack([self._needs(trial[: max(steps - 1, 1)][:256]) for trial in trials])
            largest = np.full(needs.shape[1], rows)
            if self.pack:
                largest[1] *= self.arrays["words"].shape[1]  # Every word may be distinct.
            mean, spread = needs.mean(axis=0), needs.std(axis=0)
            shapes = [np.ceil(mean + margin * spread) + 2 for margin in _MARGINS] + [largest]
            self._buckets[batch_size, devices, rows] = np.minimum(shapes, largest).astype(int)
        return self._buckets[batch_size, devices, rows]

    def shapes(self, plan: Plan, draw: EpochSeed | None) -> list[Shape]:
        needs = self._needs(plan)
        buckets = self._shape_buckets(plan) if draw else needs.max(axis=0, keepdims=True)
        tightest = (needs[:, None] <= buckets).all(axis=-1).argmax(axis=1)
        return [tuple(shape) for shape in buckets[tightest].tolist()]

    def padded_shard(self, rows: Rows, shape: Shape) -> Shard:
        is_real, rows = rows >= 0, padding_replaced(rows)
        shard: Shard = columns.take(self.arrays, rows) | {"mask": is_real}
        if self.pack:
            tree = prefix_tree(shard["words"], self._prefixes[rows], shape[1], shape[2:])
            shard["prefixes"] = tree
        return shard | self._image_arrays(rows, max(is_real.sum(), 1), shape[0])

    def _image_arrays(self, rows: Rows, real_rows: int, capacity: int) -> Shard:
        """Returns a shard's images, laid out as `models/regions.py` describes."""
        images, shard = self.images[rows], {}
        if self._ragged:
            shard["region_mask"] = np.arange(self.width) < self.store.counts[images, None]
        if self.questions_per_image > 1:
            groups, seats = _image_groups(images[:real_rows], self.questions_per_image)
            groups = columns.factorize(groups)[0]  # In the batch's order, not the store's.
            shard["members"] = np.zeros((capacity, self.questions_per_image), np.int32)
            shard["members"][groups, seats] = np.arange(real_rows)
            shard["seat"] = zero_padded(groups * self.questions_per_image + seats, len(rows))
            images = np.resize(images[shard["members"][: groups.max() + 1, 0]], capacity)
        if self.device_rows is not None:
            return shard | {"image_rows": self.device_rows[images]}
        return shard | {"regions": self.store.gather(images, self.width)}
