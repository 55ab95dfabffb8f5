"""MNLI (Williams et al., 2018), its hard sets, and HANS, on the schedule of Clark et al. (2019)."""

from pathlib import Path
from typing import ClassVar

from lbsd_jax import console
from lbsd_jax.benchmarks.base import BENCHMARKS, Benchmark, Request, Sources
from lbsd_jax.data.prepared import Dataset
from lbsd_jax.data.text import bias_models
from lbsd_jax.data.text import nli as pairs
from lbsd_jax.io import word_vectors
from lbsd_jax.io.download import GITHUB, Remote

_HANS = f"{GITHUB}/tommccoy1/hans/7299f6f657089ce06a0f98e7e81f8d0f5b7741ce"
_HARD = f"{GITHUB}/m43/focal-loss-against-heuristics/0381b4b2e7c83883db69a65683fe906892d00127"
_FILES = [
    Remote("multinli_1.0.zip", ["https://cims.nyu.edu/~sbowman/multinli"], 227e6, 300e6),
    Remote("heuristics_evaluation_set.txt", [_HANS], 15e6, 10e6),
    *(
        Remote(f"MNLI{split}HardWithHardTest/{name}", [f"{_HARD}/data/raw"], 0.3e6)
        for split in ("Matched", "Mismatched")
        for name in pairs.HARD_FILES
    ),
]


@BENCHMARKS.register("nli")
class Mnli(Benchmark):
    task, roles = "nli", ("matched", "hans")
    asks = ("premise", "hypothesis")
    options: ClassVar = {"source", "train", "test", "glove", "columns"}
    columns = pairs.NAMES
    fields = "question_id pair_id premise hypothesis answer genre heuristic"
    recipe: ClassVar = {
        "backbone": "bert",
        "optimizer": "bert_adam",
        "learning_rate": 5e-5,
        "schedule": "warmup_linear",
        "clip_norm": 1.0,
        "epochs": 3,
        "batch_size": 32,
        "max_length": 128,
        "bias_model": "overlap",
        "collapse": "argmax",
    }
    published = Path(__file__).with_suffix(".csv")

    def downloads(self, request: Request) -> list[Remote]:
        return [] if request.source else _FILES

    def find(self, request: Request) -> Sources:
        sources = request.tables(1, train=request.train, matched=request.test)
        if request.source or request.download or len(sources) < 2:
            sources = pairs.find(request.folders(_FILES), known=sources)
        if request.glove:
            sources["glove"] = [word_vectors.locate(request.glove)]
        return sources

    def read(self, request: Request, sources: Sources) -> Dataset:
        tables = {role: files for role, files in sources.items() if role != "glove"}
        splits = pairs.read(tables, request.renames)
        if "glove" not in sources:
            return Dataset(self.name, splits, {})
        texts: set[str] = set()
        for split in splits.values():
            texts.update(split["premise"], split["hypothesis"])
        words = {word for text in texts for word in bias_models.tokens(f"{text} {text.lower()}")}
        vectors = word_vectors.read_vectors(sources["glove"][0], words)
        return Dataset(self.name, splits, {}, word_vectors=vectors)

    def describe(self, dataset: Dataset) -> str:
        return console.table(pairs.summary(dataset))
