"""Draws a model's attention on its photograph."""

import math
from collections.abc import Sequence

import numpy as np
from jaxtyping import Float
from PIL import Image, ImageDraw

_OUTLINE = (255, 196, 0)


def _grid(count: int) -> Float[np.ndarray, "regions 4"]:
    side = math.ceil(math.sqrt(count))
    y, x = np.divmod(np.arange(count), side)
    return np.stack([x, y, x + 1, y + 1], axis=1) / side


def draw_attention(
    photo: Image.Image | None,
    boxes: Float[np.ndarray, "regions 4"] | None,
    attention: Float[np.ndarray, " regions"],
    side: int = 360,
    names: Sequence[str] = (),
) -> Image.Image:
    """Darkens what the model passes over, and outlines the region that it weighs most."""
    if boxes is None or not boxes.any():  # Places on a photograph would be made up.
        photo, boxes = None, _grid(len(attention))
    photo = photo or Image.new("RGB", (side, side), (215, 225, 240))
    width, height = (max(1, round(length * side / max(photo.size))) for length in photo.size)
    pixels = np.asarray(photo.resize((width, height), Image.Resampling.BICUBIC), np.float32)
    corners = np.rint(boxes.astype(float) * [width, height, width, height]).astype(int)
    heat = np.zeros(pixels.shape[:2])
    for (x1, y1, x2, y2), weight in zip(corners, attention, strict=True):
        heat[y1:y2, x1:x2] += weight
    light = 0.35 + 0.65 * np.sqrt(heat / max(heat.max(), 1e-9))
    picture = Image.fromarray((pixels * light[..., None]).astype(np.uint8))
    x1, y1, x2, y2 = corners[attention.argmax()].tolist()
    pen = ImageDraw.Draw(picture)
    pen.rectangle((x1, y1, max(x1, x2 - 1), max(y1, y2 - 1)), None, _OUTLINE, 3)
    for name in dict.fromkeys(names):  # Only a class's first region, or they would overlap.
        x1, y1, _, _ = corners[names.index(name)].tolist()
        pen.text((x1 + 4, y1 + 2), name, font_size=side // 20, stroke_width=2, stroke_fill="black")
    return picture
