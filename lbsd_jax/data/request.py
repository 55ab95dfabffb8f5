"""The arguments of `lbsd prepare` and `lbsd features`."""

import dataclasses
from pathlib import Path

from lbsd_jax.config import Data, setting
from lbsd_jax.errors import UserError
from lbsd_jax.io import download, files, tables

Paths = tuple[str, ...]
DEFAULT_MODEL = "facebook/dinov2-small"
COLUMNS = "Your column names, as in question=Frage,image_id=Bild."


@dataclasses.dataclass(frozen=True)
class FeatureOptions:
    model: str = setting(DEFAULT_MODEL, "For photographs: a DINOv2 or SigLIP 2, by name or folder.")
    pixels: int = setting(168, "The side of the square that a photograph is resized to.")
    grid: int = setting(6, "A photograph becomes grid x grid regions.")
    skip_bad_rows: bool = setting(False, "Pass over damaged rows or pictures, with a warning.")


@dataclasses.dataclass(frozen=True, kw_only=True)
class Request(FeatureOptions):
    name: str
    data_dir: Path = setting(None, "Where prepared data goes.")
    source: Paths = setting((), "A folder with the official files, zipped or not.", repeats=True)
    download: bool = setting(False, "Fetch the official files, and for VQA, GloVe.")
    mirror: str | None = setting(None, "Download from this URL, which has files of the same names.")
    train: Paths = setting((), "A table; or, given twice, questions and annotations.", repeats=True)
    test: Paths = setting((), "As --train. Its questions may lack answers.", repeats=True)
    test_ids: str | None = setting(None, "VQA-CP's test ids, to rebuild it from VQA's files.")
    first_sentence_ids: str | None = setting(None, "SQuAD: the published dev ids with k = 1.")
    columns: tuple[str, ...] = setting((), COLUMNS)
    group: str | None = setting(None, "A column whose groups stay whole in holdout and resampling.")
    features: Paths = setting((), "A store, or what `lbsd features` takes.", repeats=True)
    glove: str = setting(None, "Word vectors in GloVe's text format; empty for none.")
    skip_missing_images: bool = setting(False, "Drop questions whose image has no features.")

    @property
    def renames(self) -> dict[str, str]:
        return tables.parse_renames(self.columns)

    @property
    def place(self) -> Data:
        return Data(data_dir=str(self.data_dir))

    def fetch(self, url: str) -> Path:
        return download.download(url, self.data_dir / "downloads", self.mirror)

    def folders(self, urls: list[str]) -> list[Path]:
        """Returns where the official files are, after fetching them if that was asked for."""
        if not (self.source or self.download):
            raise UserError(f"`lbsd prepare {self.name}` needs --source=DIR or --download.")
        return [*map(Path, self.source)] or [*map(self.fetch, urls)]

    def given(self, **paths: str | tuple[str, ...] | None) -> dict[str, list[files.Source]]:
        """Returns the files that were named one by one, by their roles."""
        listed = {role: (p,) if isinstance(p, str) else p for role, p in paths.items() if p}
        return {role: list(map(files.single, found)) for role, found in listed.items()}
