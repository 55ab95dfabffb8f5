"""SQuAD 1.1 (Rajpurkar et al., 2016) with position bias, on the schedule of Ko et al. (2020)."""

from typing import ClassVar

from lbsd_jax import console
from lbsd_jax.benchmarks.base import BENCHMARKS, Benchmark, Request, Sources
from lbsd_jax.data.prepared import Dataset
from lbsd_jax.data.text import squad as questions
from lbsd_jax.io.download import GITHUB, Remote

_SITE = ["https://rajpurkar.github.io/SQuAD-explorer/dataset"]
_KO = f"{GITHUB}/dmis-lab/position-bias/9ec305423c4ec7e4d8e3bbec1886144c4c0b32bb/dataset/squad"
_FILES = [Remote("train-v1.1.json", _SITE, 30e6, 100e6), Remote("dev-v1.1.json", _SITE, 5e6, 15e6)]
_FIRST_SENTENCE_IDS = Remote("valid_1st.p", [_KO], 0.4e6)


@BENCHMARKS.register("squad")
class SquadV1(Benchmark):
    task, roles = "squad", ("dev_id", "dev_ood")
    headline = "f1"
    asks = ("context", "question")
    tfds_name = "squad_v1"  # TFDS's catalogue has a `squad`.
    options: ClassVar = {"source", "train", "test", "first_sentence_ids", "columns"}
    columns = questions.NAMES
    fields = "question_id title context question answers[] answer_starts# sentences#"
    recipe: ClassVar = {
        "backbone": "bert",
        "optimizer": "adam",
        "learning_rate": 3e-5,
        "schedule": "linear",
        "clip_norm": 1.0,
        "epochs": 2,
        "batch_size": 12,
        "max_length": 384,
        "doc_stride": 128,
        "answer_sentence": 1,
    }

    def downloads(self, request: Request) -> list[Remote]:
        if request.source or (request.train and request.test):
            return []
        is_official_dev = not (request.test or request.first_sentence_ids)
        return [*_FILES, _FIRST_SENTENCE_IDS] if is_official_dev else _FILES

    def find(self, request: Request) -> Sources:
        sources = request.tables(1, train=request.train, dev=request.test)
        if len(sources) < 2:
            sources = questions.find(request.folders(_FILES)) | sources
        ids = request.first_sentence_ids
        if _FIRST_SENTENCE_IDS in self.downloads(request):
            ids = str(request.fetch(_FIRST_SENTENCE_IDS))
        return sources | request.named_files(first_sentence_ids=ids)

    def read(self, request: Request, sources: Sources) -> Dataset:
        return Dataset(self.name, questions.read(sources, request.renames), {})

    def describe(self, dataset: Dataset) -> str:
        return console.table(questions.summary(dataset))
