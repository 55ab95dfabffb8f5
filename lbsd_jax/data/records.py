"""The TFDS builder that prepares a data set. It needs neither TensorFlow nor the network."""

import contextlib
import importlib.util
import io
import logging
import shutil
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import tensorflow_datasets as tfds
from tensorflow_datasets.core import visibility
from tensorflow_datasets.core.utils import gcs_utils

from lbsd_jax import columns, console
from lbsd_jax.columns import Columns
from lbsd_jax.data import prepared
from lbsd_jax.io.paths import plainly_named

gcs_utils._is_gcs_disabled = True  # Every builder's constructor would look itself up online.
visibility.set_availables([visibility.DatasetType.TFDS_PUBLIC])

# array_record exists only on Linux. TFDS reads either format without TensorFlow.
FILE_FORMAT = "array_record" if importlib.util.find_spec("array_record") else "parquet"


def _cell(split: Columns, field: str, row: int) -> Any:
    """Returns a text, or a list without its padding. Either is empty if the column is absent."""
    name = field.rstrip("[]#")
    cell = split[name][row] if name in split else ""
    if name == field:
        return cell
    items = [item for item in cell if item not in (None, -1)]
    return np.array(items, np.int64 if field.endswith("#") else object)


class _Builder(tfds.core.GeneratorBasedBuilder, skip_registration=True):  # type: ignore[call-arg]
    VERSION = tfds.core.Version(prepared.TFDS_VERSION)
    fields: ClassVar[list[str]]  # `[]` after a column's name marks texts, and `#` numbers.
    read: Callable[[], dict[str, Columns]]

    def _info(self) -> tfds.core.DatasetInfo:
        features: dict[str, Any] = {}
        for field in self.fields:
            name = field.rstrip("[]#")
            dtype = np.int64 if field.endswith("#") else np.str_
            listed = tfds.features.Tensor(shape=(None,), dtype=dtype)
            features[name] = tfds.features.Text() if name == field else listed
        layout = tfds.features.FeaturesDict(features)
        return tfds.core.DatasetInfo(builder=self, features=layout, disable_shuffling=True)

    def _split_generators(self, dl_manager: tfds.download.DownloadManager) -> dict[str, Any]:
        return {name: self._generate_examples(name, split) for name, split in self.read().items()}

    def _generate_examples(self, name: str, split: Columns) -> Iterator[tuple[int, dict[str, Any]]]:
        count = columns.length(split)
        for row in console.progress(f"writing {name}", iterable=range(count), unit=" questions"):
            yield row, {field.rstrip("[]#"): _cell(split, field, row) for field in self.fields}


def build(name: str, fields: str, read: Callable[[], dict[str, Columns]], folder: Path) -> None:
    """Has TFDS read the splits, and write their records straight into `folder`."""
    audibly = contextlib.redirect_stdout(sys.stdout)

    def splits(builder: _Builder) -> dict[str, Columns]:
        with audibly:  # Only TFDS's own lines are hidden.
            return read()

    attributes = {"name": name, "fields": fields.split(), "read": splits, "__module__": __name__}
    builder_class = type(name, (_Builder,), attributes, skip_registration=True)
    offline = tfds.download.DownloadConfig(try_download_gcs=False)
    logging.getLogger("absl").setLevel(logging.ERROR)
    tfds.disable_progress_bar()
    with plainly_named(folder) as plain, contextlib.redirect_stdout(io.StringIO()):
        builder = builder_class(data_dir=plain / ".tfds", file_format=FILE_FORMAT)
        builder.download_and_prepare(download_config=offline)
        for file in Path(builder.data_dir).iterdir():
            file.rename(folder / file.name)
    shutil.rmtree(folder / ".tfds")
