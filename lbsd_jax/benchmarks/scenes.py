"""The built-in data: noisy pictures of coloured shapes, with questions whose priors change.

The numbers here were fixed by training the plain model alone. Changing any of them changes the
data, so it needs a new entry in VERSIONS: stored runs continue on the version that they began with.
"""

import random
from collections.abc import Iterator
from typing import ClassVar, NamedTuple, TypeVar

import numpy as np
from jaxtyping import UInt8
from PIL import Image

from lbsd_jax import columns
from lbsd_jax.benchmarks.base import BENCHMARKS, Request, Sources
from lbsd_jax.benchmarks.vqa import SAFE_OPTIONS, VqaBenchmark
from lbsd_jax.columns import Columns
from lbsd_jax.config import Data, Recipe
from lbsd_jax.data import prepared
from lbsd_jax.data.features.fill import FeatureOptions, fill_store
from lbsd_jax.data.prepared import Dataset
from lbsd_jax.errors import UserError
from lbsd_jax.io import storage
from lbsd_jax.scoring import wording

T = TypeVar("T")
Picture = UInt8[np.ndarray, "side side 3"]
SIDE, GRID, FEATURE_PIXELS = 72, 3, 24
SCENES = {"train": 3000, "test": 600}
QUESTIONS_PER_SCENE = 5


class Difficulty(NamedTuple):
    noise: float  # The standard deviation of each pixel, whose range is 0 to 1.
    faintest: float  # A thing's opacity is drawn between this and 1.
    favoured_share: float  # How often a question has its type's favoured answer.


VERSIONS = {
    1: Difficulty(noise=0.08, faintest=1.0, favoured_share=0.7),
    2: Difficulty(noise=0.15, faintest=0.35, favoured_share=0.75),
}
NEWEST = max(VERSIONS)

COLORS = {
    "red": (0.85, 0.2, 0.2),
    "green": (0.2, 0.7, 0.3),
    "blue": (0.2, 0.35, 0.9),
    "yellow": (0.9, 0.85, 0.2),
    "purple": (0.65, 0.25, 0.8),
    "white": (0.95, 0.95, 0.95),
}
SHAPES = ("circle", "square", "triangle", "ring")
# Each question type's favoured answer in train and in test.
_FAVOURITES = {
    "is there a": ("yes", "no"),
    "is the": ("no", "yes"),
    "how many": ("1", "2"),
    "what color is the": ("red", "blue"),
    "what shape is the": ("circle", "square"),
}


class Thing(NamedTuple):
    shape: str
    color: str
    cell: int


class Question(NamedTuple):
    kind: str
    text: str
    answer: str


def _distance(shape: str, x: np.ndarray, y: np.ndarray) -> np.ndarray:
    """Returns the distance outside a shape of radius 1, which is negative within."""
    return {
        "circle": np.hypot(x, y) - 1,
        "square": np.maximum(abs(x), abs(y)) - 0.95,
        "triangle": np.maximum(0.89 * abs(x) - 0.45 * y - 0.45, y - 0.9),
        "ring": abs(np.hypot(x, y) - 0.8) - 0.22,
    }[shape]


def render(things: list[Thing], seed: int, difficulty: Difficulty) -> Picture:
    draws = np.random.RandomState(seed)  # The one NumPy generator whose stream is frozen.
    opacities = np.random.RandomState([seed, 1]).uniform(difficulty.faintest, 1, len(things))
    cell = SIDE / GRID
    y, x = np.mgrid[:SIDE, :SIDE] + 0.5
    picture = np.full((SIDE, SIDE, 3), draws.uniform(0.3, 0.45))
    for thing, opacity in zip(things, opacities, strict=True):
        row, column = (np.array(divmod(thing.cell, GRID)) + draws.uniform(0.46, 0.54, 2)) * cell
        radius = cell * draws.uniform(0.35, 0.42)
        outside = radius * _distance(thing.shape, (x - column) / radius, (y - row) / radius)
        alpha = opacity * np.clip(0.5 - outside, 0, 1)[..., None]
        picture += alpha * (np.array(COLORS[thing.color]) + draws.normal(0, 0.06, 3) - picture)
    picture += draws.normal(0, difficulty.noise, picture.shape)
    return np.rint(255 * picture.clip(0, 1)).astype(np.uint8)


def _true_questions(things: list[Thing]) -> Iterator[Question]:
    """Yields every question that has one true answer in this scene."""
    yes_no = {True: "yes", False: "no"}
    for shape in SHAPES:
        alike = [thing for thing in things if thing.shape == shape]
        yield Question("is there a", f"Is there a {shape}?", yes_no[bool(alike)])
        yield Question("how many", f"How many {shape}s are there?", str(len(alike)))
        if len(alike) == 1:
            yield Question("what color is the", f"What color is the {shape}?", alike[0].color)
            for color in COLORS:
                answer = yes_no[alike[0].color == color]
                yield Question("is the", f"Is the {shape} {color}?", answer)
    for color in COLORS:
        alike = [thing for thing in things if thing.color == color]
        yield Question("is there a", f"Is there a {color} thing?", yes_no[bool(alike)])
        yield Question("how many", f"How many {color} things are there?", str(len(alike)))
        if len(alike) == 1:
            yield Question("what shape is the", f"What shape is the {color} thing?", alike[0].shape)


def _scene(
    draws: random.Random, side: int, favoured_share: float
) -> tuple[list[Thing], list[Question]]:
    """Draws the kinds of question and answer first, then scenes until one can be asked them."""

    def pick(options: list[T]) -> T:  # Only `random()` is stable across Python versions.
        return options[int(draws.random() * len(options))]

    kinds = [pick(list(_FAVOURITES)) for _ in range(QUESTIONS_PER_SCENE)]
    wishes = [(kind, draws.random() < favoured_share) for kind in kinds]
    while True:
        cells = sorted(range(GRID**2), key=lambda _: draws.random())[: pick([3, 4, 5])]
        things = [Thing(pick(list(SHAPES)), pick(list(COLORS)), cell) for cell in cells]
        possible, asked = list(_true_questions(things)), []
        for kind, favoured in wishes:
            favourite = _FAVOURITES[kind][side]
            of_kind = [question for question in possible if question.kind == kind]
            fits = [question for question in of_kind if (question.answer == favourite) == favoured]
            if fits:
                asked.append(pick(fits))
        if len(asked) == len(wishes):
            return things, asked


def generate(version: int) -> tuple[dict[str, Columns], dict[str, Picture]]:
    """Returns the splits, and each picture by its file name."""
    pictures: dict[str, np.ndarray] = {}
    draws, difficulty, splits = random.Random(version), VERSIONS[version], {}
    for side, (split, count) in enumerate(SCENES.items()):
        rows = []
        for _ in range(count):
            things, questions = _scene(draws, side, difficulty.favoured_share)
            number = len(pictures)
            pictures[f"{number}.png"] = render(things, number, difficulty)
            for question_id, question in enumerate(questions, 10 * number):
                rows.append((str(question_id), f"{number}.png", *question))
        names = ("question_id", "image_id", "question_type", "question", "answer")
        table = dict(zip(names, map(columns.texts, zip(*rows, strict=True)), strict=True))
        table["answers"] = table["answer"][:, None]
        table["answer_type"] = columns.mapped(wording.answer_type, table["answer"])
        splits[split] = table
    return splits, pictures


_SIZES = {"question_size": 64, "word_size": 64, "batch_size": 128, "max_words": 7}
_SIZES_BY_VERSION = {1: {"joint_size": 256, "epochs": 60}, 2: {"joint_size": 128, "epochs": 36}}


@BENCHMARKS.register("scenes")
class Scenes(VqaBenchmark):
    private = False
    recipe: ClassVar = {**VqaBenchmark.recipe, **SAFE_OPTIONS}

    def find(self, request: Request) -> Sources:
        raise UserError("The scenes are built in, and need no preparing. Train without --data_dir.")

    def suited_to(self, dataset: Dataset) -> Recipe:
        version = dataset.about.get("version", 1)
        return _SIZES | _SIZES_BY_VERSION[version] | {"min_answer_count": 1}

    def open(self, config: Data) -> Dataset:
        """Returns the chosen version of the scenes, drawing it into the cache if need be."""
        version = config.scenes_version or NEWEST
        if version not in VERSIONS:
            raise UserError(f"--scenes_version is at most {NEWEST}. Lower it.")
        root = storage.cache_folder() / f"{self.name}-{version}"
        folder = prepared.folder_of(root, self.name)
        with storage.locked(root / ".lock"):
            if prepared.read_manifest(folder) is None:
                splits, pictures = generate(version)
                with storage.replacing_folder(root / "images") as draft:
                    for name, pixels in pictures.items():
                        Image.fromarray(pixels).save(draft / name, compress_level=1)
                options = FeatureOptions("pixels", FEATURE_PIXELS, GRID)
                stored = fill_store([str(root / "images")], root / "features", options)
                about = {"official": False, "question_types": "as given", "version": version}
                with storage.replacing_folder(folder) as draft:
                    prepared.save(Dataset(self.name, splits, about, stored), draft, folder, None)
        return prepared.load(root, self.name, config.features)
