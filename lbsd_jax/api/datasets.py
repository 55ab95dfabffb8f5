"""Opens a run's data: a prepared data set, or the built-in scenes."""

import dataclasses
from pathlib import Path

from PIL import Image

from lbsd_jax import console, recipes
from lbsd_jax.config import Config
from lbsd_jax.data import prepared
from lbsd_jax.data.prepared import Dataset
from lbsd_jax.errors import UserError
from lbsd_jax.features.fill import FeatureOptions, fill_store
from lbsd_jax.io import storage
from lbsd_jax.tasks.table import task_of
from lbsd_jax.tasks.vqa import scenes
from lbsd_jax.tasks.vqa.task import Vqa


def scenes_folder() -> Path:
    """Returns the built-in data's folder, drawing the scenes the first time."""
    root = storage.cache_folder() / f"{scenes.NAME}-{scenes.VERSION}"
    folder = prepared.folder_of(root, scenes.NAME)
    with storage.locked(root / ".lock"):
        if prepared.read_manifest(folder) is None:
            splits, pictures = scenes.generate()
            with storage.replacing_folder(root / "images") as draft:
                for name, pixels in pictures.items():
                    Image.fromarray(pixels).save(draft / name, compress_level=1)
            options = FeatureOptions("pixels", scenes.FEATURE_PIXELS, scenes.GRID)
            store = fill_store([str(root / "images")], root / "features", options)
            about = {"official": False, "question_types": "as given"}
            with storage.replacing_folder(folder) as draft:
                prepared.save(Dataset(scenes.NAME, splits, about, store), draft, folder, None)
    return root


def with_data(config: Config) -> Config:
    """Points a VQA run that has no data folder to the built-in scenes, and says so."""
    name = config.dataset
    recipes.check_dataset(name)
    if config.data_dir or name == scenes.NAME:
        return config
    files = "--train=FILE --test=FILE" if name == "custom" else "--download"
    files += " --features=PATH" * (task_of(name) is Vqa)
    how = f"run `lbsd prepare {name} --data_dir=data {files}`, then add --data_dir=data"
    if task_of(name) is not Vqa:
        raise UserError(f"{name} has no built-in data. To get it, {how}. See docs/text.md.")
    console.say(
        f"No --data_dir: training on the built-in scenes, not on {name}.\n"
        f"For the real data, {how}. See docs/data.md."
    )
    return config.replace(dataset=scenes.NAME)


def open_dataset(config: Config) -> Dataset:
    built_in = config.dataset == scenes.NAME
    return prepared.load(
        scenes_folder() if built_in else str(config.data_dir), config.dataset, config.features
    )


def with_holdouts(config: Config, dataset: Dataset) -> Dataset:
    return dataclasses.replace(dataset, splits=task_of(config.dataset).splits(config, dataset))
