"""The TFDS builder that prepares a data set. It needs neither TensorFlow nor the network."""

import contextlib
import functools
import importlib.util
import io
import logging
import shutil
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import tensorflow_datasets as tfds
from tensorflow_datasets.core import file_adapters, visibility
from tensorflow_datasets.core.utils import gcs_utils
from tensorflow_datasets.proto import tf_example_pb2

from lbsd_jax import columns, console
from lbsd_jax.columns import Columns
from lbsd_jax.data import prepared
from lbsd_jax.io.paths import plainly_named

gcs_utils._is_gcs_disabled = True  # Every builder's constructor would look itself up online.
visibility.set_availables([visibility.DatasetType.TFDS_PUBLIC])

# array_record exists only on Linux. TFDS reads either format without TensorFlow.
FILE_FORMAT = "array_record" if importlib.util.find_spec("array_record") else "parquet"


def _serialized(field: str, cell: Any) -> bytes:
    """Returns a tf.Example of one feature: a text, or a list without its padding."""
    name = field.rstrip("[]#")
    items = [cell] if name == field else [item for item in cell if item not in (None, -1)]
    example = tf_example_pb2.Example()
    feature = example.features.feature[name]
    if field.endswith("#"):
        feature.int64_list.value[:] = items
    else:
        feature.bytes_list.value[:] = [item.encode() for item in items]
    return example.SerializeToString()


def _records(split: Columns, fields: list[str]) -> list[bytes]:
    """Returns each row as a tf.Example. A field is empty if its column is absent.

    Protocol buffers merge when they are joined, so each distinct cell is serialised only once.
    """
    by_field = []
    for field in fields:
        cells = split.get(field.rstrip("[]#"), np.full(columns.length(split), "", object))
        if cells.ndim == 2:
            cells = columns.texts(map(tuple, cells.tolist()))
        by_field.append(columns.mapped(functools.partial(_serialized, field), cells))
    return [b"".join(parts) for parts in zip(*by_field, strict=True)]


class _Builder(tfds.core.dataset_builder.FileReaderBuilder, skip_registration=True):  # type: ignore[call-arg]
    VERSION = tfds.core.Version(prepared.TFDS_VERSION)
    fields: ClassVar[list[str]]  # `[]` after a column's name marks texts, and `#` numbers.
    splits: ClassVar[dict[str, Columns]]

    def _info(self) -> tfds.core.DatasetInfo:
        features: dict[str, Any] = {}
        for field in self.fields:
            name = field.rstrip("[]#")
            dtype = np.int64 if field.endswith("#") else np.str_
            listed = tfds.features.Tensor(shape=(None,), dtype=dtype)
            features[name] = tfds.features.Text() if name == field else listed
        layout = tfds.features.FeaturesDict(features)
        return tfds.core.DatasetInfo(builder=self, features=layout, disable_shuffling=True)

    def _download_and_prepare(self, dl_manager: Any, download_config: Any) -> None:
        """Writes each split as one file. TFDS's generator would take five times as long."""
        adapter, written = file_adapters.ADAPTER_FOR_FORMAT[self.info.file_format], []
        for name, split in self.splits.items():
            records, template = _records(split, self.fields), self._get_filename_template(name)
            counted = console.progress(f"writing {name}", iterable=records, unit=" questions")
            path = template.sharded_filepath(shard_index=0, num_shards=1)
            adapter.write_examples(path, enumerate(counted))
            size = sum(map(len, records))
            written.append(tfds.core.SplitInfo(name, [len(records)], size, template))
        self.info.set_splits(tfds.core.SplitDict(written))


def build(name: str, fields: str, splits: dict[str, Columns], folder: Path) -> None:
    """Has TFDS write the splits' records straight into `folder`."""
    attributes = {"name": name, "fields": fields.split(), "splits": splits, "__module__": __name__}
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
