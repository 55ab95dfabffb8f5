"""What is timed: made-up data with the statistics that decide VQA-CP v2's speed, or real data."""

import dataclasses
from pathlib import Path
from typing import NamedTuple

import numpy as np

from lbsd_jax import Config, columns
from lbsd_jax.benchmarks.base import benchmark_of
from lbsd_jax.columns import Columns
from lbsd_jax.data import store
from lbsd_jax.data.prepared import Dataset, TrainStatistics
from lbsd_jax.data.store import IMPORTED
from lbsd_jax.data.vocabulary import Vocabulary
from lbsd_jax.scoring import wording
from lbsd_jax.training.recipes import resolve
from lbsd_jax.training.spec import RunSpec
from lbsd_jax.training.tasks.base import Task
from lbsd_jax.training.tasks.vqa import Vqa

REGIONS, FEATURE_SIZE, WORDS, ANSWERS = 36, 2048, 19_901, 2_274
TRAIN, TEST, HOLDOUT = 438_183, 219_928, 8_000
QUESTIONS, IMAGES, QUESTIONS_PER_IMAGE = TRAIN - HOLDOUT, 123_287, 3.6
# Questions of 0 to 14 or more words, per thousand, in a sample of VQA v2.
_LENGTHS = np.array([0, 0, 0, 30, 140, 259, 208, 152, 96, 49, 27, 16, 9, 5, 9])


class Workload(NamedTuple):
    spec: RunSpec
    task: Task
    dataset: Dataset
    epoch: int  # The questions of a whole epoch, of which made-up data has only a sample.


def _zipf(random: np.random.Generator, count: int, size: int | tuple, power: float) -> np.ndarray:
    weights = (np.arange(count) + 2.0) ** -power
    return random.choice(count, size, p=weights / weights.sum())


def image_numbers(questions: int, random: np.random.Generator, mean: float) -> np.ndarray:
    """Assigns questions to images: most have a few, and some have dozens."""
    images = round(questions / mean)
    weights = random.lognormal(0, 0.7, images)
    more = random.choice(images, questions - images, p=weights / weights.sum())
    return np.sort(np.concatenate([np.arange(images), more]))


def make_questions(images: np.ndarray, random: np.random.Generator) -> Columns:
    """Asks one question about each of `images`: an official prefix, then Zipf-distributed words."""
    count = len(images)
    types = columns.texts(wording.QUESTION_TYPES)[_zipf(random, 65, count, 0.9)]
    lengths = random.choice(len(_LENGTHS), count, p=_LENGTHS / _LENGTHS.sum())
    tails = _zipf(random, WORDS, (count, len(_LENGTHS)), 1.25)
    texts = []
    for question_type, length, tail in zip(types, lengths, tails, strict=True):
        words = question_type.split()[: length - 1] + [f"w{word}" for word in tail]
        texts.append(" ".join(words[:length]))
    names = columns.texts(f"a{number}" for number in range(ANSWERS))
    main = _zipf(random, ANSWERS, (count, 1), 1.0)
    agrees = random.random((count, 10)) < 0.7
    humans = np.where(agrees, main, _zipf(random, ANSWERS, (count, 10), 1.0))
    numbers = zip(images, columns.rank_within(images), strict=True)
    return {
        "question_id": columns.texts(str(1000 * (image + 1) + rank) for image, rank in numbers),
        "image_id": columns.texts(str(image + 1) for image in images),
        "question": columns.texts(texts),
        "question_type": types,
        "answer": names[main[:, 0]],
        "answers": names[humans],
        "answer_type": np.full(count, "other", object),
    }


def make_store(folder: Path, images: int, size: int = FEATURE_SIZE) -> store.FeatureStore:
    """Writes sparse, positive features like a detector's straight into a store."""
    random = np.random.default_rng(0)
    pool = np.maximum(random.normal(-0.5, 2, (64 * REGIONS, size)), 0).astype(np.float32)
    with store.appending(folder, IMPORTED) as writer:
        origin = store.Origin("generated", [0, 0])
        for number in range(writer.rows_done(origin) or 0, images):
            regions = pool[np.random.default_rng(number).integers(len(pool), size=REGIONS)]
            writer.add(store.Image(str(number + 1), regions), origin, number + 1)
    return store.FeatureStore(folder)


def make_dataset(folder: Path, questions: int, size: int = FEATURE_SIZE) -> Dataset:
    """Returns a training split of made-up questions, whose features it writes to `folder`."""
    random = np.random.default_rng(0)
    images = image_numbers(questions, random, QUESTIONS_PER_IMAGE)
    features = make_store(folder, images.max() + 1, size)
    splits = {"train": make_questions(images, random)}
    return Dataset("vqacp_v2", splits, {"official": True}, features)


def reference_config(**changes: object) -> Config:
    """Returns the settings of LBSD with LMH, at the sizes of the published LMH code."""
    sizes = {"question_size": 1024, "joint_size": 1024, "batch_size": 512}
    return resolve(Config(students=("lmh", "lmh")).replace(**sizes | changes))


class _FullSize(Vqa):
    def resident(self, dataset: Dataset) -> store.RegionTable | None:
        """Returns a table as large as that of all the benchmark's images."""
        return store.RegionTable(dataset.features, np.zeros(IMAGES, int), REGIONS)


def full_vocabulary_task(spec: RunSpec, dataset: Dataset, all_images: bool = False) -> Vqa:
    """Returns a task with the benchmark's whole vocabularies, which a sample would not reach."""
    opening = dict.fromkeys(" ".join(wording.QUESTION_TYPES).split())
    words = [*opening, *(f"w{number}" for number in range(WORDS - len(opening)))]
    answers = [f"a{number}" for number in range(ANSWERS)]
    vocabulary = Vocabulary(words, answers, sorted(wording.QUESTION_TYPES), "updn", official=True)
    image = {"extractor": IMPORTED, "size": dataset.features.size, "regions": REGIONS}
    priors = vocabulary.priors(dataset.splits["train"])
    spec.backbone.text.learn(spec.task_settings, dataset, vocabulary)  # It may refuse the features.
    statistics = TrainStatistics(
        dataclasses.asdict(vocabulary) | {"image": image}, {"priors": priors}
    )
    return (_FullSize if all_images else Vqa)(spec.task_settings, statistics, spec.backbone.text)


def made_up(config: Config, folder: Path, batches: int, size: int = FEATURE_SIZE) -> Workload:
    """Returns a sample that is like VQA-CP v2, with its whole vocabularies."""
    spec, dataset = RunSpec.of(config), make_dataset(folder, batches * config.batch_size, size)
    return Workload(spec, full_vocabulary_task(spec, dataset), dataset, QUESTIONS)


def prepared(config: Config) -> Workload:
    """Returns the work of a run on prepared data."""
    dataset = benchmark_of(config.dataset, config.data_dir).open(config)
    spec = RunSpec.of(resolve(config, dataset))
    dataset = spec.with_holdouts(dataset)
    task = spec.task(spec.learn(dataset))
    return Workload(spec, task, dataset, columns.length(dataset.splits["train"]))
