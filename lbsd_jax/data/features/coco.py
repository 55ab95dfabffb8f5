"""Object annotations in COCO's layout: lists of `images`, `categories` and `annotations`."""

import json
import math
from typing import Any, NamedTuple

from lbsd_jax.errors import UserError
from lbsd_jax.io import files
from lbsd_jax.io.cells import id_text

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
