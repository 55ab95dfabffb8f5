"""Examples of right and wrong answers, with their photographs."""

from collections.abc import Iterator, Mapping
from pathlib import PureWindowsPath
from typing import Any, NamedTuple

from PIL import Image

from lbsd_jax import console
from lbsd_jax.analysis.analysis import Analysis
from lbsd_jax.data.pictures import Album
from lbsd_jax.errors import UserError
from lbsd_jax.report.formats import shown

_THUMBNAIL = (320, 320)


class Example(NamedTuple):
    picture: Image.Image | None
    question: str
    answer: str
    truth: str
    right: bool = False
    remark: str = ""  # Whose answer it is, or what others answered.


class Gallery(NamedTuple):
    title: str
    note: str
    rows: dict[str, list[Example]]  # Under their headings.


def photo_to_show(album: Album | None, *keys: Any) -> Image.Image | None:
    """An example is not worth the whole page, so a damaged photograph is left out."""
    try:
        return album.photo(*keys) if album else None
    except UserError as error:
        console.warn(f"An example is shown without its photograph: {error}")
        return None


def without_folders(name: str) -> str:
    """Returns an id as it may be shown. Of a whole path, that is the file's name."""
    path = PureWindowsPath(name)  # It reads both kinds of slash.
    return path.name if path.root else name


def example_of(stored: Mapping[str, Any], album: Album | None = None) -> Example:
    """Returns one of the analysis's examples, with its photograph if the album has it."""
    if photo := photo_to_show(album, stored["image_id"]):
        photo.thumbnail(_THUMBNAIL)
    question = stored["question"] or f"(No text for id {without_folders(stored['question_id'])})"
    return Example(photo, question, *(stored[key] for key in ("answer", "truth", "right", "model")))


def worst_groups(analysis: Analysis, album: Album | None, advice: str) -> Iterator[Gallery]:
    """Yields, for each test, each model's worst groups with some of its wrong answers."""
    note = "The lowest scores among groups that are large enough, with wrong answers at random."
    for split in analysis.design.tests:
        rows = {}
        for label, groups in analysis.splits[split].worst.items():
            for group in groups:
                title = (
                    f"{analysis.models[label].marked}: {shown(group['extracted'], 1)} where "
                    f"{group['column']} is “{group['value']}” ({group['questions']:,} questions)"
                )
                rows[title] = [example_of(example, album) for example in group["examples"]]
        yield Gallery(f"The worst groups on {split}", f"{note} {advice}", rows)
