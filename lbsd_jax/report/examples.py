"""Examples of right and wrong answers, with their photographs."""

import os
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path, PureWindowsPath
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from lbsd_jax import console
from lbsd_jax.analysis.analysis import Analysis
from lbsd_jax.data.image_ids import PHOTO_SUFFIXES, ImageIndex
from lbsd_jax.errors import UserError, some
from lbsd_jax.io import files, photos
from lbsd_jax.io.paths import local
from lbsd_jax.report.attention import draw_attention
from lbsd_jax.report.formats import shown
from lbsd_jax.scoring.outcomes import MAIN
from lbsd_jax.training.comparing.collection import Section

_THUMBNAIL = (320, 320)


class Example(NamedTuple):
    picture: Image.Image | None
    question: str
    answer: str
    truth: str
    right: bool = False
    others: str = ""  # What the other methods said.


class Gallery(NamedTuple):
    title: str
    note: str
    rows: dict[str, list[Example]]  # Under their headings.


class Album:
    """Finds photographs: in a folder that the user names, or where they were extracted from."""

    def __init__(self, folder: str | Path | None) -> None:
        self._folder, sources = folder, files.walk(folder) if folder else []
        self._sources = [source for source in sources if source.suffix in PHOTO_SUFFIXES]
        names = [s.member or os.path.relpath(s.path, local(folder or "")) for s in self._sources]
        places = [f"{s.path.absolute()}/{s.member or ''}".rstrip("/") for s in self._sources]
        self._index = ImageIndex(names, places)
        self.missing, self.is_empty = self._index.missing, not names

    def has(self, image_id: str) -> bool:
        return self._index.find(image_id) >= 0

    def check_has_some(self, image_ids: Iterable[Iterable[str]]) -> None:
        """Warns if a folder was given that has none of these splits' images."""
        wanted = {image_id for split in image_ids for image_id in split}
        if self._folder and not any(map(self.has, wanted)):
            asked = f"ask about {some(sorted(wanted))}" if wanted else "name no images"
            console.warn(f"--images={self._folder} matches no question. The questions {asked}.")

    def source(self, image_id: str) -> files.Source:
        return self._sources[self._index.find(image_id)]

    def photo(self, image_id: str, recorded: str | None = None) -> Image.Image | None:
        if self.has(image_id):
            return photos.read_photo(self.source(image_id))
        path = Path(recorded or "")
        return photos.read_photo(files.Source(path)) if path.is_file() else None


def _photo_to_show(album: Album | None, *keys: Any) -> Image.Image | None:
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


def attention(section: Section, album: Album | None) -> Gallery:
    """Returns the examples of the last method that attends. Without an album, no photographs."""
    split, examples, has_photos = section.roles[-1], [], False
    attending = [group for group in section.trained if group.runs[0].examples(split)]
    group = (attending or section.trained)[-1]
    rivals = [rival for rival in section.trained[:4] if rival is not group]
    outcomes = group.first(split)
    for stored in group.runs[0].examples(split):
        row, asked = stored["row"], outcomes.questions
        photo = _photo_to_show(album, asked["image_id"][row], stored["photo"])
        has_photos |= photo is not None
        picture = draw_attention(photo, np.array(stored["boxes"]), np.array(stored["attention"]))
        texts = asked["question"][row], outcomes.answers[MAIN][row], asked["answer"][row]
        others = [f"{rival.label}: {rival.first(split).answers[MAIN][row]}" for rival in rivals]
        examples.append(Example(picture, *texts, outcomes.score()[row] > 0.5, "; ".join(others)))
    note = (
        'Right and wrong answers of the first seed, drawn at random, "other" questions first. '
        "Bright regions had the attention."
    )
    if album is None:
        note += " Your photographs may be private, and are shown only with --embed_images."
    elif not has_photos:
        note += " To see the photographs, give their folder with --images."
    return Gallery(f"Examples from {group.marked}", note, {"": examples} if examples else {})


def _question(example: Mapping[str, Any]) -> str:
    return example["question"] or f"(No text for id {without_folders(example['question_id'])})"


def example_lines(examples: Iterable[Mapping[str, Any]]) -> list[str]:
    """Returns a line for each of a group's examples, with every model's answer."""
    lines = []
    for example in examples:
        said = "; ".join(f"{m}: {text or 'no answer'}" for m, text in example["answers"].items())
        lines.append(f"{_question(example)} True: {example['truth']}. {said}")
    return lines


def _mistake(example: Mapping[str, str], album: Album | None) -> Example:
    photo = _photo_to_show(album, example["image_id"])
    if photo:
        photo.thumbnail(_THUMBNAIL)
    return Example(photo, _question(example), example["answer"], example["truth"])


def worst_groups(analysis: Analysis, album: Album | None) -> Iterator[Gallery]:
    """Yields, for each test, each model's worst groups with some of its wrong answers."""
    note = "The lowest scores among groups that are large enough, with wrong answers at random."
    if album is None or album.is_empty:
        note += " To see the photographs, add --images and --embed_images."
    if "question" not in analysis.judged[0].first(analysis.design.tests[0]).questions:
        note += " To see the questions' text, add --questions."
    for split in analysis.design.tests:
        rows = {}
        for label, groups in analysis.splits[split].worst.items():
            for group in groups:
                title = (
                    f"{analysis.models[label].marked}: {shown(group['extracted'], 1)} where "
                    f"{group['column']} is “{group['value']}” ({group['questions']:,} questions)"
                )
                rows[title] = [_mistake(example, album) for example in group["examples"]]
        yield Gallery(f"The worst groups on {split}", note, rows)
