"""Examples of right and wrong answers, with their photographs."""

import os
from collections.abc import Iterator, Mapping
from pathlib import Path, PureWindowsPath
from typing import NamedTuple

import numpy as np
from PIL import Image

from lbsd_jax.data.image_ids import PHOTO_SUFFIXES, ImageIndex
from lbsd_jax.evaluation.analysis import Analysis
from lbsd_jax.evaluation.outcomes import MAIN
from lbsd_jax.io import files, photos
from lbsd_jax.io.paths import local
from lbsd_jax.report.attention import draw_attention
from lbsd_jax.report.collection import Section
from lbsd_jax.report.formats import shown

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
        sources = files.walk(folder) if folder else []
        self._sources = [source for source in sources if source.suffix in PHOTO_SUFFIXES]
        names = [s.member or os.path.relpath(s.path, local(folder or "")) for s in self._sources]
        places = [f"{s.path.absolute()}/{s.member or ''}".rstrip("/") for s in self._sources]
        self._index = ImageIndex(names, places)
        self.missing, self.is_empty = self._index.missing, not names

    def has(self, image_id: str) -> bool:
        return self._index.find(image_id) >= 0

    def source(self, image_id: str) -> files.Source:
        return self._sources[self._index.find(image_id)]

    def photo(self, image_id: str, recorded: str | None = None) -> Image.Image | None:
        if self.has(image_id):
            return photos.read_photo(self.source(image_id))
        path = Path(recorded or "")
        return photos.read_photo(files.Source(path)) if path.is_file() else None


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
        photo = album.photo(asked["image_id"][row], stored["photo"]) if album else None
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


def _mistake(example: Mapping[str, str], album: Album | None) -> Example:
    photo = album.photo(example["image_id"]) if album else None
    if photo:
        photo.thumbnail(_THUMBNAIL)
    question = example["question"] or f"Question {without_folders(example['question_id'])}"
    return Example(photo, question, example["answer"], example["truth"])


def worst_groups(analysis: Analysis, album: Album | None) -> Iterator[Gallery]:
    """Yields, for each test, each model's worst groups with some of its wrong answers."""
    note = "The lowest scores among groups that are large enough, with wrong answers at random."
    if album is None or album.is_empty:
        note += " To see the photographs, add --images and --embed_images."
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
