"""Annotated objects as regions: each is an object's class and box, with no pixels.

Region 0 is the whole image, and marks every class that the image has. The encoding is part of a
store's identity, so a change to it needs a new ENCODING.
"""

import collections
import json
import math
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from lbsd_jax.data import store
from lbsd_jax.data.features.layouts import FeatureFile, Job, Row, origin_of
from lbsd_jax.errors import UserError, some
from lbsd_jax.io import files
from lbsd_jax.io.cells import id_text

ENCODING = 1
MOST_OBJECTS = 11
_MOST_COUNTED = 8  # More objects of one class, or a crowd of them, count as this many.
_SCALE = 3.0  # A region has so few features that are not zero that, at 1, it is learned slowly.
_WHOLE_IMAGE = (0.0, 0.0, 1.0, 1.0)
# COCO's archives hold these beside `instances_*.json`, about the same images.
OTHER_TASKS = ("captions_", "person_keypoints_", "image_info_", "stuff_", "panoptic_")
Corners = tuple[float, float, float, float]  # x1, y1, x2, y2, as shares of the image.


class Annotation(NamedTuple):
    image_id: Any
    category_id: Any
    bbox: Any  # x, y, width and height, in pixels.
    is_crowd: bool


class AnnotatedObject(NamedTuple):
    category: str
    corners: Corners
    is_crowd: bool

    @property
    def area(self) -> float:
        x1, y1, x2, y2 = self.corners
        return (x2 - x1) * (y2 - y1)


def _without_polygons(record: dict[str, Any]) -> Any:
    """Shrinks each annotation as it is parsed. With their polygons, COCO's take gigabytes."""
    if "image_id" in record and "category_id" in record:
        is_crowd = record.get("iscrowd") in (1, "1")
        return Annotation(record["image_id"], record["category_id"], record.get("bbox"), is_crowd)
    return record


class CocoFile:
    """One file's records of `images`, each with its objects, and its categories' names by id."""

    def __init__(self, source: files.Source, contents: dict[str, Any]) -> None:
        self.source = source
        with files.decoding(source, "Give every image an id, and every category an id and a name"):
            categories, self.images = contents["categories"], contents["images"]
            self.categories = {id_text(record["id"]): str(record["name"]) for record in categories}
            self._annotations = {id_text(image["id"]): list[Annotation]() for image in self.images}
        if len(self._annotations) < len(self.images):
            raise UserError(f"{source} gives one id to several images. Give each its own.")
        for number, annotation in enumerate(contents["annotations"], 1):
            place = f"{source}, annotation {number:,}"
            if not isinstance(annotation, Annotation):
                raise UserError(f"{place} lacks image_id or category_id. Give it both, and a bbox.")
            image_id = id_text(annotation.image_id)
            if image_id not in self._annotations:
                raise UserError(f"{place}: `images` has no image {image_id}. Add it there.")
            self._annotations[image_id].append(annotation)

    def objects_in(self, image: dict[str, Any]) -> list[AnnotatedObject]:
        """Returns the objects of one of `images`, with their boxes clipped to it."""
        place = f"{self.source}, image {id_text(image['id'])}"
        remedy = "Mend it, or pass --skip_bad_rows to leave the image out."
        objects = []
        for annotation in self._annotations[id_text(image["id"])]:
            category = self.categories.get(id_text(annotation.category_id))
            if category is None:
                raise UserError(
                    f"{place}: `categories` has no category {annotation.category_id}. {remedy}"
                )
            try:
                corners = _corners(annotation.bbox, float(image["width"]), float(image["height"]))
            except (KeyError, TypeError, ValueError):
                raise UserError(
                    f"{place}: an object has the bbox {str(annotation.bbox)[:60]}, in an image of "
                    f"{image.get('width')} x {image.get('height')} pixels. A bbox is x, y, width "
                    f"and height, and an image needs its width and height. {remedy}"
                ) from None
            objects.append(AnnotatedObject(category, corners, annotation.is_crowd))
        return objects


def _share(edge: float, side: float) -> float:
    return 0.0 if edge < 0 else 1.0 if edge > side else edge / side


def _corners(bbox: Any, image_width: float, image_height: float) -> Corners:
    x, y, width, height = map(float, bbox)
    is_finite = math.isfinite(x + y + width + height + image_width + image_height)
    if not is_finite or min(width, height) < 0 or min(image_width, image_height) <= 0:
        raise ValueError
    left, right = _share(x, image_width), _share(x + width, image_width)
    top, bottom = _share(y, image_height), _share(y + height, image_height)
    return left, top, right, bottom


def file_name(image: dict[str, Any]) -> str:
    """Returns the name of an image's photograph. LVIS has only its address."""
    from_address = str(image.get("coco_url") or "").rpartition("/")[2]
    return str(image.get("file_name") or from_address or id_text(image["id"]))


def read(source: files.Source) -> CocoFile | None:
    """Returns a file's annotations, or None if it is JSON of another kind."""
    with files.decoding(source):
        contents = json.loads(files.read_text(source), object_hook=_without_polygons)
    lists = ("images", "categories", "annotations")
    if isinstance(contents, dict) and all(isinstance(contents.get(key), list) for key in lists):
        return CocoFile(source, contents)
    return None


def most_telling(objects: Sequence[AnnotatedObject]) -> list[AnnotatedObject]:
    """Returns the objects that become regions: each class's largest first, then by area."""
    largest_of_class: dict[str, AnnotatedObject] = {}
    others = []
    for candidate in sorted(objects, key=lambda thing: -thing.area):
        if candidate.category in largest_of_class:
            others.append(candidate)
        else:
            largest_of_class[candidate.category] = candidate
    return [*largest_of_class.values(), *others][:MOST_OBJECTS]


def encode(name: str, objects: list[AnnotatedObject], class_ids: dict[str, int]) -> store.Image:
    """Returns an image's regions.

    A region's features are, in order: its class, one-hot; its four corners; the root of its area;
    whether it is the whole image; and how many objects of its class the image has, one-hot.
    Attention takes a mean over regions, and so could not count by itself.
    """
    counts: collections.Counter[str] = collections.Counter()
    for thing in objects:
        counts[thing.category] += _MOST_COUNTED if thing.is_crowd else 1
    kept = most_telling(objects)
    boxes = np.array([_WHOLE_IMAGE, *(thing.corners for thing in kept)], np.float32)
    classes = np.zeros((len(boxes), len(class_ids)), np.float32)
    about = np.zeros((len(boxes), 2 + _MOST_COUNTED), np.float32)
    classes[0, [class_ids[category] for category in counts]] = 1
    about[0, :2] = 1
    for region, thing in enumerate(kept, 1):
        classes[region, class_ids[thing.category]] = 1
        about[region, 0] = thing.area**0.5
        about[region, 1 + min(counts[thing.category], _MOST_COUNTED)] = 1
    return store.Image(name, _SCALE * np.hstack([classes, boxes, about]), boxes)


def names_of(image: store.Image, categories: Sequence[str]) -> list[str]:
    """Returns the class of each of an encoded image's regions. The whole image's is empty."""
    return ["", *(categories[i] for i in image.regions[1:, : len(categories)].argmax(axis=1))]


def find(sources: list[files.Source], job: Job) -> list[CocoFile]:
    if len(sources) < len(job.names):  # Beside photographs or features, only a named file counts.
        sources = [source for source in sources if source.path in job.roots and not source.member]
    sources = [source for source in sources if source.suffix == ".json"]
    parsed = (read(source) for source in sources if not source.name.startswith(OTHER_TASKS))
    return list(filter(None, parsed))


def to_import(annotated: list[CocoFile], job: Job) -> tuple[list[FeatureFile], dict[str, Any]]:
    """Returns the files' rows and their encoding, refusing categories that the store lacks."""
    needed = {name for file in annotated for name in file.categories.values()}
    extractor = store.read_header(job.out)["extractor"] if store.is_store(job.out) else {}
    categories = extractor.get("categories", sorted(needed))
    if new := sorted(needed.difference(categories)):
        raise UserError(
            f"{job.out} was made without the categories {some(new)}, so its regions have no "
            "feature for them. Give all the annotation files in one command, with another --out."
        )
    class_ids = {category: number for number, category in enumerate(categories)}

    def decode(file: CocoFile, image: dict[str, Any]) -> store.Image:
        encoded = encode(file_name(image), file.objects_in(image), class_ids)
        return encoded._replace(image_id=id_text(image["id"]))

    def rows(file: CocoFile) -> Iterator[Row]:
        return (Row(row, partial(decode, file, image)) for row, image in enumerate(file.images, 1))

    todo = [FeatureFile(origin_of(file.source), partial(rows, file)) for file in annotated]
    return todo, {"kind": store.OBJECTS, "encoding": ENCODING, "categories": categories}
