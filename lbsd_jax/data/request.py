"""The arguments of `lbsd prepare` and `lbsd features`, and of every command that reads tables."""

import dataclasses
import functools
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal

from lbsd_jax.config import Data, parse_settings, setting
from lbsd_jax.errors import UserError, some
from lbsd_jax.io import download, files, parquet
from lbsd_jax.io.cells import Renames
from lbsd_jax.io.download import Remote

Paths = tuple[str, ...]
DEFAULT_MODEL = "facebook/dinov2-small"
Axes = Literal["regions,size", "size,regions", "size,height,width", "height,width,size"]


@dataclasses.dataclass(frozen=True, kw_only=True)
class Reading:
    columns: tuple[str, ...] = setting(
        (), "Your column names, as in question=Frage,answer=label.text.", adds=True
    )
    encoding: str | None = setting(None, "That of text files which are not UTF-8, such as cp1251.")

    @functools.cached_property
    def renames(self) -> Renames:
        return Renames(self.columns)


@dataclasses.dataclass(frozen=True)
class FeatureOptions:
    model: str = setting(DEFAULT_MODEL, "For photographs: a DINOv2 or SigLIP 2, by name or folder.")
    pixels: int = setting(168, "The side of the square that a photograph is resized to.")
    grid: int = setting(6, "A photograph becomes grid x grid regions.")
    axes: Axes | None = setting(None, "One image's features, if their file does not show it.")
    skip_bad_rows: bool = setting(False, "Pass over damaged rows or pictures, with a warning.")
    imports: Paths = setting((), "A Python file with your own extractor.", repeats=True)
    options: Mapping[str, Any] | None = None  # That extractor's, as "NAME.OPTION".


@dataclasses.dataclass(frozen=True, kw_only=True)
class Request(FeatureOptions, Reading):
    name: str = ""  # The benchmark's.
    data_dir: Path = setting(None, "Where prepared data goes.")
    source: Paths = setting((), "A folder with the official files, zipped or not.", repeats=True)
    download: bool = setting(False, "Fetch the official files, and for VQA, GloVe.")
    mirror: str | None = setting(None, "Download from this URL, which has files of the same names.")
    train: Paths = setting((), "A table; or, given twice, questions and annotations.", repeats=True)
    val: Paths = setting((), "As --train: a validation split, for --select=val.", repeats=True)
    test: Paths = setting((), "As --train; SPLIT=FILE names one of several.", repeats=True)
    dataset: str | None = setting(None, "For custom: the data set's own name.")
    ood: tuple[str, ...] = setting((), "Test splits that are out of distribution.", adds=True)
    test_ids: str | None = setting(
        None, "VQA-CP's test ids, to rebuild it from VQA's files.", once=True
    )
    first_sentence_ids: str | None = setting(
        None, "SQuAD: the published dev ids with k = 1.", once=True
    )
    group: str | None = setting(None, "A column whose groups stay whole in holdout and resampling.")
    features: Paths = setting(
        (), "bottom_up, coco_photographs, coco_objects, or a path.", repeats=True
    )
    glove: str = setting(None, "Word vectors in GloVe's text format; empty for none.", once=True)
    skip_missing_images: bool = setting(False, "Drop questions whose image has no features.")
    replace: bool = setting(False, "Replace a data set that was prepared from other files.")

    def __post_init__(self) -> None:
        for field in dataclasses.fields(self):
            value = getattr(self, field.name)
            if "repeats" in field.metadata and isinstance(value, str | Path):
                object.__setattr__(self, field.name, [value])  # One path, whatever commas it has.
        parse_settings(self)

    @property
    def place(self) -> Data:
        return Data(data_dir=str(self.data_dir))

    def download_path(self, remote: Remote) -> Path:
        """Returns where a download is kept, or may be put by hand."""
        return self.data_dir / "downloads" / remote.name

    def lacking(self, remotes: list[Remote]) -> list[Remote]:
        return [remote for remote in remotes if not self.download_path(remote).exists()]

    def fetch(self, remote: Remote) -> Path:
        return download.download(remote, self.data_dir / "downloads", self.mirror)

    def folders(self, remotes: list[Remote]) -> list[Path]:
        """Returns where the official files are, after fetching them if that was asked for."""
        if not (self.source or self.download):
            raise UserError(f"`lbsd prepare {self.name}` needs --source=DIR or --download.")
        return [*map(Path, self.source)] or [*map(self.fetch, remotes)]

    def named_files(self, **paths: str | None) -> dict[str, list[files.Source]]:
        """Returns the files that were named one by one, by their roles."""
        return {role: [files.single(path)] for role, path in paths.items() if path}

    def tables(self, most: int, /, **paths: Paths) -> dict[str, list[files.Source]]:
        """Returns each split's files, of which it may have `most`. Shards count as one."""
        by_split = {split: parquet.sources_of(named) for split, named in paths.items() if named}
        remedy = "one table" if most == 1 else "one table, or its questions and its annotations"
        for split, tables in by_split.items():
            if len(tables) > most:
                raise UserError(f"{split} has {len(tables)} files ({some(tables)}). Give {remedy}.")
        return by_split
