"""One image's arrays as regions and boxes. Which axis is which is never told by their sizes."""

import re
from collections.abc import Mapping
from typing import Any, get_args

import numpy as np
from jaxtyping import Float

from lbsd_jax.data.request import Axes
from lbsd_jax.data.store import Image
from lbsd_jax.errors import UserError, some

FEATURES = ("image_feature", "image_features", "pooled_feat", "x", "feat", "features", "arr_0")
_SHARES = ("norm_rois", "spatial_feature", "spatial_features", "normalized_boxes", "norm_bb")
_PIXELS = ("bbox", "bboxes", "boxes", "box", "bb", "rois", "image_bb", "image_boxes")
_WIDTHS = ("image_w", "image_width", "img_w", "width", "widths")
_HEIGHTS = ("image_h", "image_height", "img_h", "height", "heights")
_COUNTS = ("num_bbox", "num_boxes")
KNOWN = (*FEATURES, *_SHARES, *_PIXELS, *_WIDTHS, *_HEIGHTS, *_COUNTS)
_WIDE = 256  # Feature sizes are multiples of this, and numbers of regions hardly ever.
Arrays = Mapping[str, Any]


def _first(arrays: Arrays, names: tuple[str, ...]) -> Any:
    """Returns the array under the first of these names that there is, or None."""
    present = [name for name in names if arrays.get(name) is not None]
    return np.asarray(arrays[present[0]]) if present else None


def grid_boxes(height: int, width: int) -> Float[np.ndarray, "regions 4"]:
    y, x = np.divmod(np.arange(height * width), width)
    return np.stack([x, y, x + 1, y + 1], axis=1) / [width, height, width, height]


def _corners(arrays: Arrays) -> Float[np.ndarray, "boxes columns"] | None:
    boxes = _first(arrays, (*_SHARES, *_PIXELS))
    if boxes is None or not boxes.size:
        return None
    boxes = np.atleast_2d(boxes[0] if boxes.ndim == 3 else boxes).astype(float)
    boxes = boxes.T if len(boxes) == 4 and not 4 <= boxes.shape[1] <= 7 else boxes
    if boxes.shape[1] == 5 and arrays.get("rois") is not None and not np.ptp(boxes[:, 0]):
        return boxes[:, 1:]  # A detector's five columns open with the picture's place in its batch.
    return boxes


def with_boxes(name: str, regions: np.ndarray, arrays: Arrays) -> Image:
    """Returns an image with its boxes as shares of it, or with the reason why it has none."""
    boxes = _corners(arrays)
    if boxes is None:
        unread = [key for key in arrays if re.search("box|bb|roi", str(key)) and key not in KNOWN]
        cause = f"{some(unread)} is no name known for them" if unread else ""
        return Image(name, regions, None, cause)
    if len(boxes) != len(regions) or boxes.shape[1] < 4:
        return Image(name, regions, None, "there is not one for each region")
    if _first(arrays, _SHARES) is not None or boxes[:, :4].max() <= 1.5:
        return Image(name, regions, boxes[:, :4])
    sides = [_first(arrays, names) for names in (_WIDTHS, _HEIGHTS)]
    if not all(side is not None and side.item() > 0 for side in sides):
        return Image(name, regions, None, "they are in pixels, and the picture's size is not given")
    with np.errstate(all="ignore"):
        return Image(name, regions, boxes[:, :4] / np.tile([side.item() for side in sides], 2))


def looks_transposed(regions: int, size: int) -> bool:
    """Tells whether an image of this shape more likely has its two axes swapped."""
    return size < _WIDE <= regions or (regions > size and regions % _WIDE == 0)


def box_count(arrays: Arrays) -> int | None:
    boxes, stated = _corners(arrays), _first(arrays, _COUNTS)
    return stated.item() if stated is not None else None if boxes is None else len(boxes)


def _evident_axes(key: str, shape: tuple[int, ...], arrays: Arrays) -> str | None:
    """Returns the order that the count of boxes shows, or else the usual one if it is plausible."""
    if len(shape) == 4:  # As PyTorch's convolutions give a grid.
        return "size,height,width" if shape[3] < shape[1] != shape[2] else None
    if len(shape) == 3:
        return None
    count = box_count(arrays)
    if count is not None and shape != (count, count):
        return {shape[0]: "regions,size", shape[1]: "size,regions"}.get(count)
    is_doubtful = key == "x" or looks_transposed(*shape)  # `x` is saved either way round.
    return None if is_doubtful else "regions,size"


def _unpadded(values: np.ndarray, arrays: Arrays) -> tuple[np.ndarray, Arrays]:
    """Drops the rows of zeros that follow the stated number of regions."""
    stated, boxes = _first(arrays, _COUNTS), _corners(arrays)
    count = 0 if stated is None else int(stated.item())
    if values.ndim != 2 or not 0 < count < len(values) or values[count:].any():
        return values, arrays
    names = [name for name in (*_SHARES, *_PIXELS) if name in arrays]
    return values[:count], arrays if boxes is None else {**arrays, names[0]: boxes[:count]}


def image_of(name: str, arrays: Arrays, axes: Axes | None, source: object) -> Image:
    """Returns the image in a file's arrays, refusing features whose axes are in doubt."""
    keys = [key for key in (*FEATURES, "arr_1") if key in arrays]
    if len(keys) != 1:
        raise UserError(
            f"{source} holds {some([*arrays])}. Save the features, and no other array, under one "
            f"of the names {some(FEATURES[:-1], 9)}."
        )
    values = np.asarray(arrays[keys[0]])
    shape = list(values.shape)
    if values.ndim == 3 and len(values) == 1 and "height" not in (axes or ""):
        values = values[0]  # A batch of one image.
    if values.ndim not in (2, 3, 4) or (values.ndim == 4 and len(values) > 1):
        return Image(name, values)  # The store refuses it.
    values, arrays = _unpadded(values, arrays)
    order = axes or _evident_axes(keys[0], values.shape, arrays)
    values = values[0] if values.ndim == 4 else values
    if not order or order.count(",") + 1 != values.ndim:
        orders = [order for order in get_args(Axes) if order.count(",") + 1 == values.ndim]
        raise UserError(
            f"{source}: image {name} has features as {shape}, and no count of boxes shows which "
            f"axis is which. Give --axes={' or --axes='.join(orders)}."
        )
    values = np.moveaxis(values, 0, -1) if order.startswith("size") else values
    if values.ndim == 3:
        return Image(name, values.reshape(-1, values.shape[2]), grid_boxes(*values.shape[:2]))
    return with_boxes(name, values, arrays)
