"""Batches of whole images, with their questions as a prefix tree, in a few static shapes."""

import copy
import dataclasses
import functools
import math
from typing import Protocol

import numpy as np
from jaxtyping import Float, Int

from lbsd_jax import columns
from lbsd_jax.columns import Columns
from lbsd_jax.data.batches import EpochSeed, Examples, Plan, Shard, filled
from lbsd_jax.tasks.vqa import prefixes

Shape = tuple[int, ...]  # Capacity for images, then for distinct words and each position's nodes.


class Regions(Protocol):
    """The part of a feature store that batches read."""

    counts: np.ndarray

    def gather(self, rows: np.ndarray, width: int) -> np.ndarray: ...


class InMemory:
    """Images of one shape in the place of a store."""

    def __init__(self, regions: Float[np.ndarray, "images regions size"]) -> None:
        self.counts, self._regions = np.full(len(regions), regions.shape[1]), regions

    def gather(self, rows: np.ndarray, width: int) -> np.ndarray:
        return np.pad(self._regions[rows], ((0, 0), (0, width - self._regions.shape[1]), (0, 0)))


def other_images(images: np.ndarray) -> np.ndarray:
    """Shuffles the images so that none keeps its place, and each stands in for one other."""
    distinct, places = np.unique(images, return_inverse=True)
    cycle = np.random.default_rng(0).permutation(len(distinct))
    return distinct[np.roll(cycle, 1)[np.argsort(cycle)]][places]


def image_groups(
    images: Int[np.ndarray, " rows"], most: int
) -> tuple[Int[np.ndarray, " rows"], Int[np.ndarray, " rows"]]:
    """Seats rows in groups of one image. Returns each row's group and its seat in that group."""
    table, seat = np.divmod(columns.rank_within(images), most)
    return np.unique(table * (images.max() + 1) + images, return_inverse=True)[1], seat


def whole_image_order(
    images: Int[np.ndarray, " rows"], most: int, random: np.random.Generator
) -> Int[np.ndarray, " rows"]:
    """Shuffles groups of questions about one image.

    Groups of each size are spread evenly along the order, so that every batch holds nearly the
    same number of images, and one static shape wastes little.
    """
    rows = random.permutation(len(images))
    groups, _ = image_groups(images[rows], most)
    groups = random.permutation(groups.max() + 1)[groups]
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
        large_batch: From this size on, a second, tighter shape repays its compilation.
    """

    arrays: Columns
    images: Int[np.ndarray, " questions"]
    store: Regions
    width: int
    questions_per_image: int
    pack: bool
    device_rows: Int[np.ndarray, " stored"] | None = None
    large_batch: float = 512

    def __post_init__(self) -> None:
        most = int(np.bincount(self.images).max())
        self.questions_per_image = min(self.questions_per_image, most)
        self._ragged = bool((self.store.counts[self.images] != self.width).any())
        self._buckets: dict[tuple[int, ...], np.ndarray] = {}

    def __len__(self) -> int:
        return len(self.images)

    @functools.cached_property
    def _prefixes(self) -> Int[np.ndarray, "questions positions"]:
        return prefixes.prefix_ids(self.arrays["words"])

    def quick_to_compile(self) -> "VqaExamples":
        """The prefix tree unrolls the GRU, with other sizes at every word."""
        return dataclasses.replace(self, pack=False, large_batch=math.inf)

    def with_other_images(self) -> "VqaExamples":
        """Returns the same questions, each about some other image of the split."""
        other = copy.copy(self)
        other.images = other_images(self.images)
        return other

    def order(self, batch_size: int, draw: EpochSeed | None) -> Int[np.ndarray, " examples"]:
        # By first appearance, so that the order does not depend on how the store is laid out.
        images = columns.factorize(self.images)[0].astype(np.int64)
        random = (draw or EpochSeed(0, 0)).generator(0)
        return whole_image_order(images, self.questions_per_image, random)

    def _needs(self, plan: Plan) -> Int[np.ndarray, "steps sizes"]:
        """Returns the capacity that each step's fullest shard needs."""
        rows = filled(plan).reshape(-1, plan.shape[-1])
        real = np.maximum((plan >= 0).sum(axis=-1).ravel(), 1)
        images = (self.images[own[:count]] for own, count in zip(rows, real, strict=True))
        groups = (image_groups(own, self.questions_per_image)[0] for own in images)
        needs = [np.array([group.max() + 1 for group in groups])[:, None]]
        if self.pack:
            words = self.arrays["words"][rows].reshape(len(rows), -1)
            needs.append(prefixes.count_distinct(words)[:, None])
            needs.append(prefixes.count_distinct(self._prefixes[rows].swapaxes(1, 2)))
        return np.hstack(needs).reshape(*plan.shape[:2], -1).max(axis=1)

    def _shape_buckets(self, plan: Plan) -> Int[np.ndarray, "shapes sizes"]:
        """Returns shapes from tight to always enough. They depend on neither seed nor epoch."""
        steps, devices, rows = plan.shape
        batch_size = int((plan[0] >= 0).sum())
        if (key := (batch_size, devices, rows)) not in self._buckets:
            draws = (EpochSeed(0, epoch) for epoch in range(1 + 64 // steps))
            trials = (self.plan(batch_size, devices, draw) for draw in draws)
            needs = np.vstack([self._needs(trial[: max(steps - 1, 1)][:256]) for trial in trials])
            most = np.full(needs.shape[1], rows)
            most[1:2] *= self.arrays["words"].shape[1]
            margins = (2, 5) if batch_size >= self.large_batch else (5,)
            tight = [np.ceil(needs.mean(axis=0) + m * needs.std(axis=0)) + 2 for m in margins]
            self._buckets[key] = np.minimum([*tight, most], most).astype(int)
        return self._buckets[key]

    def shapes(self, plan: Plan, draw: EpochSeed | None) -> list[Shape]:
        needs = self._needs(plan)
        buckets = self._shape_buckets(plan) if draw else needs.max(axis=0, keepdims=True)
        tightest = (needs[:, None] <= buckets).all(axis=-1).argmax(axis=1)
        return [tuple(shape) for shape in buckets[tightest].tolist()]

    def padded_shard(self, rows: Int[np.ndarray, " rows"], shape: Shape) -> Shard:
        shard = super().padded_shard(rows, shape)
        return shard | self._image_table(filled(rows), max((rows >= 0).sum(), 1), shape[0])

    def _image_table(self, rows: Int[np.ndarray, " rows"], real: int, capacity: int) -> Shard:
        images, shard = self.images[rows], {}
        if self._ragged:
            shard["region_mask"] = np.arange(self.width) < self.store.counts[images, None]
        if self.questions_per_image > 1:
            groups, places = image_groups(images[:real], self.questions_per_image)
            groups = columns.factorize(groups)[0]  # In the batch's order, not the store's.
            shard["members"] = np.zeros((capacity, self.questions_per_image), np.int32)
            shard["members"][groups, places] = np.arange(real)
            shard["seat"] = np.zeros(len(rows), np.int32)
            shard["seat"][:real] = groups * self.questions_per_image + places
            images = np.resize(images[shard["members"][: groups.max() + 1, 0]], capacity)
        if self.device_rows is not None:
            return shard | {"image_rows": self.device_rows[images]}
        return shard | {"regions": self.store.gather(images, self.width)}

    def shard(self, rows: Int[np.ndarray, " rows"], shape: Shape) -> Shard:
        shard: Shard = columns.take(self.arrays, rows)
        if self.pack:
            tree = prefixes.prefix_tree(shard["words"], self._prefixes[rows], shape[1], shape[2:])
            shard["prefixes"] = tree
        return shard
