"""Right and wrong answers, with the attention drawn on the photograph."""

import os
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image

from lbsd_jax.data.image_ids import PHOTO_SUFFIXES, ImageIndex
from lbsd_jax.evaluation.outcomes import MAIN
from lbsd_jax.io import files, photos
from lbsd_jax.io.paths import local
from lbsd_jax.report.attention import draw_attention
from lbsd_jax.report.collection import Comparison, SeedGroup


class Example(NamedTuple):
    picture: Image.Image
    has_photo: bool
    question: str
    truth: str
    answer: str
    right: bool
    others: list[tuple[str, str]]  # What the other methods said.


class Album:
    """Finds photographs: in a folder that the user names, or where they were extracted from."""

    def __init__(self, folder: str | Path | None) -> None:
        self._sources = [
            s for s in (files.walk(folder) if folder else []) if s.suffix in PHOTO_SUFFIXES
        ]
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


def examples(section: Comparison, album: Album | None) -> tuple[SeedGroup, list[Example]]:
    """Returns the last method that attends, and its examples. Without an album, no photographs."""
    split, found = section.roles[-1], []
    group = ([g for g in section.trained if g.runs[0].examples(split)] or section.trained)[-1]
    rivals = [(g.label, g.runs[0].outcomes(split)) for g in section.trained[:4] if g is not group]
    own = group.runs[0].outcomes(split)
    for shown in group.runs[0].examples(split):
        row, asked = shown["row"], own.questions
        photo = album.photo(asked["image_id"][row], shown["photo"]) if album else None
        picture = draw_attention(photo, np.array(shown["boxes"]), np.array(shown["attention"]))
        texts = asked["question"][row], asked["answer"][row], own.answers[MAIN][row]
        others = [(label, theirs.answers[MAIN][row]) for label, theirs in rivals]
        found.append(Example(picture, photo is not None, *texts, own.score()[row] > 0.5, others))
    return group, found
