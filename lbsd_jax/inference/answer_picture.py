"""The picture of `lbsd ask`: the question, where the model looked, and its top answers."""

import contextlib
import io
import itertools
import textwrap
from collections.abc import Sequence
from pathlib import Path

from matplotlib.figure import Figure
from PIL import Image, PngImagePlugin

from lbsd_jax import console
from lbsd_jax.io import storage
from lbsd_jax.report.drawing import COLORS, GREY, make_legible, short, style

_MOST, _MAKER = 8, "lbsd-jax"


def draw_answer(
    question: str, answers: Sequence[tuple[str, float]], looked: Image.Image, abstains: bool
) -> Image.Image:
    """Returns one picture of the attention, `looked`, beside bars for the top answers."""
    texts, shares = zip(*answers[:_MOST], strict=True)
    with style():
        figure = Figure((8, 4.4), layout="constrained")
        figure.suptitle(textwrap.fill(question, 64, max_lines=3), fontsize=15, fontweight="bold")
        left, right = figure.subplots(1, 2)
        left.imshow(looked)
        left.set(xticks=[], yticks=[], frame_on=False)
        left.set_xlabel("Bright: where the model looked. Outlined: most.", fontsize=10)
        bars = right.barh(range(len(texts)), shares, 0.6, color=[COLORS[0], *[GREY] * _MOST])
        right.bar_label(bars, [f"{share:.0%}" for share in shares], padding=4, fontsize=13)
        right.set_yticks(range(len(texts)), [short(text, 20) for text in texts], fontsize=13)
        right.set(xlim=(0, 1.25 * shares[0]), ylim=(max(len(texts), 5) - 0.5, -0.5), xticks=[])
        right.set(frame_on=False, title="Not sure enough: it abstains." if abstains else "")
        right.tick_params(length=0)
        make_legible(figure)
        buffer = io.BytesIO()
        figure.savefig(buffer, format="png", dpi=120)
    return Image.open(buffer).convert("RGB")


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
