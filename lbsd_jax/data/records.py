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


_LISTS = {"[]": np.str_, "#": np.int64}


class _Builder(tfds.core.GeneratorBasedBuilder, skip_registration=True):  # type: ignore[call-arg]
    VERSION = tfds.core.Version(prepared.TFDS_VERSION)
    fields: ClassVar[dict[str, Any]]  # Each column's type if it is a list; None for one text.
    read: Callable[[], dict[str, Columns]]

    def _info(self) -> tfds.core.DatasetInfo:
        features = {
            name: tfds.features.Tensor(shape=(None,), dtype=dtype)
            if dtype
            else tfds.features.Text()
            for name, dtype in self.fields.items()
        }
        layout = tfds.features.FeaturesDict(features)
        return tfds.core.DatasetInfo(builder=self, features=layout, disable_shuffling=True)

    def _split_generators(self, dl_manager: tfds.download.DownloadManager) -> dict[str, Any]:
        return {name: self._generate_examples(name, split) for name, split in self.read().items()}

    def _generate_examples(self, name: str, split: Columns) -> Iterator[tuple[int, dict[str, Any]]]:
        def cell(key: str, row: int) -> Any:
            if not (dtype := self.fields[key]):
                return split[key][row] if key in split else ""
            items = [x for x in (split[key][row] if key in split else ()) if x not in (None, -1)]
            return np.array(items, object if dtype is np.str_ else dtype)

        rows = range(columns.length(split))
        for row in console.progress(f"writing {name}", iterable=rows, unit=" questions"):
            yield row, {key: cell(key, row) for key in self.fields}


def build(name: str, fields: str, read: Callable[[], dict[str, Columns]], folder: Path) -> None:
    """Has TFDS read the splits, and write their records straight into `folder`."""
    kinds = {f.rstrip("[]#"): _LISTS.get(f[len(f.rstrip("[]#")) :]) for f in fields.split()}
    audibly = contextlib.redirect_stdout(sys.stdout)

    def splits(builder: _Builder) -> dict[str, Columns]:
        with audibly:  # Only TFDS's own lines are hidden.
            return read()

    own = {"name": name, "fields": kinds, "read": splits, "__module__": __name__}
    kind = type(name, (_Builder,), own, skip_registration=True)
    offline = tfds.download.DownloadConfig(try_download_gcs=False)
    logging.getLogger("absl").setLevel(logging.ERROR)
    tfds.disable_progress_bar()
    with plainly_named(folder) as plain, contextlib.redirect_stdout(io.StringIO()):
        builder = kind(data_dir=plain / ".tfds", file_format=FILE_FORMAT)
        builder.download_and_prepare(download_config=offline)
        for file in Path(builder.data_dir).iterdir():
            file.rename(folder / file.name)
    shutil.rmtree(folder / ".tfds")
