"""SQuAD 1.1 (Rajpurkar et al., 2016) with position bias, on the schedule of Ko et al. (2020)."""

from typing import ClassVar

from lbsd_jax import console
from lbsd_jax.benchmarks.base import BENCHMARKS, Benchmark, Request, Sources
from lbsd_jax.data.prepared import Dataset
from lbsd_jax.data.text import squad as questions


@BENCHMARKS.register("squad")
class SquadV1(Benchmark):
    experiment = "squad"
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

    def find(self, request: Request) -> Sources:
        sources = request.tables(1, train=request.train, dev=request.test)
        if len(sources) < 2:
            sources = questions.find(request.folders(questions.URLS)) | sources
        return sources | request.named_files(first_sentence_ids=request.first_sentence_ids)

    def read(self, request: Request, sources: Sources) -> Dataset:
        return Dataset(self.name, questions.read(sources, request.renames), {})

    def describe(self, dataset: Dataset) -> str:
        return console.table(questions.summary(dataset))
