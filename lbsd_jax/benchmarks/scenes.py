"""The built-in data, which is drawn into the cache the first time that it is needed."""

from typing import ClassVar

from PIL import Image

from lbsd_jax.benchmarks.base import BENCHMARKS, Request, Sources
from lbsd_jax.benchmarks.vqa import VqaBenchmark
from lbsd_jax.config import Data, Recipe
from lbsd_jax.data import prepared
from lbsd_jax.data.prepared import Dataset
from lbsd_jax.errors import UserError
from lbsd_jax.features.fill import FeatureOptions, fill_store
from lbsd_jax.io import storage
from lbsd_jax.tasks.vqa import scenes


@BENCHMARKS.register("scenes")
class Scenes(VqaBenchmark):
    private = False
    # Uncapped, a gate grows until the model learns the prior's opposite, and the holdout collapses.
    recipe: ClassVar = {
        **VqaBenchmark.recipe,
        **{f"{n}.gate_cap": 1.3 for n in ("lm", "lmh", "css")},
    }
    first_recipe: ClassVar = {"joint_size": 128, "word_size": 32, "epochs": 30}

    def find(self, request: Request) -> Sources:
        raise UserError("The scenes are built in, and need no preparing. Train without --data_dir.")

    def suited_to(self, questions: int) -> Recipe:
        sizes = {"question_size": 64, "joint_size": 256, "word_size": 64, "epochs": 60}
        return sizes | {"batch_size": 128, "max_words": 7, "min_answer_count": 1}

    def open(self, config: Data) -> Dataset:
        root = storage.cache_folder() / f"{self.name}-{scenes.VERSION}"
        folder = prepared.folder_of(root, self.name)
        with storage.locked(root / ".lock"):
            if prepared.read_manifest(folder) is None:
                splits, pictures = scenes.generate()
                with storage.replacing_folder(root / "images") as draft:
                    for name, pixels in pictures.items():
                        Image.fromarray(pixels).save(draft / name, compress_level=1)
                options = FeatureOptions("pixels", scenes.FEATURE_PIXELS, scenes.GRID)
                filled = fill_store([str(root / "images")], root / "features", options)
                about = {"official": False, "question_types": "as given"}
                with storage.replacing_folder(folder) as draft:
                    prepared.save(Dataset(self.name, splits, about, filled), draft, folder, None)
        return prepared.load(root, self.name, config.features)
