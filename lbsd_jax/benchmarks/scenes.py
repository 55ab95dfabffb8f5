"""The built-in data, which is drawn into the cache the first time that it is needed."""

from typing import ClassVar

from PIL import Image

from lbsd_jax.benchmarks import scene_drawing
from lbsd_jax.benchmarks.base import BENCHMARKS, Request, Sources
from lbsd_jax.benchmarks.vqa import SAFE_OPTIONS, VqaBenchmark
from lbsd_jax.config import Data, Recipe
from lbsd_jax.data import prepared
from lbsd_jax.data.features.fill import FeatureOptions, fill_store
from lbsd_jax.data.prepared import Dataset
from lbsd_jax.errors import UserError
from lbsd_jax.io import storage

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
        version = config.scenes_version or scene_drawing.NEWEST
        if version not in scene_drawing.VERSIONS:
            raise UserError(f"--scenes_version is at most {scene_drawing.NEWEST}. Lower it.")
        root = storage.cache_folder() / f"{self.name}-{version}"
        folder = prepared.folder_of(root, self.name)
        with storage.locked(root / ".lock"):
            if prepared.read_manifest(folder) is None:
                splits, pictures = scene_drawing.generate(version)
                with storage.replacing_folder(root / "images") as draft:
                    for name, pixels in pictures.items():
                        Image.fromarray(pixels).save(draft / name, compress_level=1)
                options = FeatureOptions("pixels", scene_drawing.FEATURE_PIXELS, scene_drawing.GRID)
                stored = fill_store([str(root / "images")], root / "features", options)
                about = {"official": False, "question_types": "as given", "version": version}
                with storage.replacing_folder(folder) as draft:
                    prepared.save(Dataset(self.name, splits, about, stored), draft, folder, None)
        return prepared.load(root, self.name, config.features)
