"""TFDS builders for every data set. They work without TensorFlow and stay off the network."""

import abc
import contextlib
import importlib.util
import io
import logging
import shutil
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import tensorflow_datasets as tfds
from tensorflow_datasets.core import visibility
from tensorflow_datasets.core.utils import gcs_utils

from lbsd_jax import columns, console
from lbsd_jax.benchmarks import vqa_files as vqa_sources
from lbsd_jax.columns import Columns
from lbsd_jax.data import prepared
from lbsd_jax.tasks.nli import pairs as nli_files
from lbsd_jax.tasks.squad import questions as squad_files

gcs_utils._is_gcs_disabled = True  # Every builder's constructor would look itself up online.
visibility.set_availables([visibility.DatasetType.TFDS_PUBLIC])

# array_record exists only on Linux. TFDS reads either format without TensorFlow.
FILE_FORMAT = "array_record" if importlib.util.find_spec("array_record") else "parquet"


class _Builder(tfds.core.GeneratorBasedBuilder):
    """Reads its files from TFDS's manual folder, unless it is given the splits."""

    VERSION = tfds.core.Version(prepared.TFDS_VERSION)
    MANUAL_DOWNLOAD_INSTRUCTIONS = "Put the files there, or use `lbsd prepare`."
    TEXTS: ClassVar[tuple[str, ...]]
    TEXT_LISTS: ClassVar[tuple[str, ...]] = ()
    NUMBER_LISTS: ClassVar[tuple[str, ...]] = ()

    def __init__(self, *, splits: Mapping[str, Columns] | None = None, **options: Any) -> None:
        self._given = splits
        super().__init__(**{"file_format": FILE_FORMAT} | options)

    @abc.abstractmethod
    def read(self, folder: Path) -> Mapping[str, Columns]: ...

    def _info(self) -> tfds.core.DatasetInfo:
        features: dict[str, Any] = {name: tfds.features.Text() for name in self.TEXTS}
        for names, dtype in ((self.TEXT_LISTS, np.str_), (self.NUMBER_LISTS, np.int64)):
            features |= {name: tfds.features.Tensor(shape=(None,), dtype=dtype) for name in names}
        return tfds.core.DatasetInfo(
            builder=self,
            description=self.__doc__,
            features=tfds.features.FeaturesDict(features),
            disable_shuffling=True,
        )

    def _split_generators(self, dl_manager: tfds.download.DownloadManager) -> dict[str, Any]:
        splits = self._given or self.read(Path(dl_manager.manual_dir))
        return {name: self._generate_examples(name, split) for name, split in splits.items()}

    def _generate_examples(self, name: str, split: Columns) -> Iterator[tuple[int, dict[str, Any]]]:
        rows = range(columns.length(split))
        for row in console.progress(f"writing {name}", iterable=rows, unit=" questions"):
            example = {key: split[key][row] if key in split else "" for key in self.TEXTS}
            for key in self.TEXT_LISTS:
                cells = split[key][row] if key in split else ()
                example[key] = columns.texts(cell for cell in cells if cell is not None)
            for key in self.NUMBER_LISTS:
                numbers = split[key][row] if key in split else np.zeros(0)
                example[key] = numbers[numbers >= 0].astype(np.int64)
            yield row, example


class _Vqa(_Builder, skip_registration=True):  # type: ignore[call-arg]
    TEXTS = ("question_id", "image_id", "question", "question_type", "answer", "answer_type")
    TEXT_LISTS = ("answers",)

    def read(self, folder: Path) -> Mapping[str, Columns]:
        return vqa_sources.read(self.name, vqa_sources.find(self.name, [folder])).splits


class VqacpV2(_Vqa):
    """VQA-CP v2 (Agrawal et al., 2018): VQA v2, split so that answer priors change."""


class VqacpV1(_Vqa):
    """VQA-CP v1 (Agrawal et al., 2018): VQA v1, split so that answer priors change."""


class VqaV2(_Vqa):
    """VQA v2 (Goyal et al., 2017)."""


class Custom(_Vqa):
    """A user's own questions, from tables called `train` and `test`."""


class SquadV1(_Builder):
    """SQuAD 1.1 (Rajpurkar et al., 2016), with the sentence that holds each answer."""

    TEXTS = ("question_id", "title", "context", "question")
    TEXT_LISTS = ("answers",)
    NUMBER_LISTS = ("answer_starts", "sentences")

    def read(self, folder: Path) -> Mapping[str, Columns]:
        return squad_files.read(squad_files.find([folder])).splits


class Nli(_Builder):
    """MNLI (Williams et al., 2018), its hard sets, and HANS (McCoy et al., 2019)."""

    TEXTS = ("question_id", "pair_id", "premise", "hypothesis", "answer", "genre", "heuristic")

    def read(self, folder: Path) -> Mapping[str, Columns]:
        return nli_files.read(nli_files.find([folder])).splits


BUILDERS: dict[str, type[_Builder]] = {
    "vqacp_v2": VqacpV2,
    "vqacp_v1": VqacpV1,
    "vqa_v2": VqaV2,
    "custom": Custom,
    "squad": SquadV1,
    "nli": Nli,
}


def write_records(name: str, splits: Mapping[str, Columns], folder: Path) -> None:
    """Writes a data set's TFDS files straight into `folder`."""
    scratch = folder / ".tfds"
    builder = BUILDERS[name](splits=splits, data_dir=scratch)
    logging.getLogger("absl").setLevel(logging.ERROR)
    tfds.disable_progress_bar()
    with contextlib.redirect_stdout(io.StringIO()):
        builder.download_and_prepare(
            download_config=tfds.download.DownloadConfig(try_download_gcs=False)
        )
    for file in Path(builder.data_dir).iterdir():
        file.rename(folder / file.name)
    shutil.rmtree(scratch)
