"""The same questions in each pass: with their own photographs, with others', and with none."""

import dataclasses
import io
import json
import re
import zlib
from collections.abc import Sequence
from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np
from PIL import Image

from lbsd_jax import columns, console
from lbsd_jax.auditing.request import ProbeRequest
from lbsd_jax.benchmarks.annotations import Annotations, read_annotations
from lbsd_jax.columns import Columns
from lbsd_jax.data.pictures import Album, blank_image, read_photo
from lbsd_jax.errors import UserError, some
from lbsd_jax.io import files, parquet, storage
from lbsd_jax.io.paths import local
from lbsd_jax.report import folder, output
from lbsd_jax.scoring import wording
from lbsd_jax.scoring.choices import LETTERS
from lbsd_jax.scoring.outcomes import BLANK, DEBIASED, SHUFFLED, connected, units_of, widened
from lbsd_jax.scoring.vqa import official_id

FILE_NAMES = {DEBIASED: "original", SHUFFLED: "shuffled", BLANK: "blind"}
NOISED = "noised"  # A fourth pass, which only a correction reads.
YES_NO = ("yes", "no")
# What a model takes: a question with words that ask for a short answer, as its file words it, or
# the question alone, without even its options.
Wording = Literal["instructions", "written", "question"]
_ASKS_YES_OR_NO = re.compile(
    r"(is|are|was|were|do|does|did|can|could|has|have|will|would|should)\b(?!.*\bor\b)"
    r"(?!\s+you\s+(tell|name|describe|identify|read|count|know\s+wh))|.*\byes or no\b",
    re.IGNORECASE | re.DOTALL,
)
_SIGNAL_LEFT = 0.75  # Of the variance, after VCD's 500 steps of diffusion.
_PIXEL_MEAN, _PIXEL_SPREAD = 115, 68  # CLIP's, in whose units VCD adds its noise.


class Probe(NamedTuple):
    image_id: str  # Empty for the blank image.
    text: str
    labels: tuple[str, ...] = ()  # The answers whose probabilities are wanted.
    noised: bool = False


def picture_digest(image_id: str, album: Album) -> str:
    """Returns a digest of a photograph's bytes, or nothing for the blank image."""
    return image_id and parquet.digest_of(parquet.bytes_of(album.source(image_id)))


def picture_of(probe: Probe, album: Album) -> Image.Image:
    """Returns what the probe shows."""
    photo = album.photo(probe.image_id) or blank_image()
    if not probe.noised:
        return photo
    photo.thumbnail(blank_image().size)  # A model's own scaling would average noise away.
    pixels = np.asarray(photo, float) - _PIXEL_MEAN
    generator = np.random.default_rng(zlib.crc32(photo.tobytes()))
    noise = generator.normal(0, _PIXEL_SPREAD, pixels.shape)
    noised = np.sqrt(_SIGNAL_LEFT) * pixels + np.sqrt(1 - _SIGNAL_LEFT) * noise + _PIXEL_MEAN
    return Image.fromarray(noised.round().clip(0, 255).astype(np.uint8))


def _sample(split: Columns, size: int | None, pairs: Sequence[Sequence[str]]) -> Columns:
    """Draws about so many rows. Those that are scored together are drawn together."""
    partner = {key: pair[0] for pair in pairs for key in pair}
    paired = columns.mapped(lambda key: partner.get(key, key), split["question_id"])
    units = connected([units_of(split), columns.factorize(paired)[0]])
    order = np.random.default_rng(0).permutation(units.max() + 1)
    sizes = np.bincount(units)[order]
    drawn = order[np.cumsum(sizes) - sizes < (size or len(units))]
    return columns.take(split, np.isin(units, drawn))


def askable(
    truth: Annotations, album: Album, request: ProbeRequest, pairs: Sequence[Sequence[str]] = ()
) -> Annotations:
    """Returns the questions to ask: those with a photograph, or a sample of them."""
    if album.is_empty and not request.images:
        raise UserError("Probes need the photographs. Give their folder with --images.")
    splits = {}
    for name, split in truth.splits.items():
        if not {"question", "image_id"} <= set(split):
            raise UserError(f"{name} has no questions or no image ids. Add them with --questions.")
        missing = album.missing(split["image_id"].tolist())
        lacks_photo = columns.mapped(set(missing).__contains__, split["image_id"], bool)
        rows = np.flatnonzero(~widened(lacks_photo, split))
        if missing and not (request.skip_missing_images and len(rows)):
            skip = ", or leave their questions out with --skip_missing_images" if len(rows) else ""
            raise UserError(
                f"{request.images or 'The table'} lacks {len(missing):,} images of {name} "
                f"({some(missing)}). Give the folder that has them{skip}."
            )
        splits[name] = _sample(columns.take(split, rows), request.sample, pairs)
        if len(set(splits[name]["image_id"].tolist())) < 2:
            raise UserError(f"{name} asks about one image, so none can be shuffled. Give more.")
    return dataclasses.replace(truth, splits=splits)


def _instruction(question: str, has_options: bool) -> str:
    """Asks for a short answer. It goes by the question alone, so it gives no truth away."""
    if has_options:
        return "Answer with the option's letter only."
    if _ASKS_YES_OR_NO.match(question):
        return "Answer yes or no."
    return "Answer with a single word or a short phrase."


def _asked(split: Columns, row: int, takes: Wording, template: str) -> tuple[str, tuple[str, ...]]:
    """Returns a question's prompt and labels. A template has {question} in the question's place."""
    question = split["question"][row]
    as_written = split.get("prompt", split["question"])[row]
    options = dict(zip(LETTERS, split["options"][row] if "options" in split else (), strict=False))
    labels = tuple(letter for letter in options if options[letter])
    listed = "".join(f"\n{letter}. {options[letter]}" for letter in labels)
    if takes == "question":
        text = wording.without_instruction(template.replace("{question}", question) or question)
    elif not template and (takes == "written" or as_written != question):
        text = as_written + listed
    else:
        template = template or "{question}\n" + _instruction(question, bool(labels))
        text = template.replace("{question}", question + listed)
    is_yes_or_no = "answer" in split and wording.fold_answer(split["answer"][row]) in YES_NO
    if not labels and (is_yes_or_no or _ASKS_YES_OR_NO.match(question)):
        labels = YES_NO
    return text, labels


def passes(split: Columns, takes: Wording, template: str = "") -> dict[str, list[Probe]]:
    """Returns what is shown and asked in each pass. Options follow their question."""
    rows = range(columns.length(split))
    texts, labels = zip(*(_asked(split, row, takes, template) for row in rows), strict=True)
    images = split["image_id"]
    shown = {DEBIASED: images, SHUFFLED: columns.deranged(images), BLANK: np.full_like(images, "")}
    return {name: list(map(Probe, ids, texts, labels)) for name, ids in shown.items()}


def _path(album: Album, image_id: str, out: Path) -> Path:
    """Returns a photograph's file. One that is inside a table is written to `out` first."""
    source = album.source(image_id)
    if isinstance(source, parquet.Embedded):
        path = out.absolute() / "pictures" / f"{source.member}.png"
        if not path.exists():
            with storage.replacing(path) as file:
                read_photo(source).save(file, "PNG")
        return path
    if source.member:
        raise UserError(f"{source.path} is a zip, and a script needs files. Unpack it first.")
    return source.path.absolute()


def write_probes(request: ProbeRequest) -> None:
    """Writes each pass as JSON Lines in LLaVA's layout, with whole paths to the images."""
    out = local(request.out or "probes")
    with files.encoding(request.encoding):
        truth = read_annotations(
            request.annotations, request.questions, request.renames, numbered=True, answered=False
        )
    request.renames.check_used()
    truth, album = truth.with_album(request.images, is_needed=True)
    picture = io.BytesIO()
    blank_image().save(picture, "PNG")
    written, truth = {"blank.png": picture.getvalue()}, askable(truth, album, request)
    for name, split in truth.splits.items():
        for pass_name, probes in passes(split, "written").items():
            lines = []
            for key, (image_id, text, *_) in zip(split["question_id"], probes, strict=True):
                image = _path(album, image_id, out) if image_id else out.absolute() / "blank.png"
                record = {"question_id": official_id(key), "image": str(image), "text": text}
                lines.append(json.dumps(record, ensure_ascii=False) + "\n")
            stem = FILE_NAMES[pass_name] + (f"-{name}" if len(truth.splits) > 1 else "")
            stem = output.file_name(stem, [taken.partition(".")[0] for taken in written])
            written[f"{stem}.jsonl"] = output.encoded("".join(lines))
    folder.write(out, written, folder.PROBES)
    count = sum(map(columns.length, truth.splits.values()))
    partly = " --only_answered" if request.sample or request.skip_missing_images else ""
    console.say(
        f"{out}: {', '.join([*written][1:])}, each pass with {count:,} questions.\n"
        "Answer each file as you would any other, keeping question_id. Then add to `lbsd audit`:\n"
        f"  --predictions=ORIGINAL --shuffled=SHUFFLED --blind=BLANK{partly}"
    )
