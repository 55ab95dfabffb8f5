"""The picture of `lbsd ask`: the question, where the model looked, and its top answers."""

import contextlib
import importlib.util
import itertools
import textwrap
from collections.abc import Sequence
from pathlib import Path

from PIL import Image, ImageDraw, ImageFont, ImageOps, PngImagePlugin

from lbsd_jax import console
from lbsd_jax.io import storage

_MOST, _MAKER = 8, "lbsd-jax"
_WIDTH, _HEIGHT, _SIDE, _MARGIN, _ROW = 960, 560, 420, 24, 52  # Pixels.


def _font_with(text: str) -> str:
    """Returns a font's path. Matplotlib, which is slow to import, is asked only if it must be."""
    matplotlib = importlib.util.find_spec("matplotlib")
    usual = Path(str(matplotlib and matplotlib.origin)).with_name("mpl-data")
    if not text.isascii():
        from lbsd_jax.report import drawing

        if not all(map(drawing.is_built_in, text)):
            if path := drawing.path_with(text):
                return path
            console.warn("No installed font has all letters, so some show as boxes. Install Noto.")
    return str(usual / "fonts/ttf/DejaVuSans.ttf")


def draw_answer(
    question: str, answers: Sequence[tuple[str, float]], looked: Image.Image, abstains: bool
) -> Image.Image:
    """Returns one picture of the attention, `looked`, beside bars for the top answers."""
    title = textwrap.wrap(question, 64, max_lines=2)
    labels = [f"{' '.join(text.split())[:32]}  {share:.0%}" for text, share in answers[:_MOST]]
    font = ImageFont.truetype(_font_with("".join(title + labels)), 20)
    picture = Image.new("RGB", (_WIDTH, _HEIGHT), "white")
    draw, top, left = ImageDraw.Draw(picture), 4 * _MARGIN, _SIDE + 2 * _MARGIN
    draw.text((_MARGIN, _MARGIN), "\n".join(title), "black", font.font_variant(size=25))
    picture.paste(ImageOps.contain(looked, (_SIDE, _SIDE)), (_MARGIN, top))
    caption = "Bright: where the model looked. Outlined: most."
    caption += "   Not sure enough: it abstains." if abstains else ""
    draw.text((_MARGIN, top + _SIDE + 10), caption, "black", font.font_variant(size=17))
    for row, (label, (_, share)) in enumerate(zip(labels, answers, strict=False)):
        y, right = top + row * _ROW, left + share * (_WIDTH - left - _MARGIN)
        draw.text((left, y), label, "black", font)
        draw.rectangle((left, y + 27, right, y + 41), "#8A8A8A" if row else "#0072B2")
    return picture


def _is_free(path: Path) -> bool:
    with contextlib.suppress(OSError), Image.open(path, formats=["PNG"]) as picture:
        return picture.info.get("Software") == _MAKER
    return not path.exists()


def save_picture(picture: Image.Image, out: Path) -> Path:
    """Replaces only an earlier picture of ours. Beside any other file, it takes a new name."""
    others = (out.with_name(f"{out.stem}-{number}.png") for number in itertools.count(2))
    path = next(filter(_is_free, itertools.chain([out], others)))
    if path != out:
        console.warn(f"{out} is not a picture of ours, and stays as it is.")
    about = PngImagePlugin.PngInfo()
    about.add_text("Software", _MAKER)
    with storage.replacing(path) as file:
        picture.save(file, "PNG", pnginfo=about)
    return path
