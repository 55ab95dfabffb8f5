"""One scoring of a run on disk: results.json, the predictions, and each question's details.

A run's own scoring lies in its folder. A variant, which is the same weights scored with other
settings, has the same files in `variants/NAME/`.
"""

import contextlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from lbsd_jax import columns
from lbsd_jax.io import storage
from lbsd_jax.scoring.outcomes import MAIN, Outcomes, Scorer

RESULTS_FORMAT = 1
_EXAMPLES_FORMAT = 1


class Scored(NamedTuple):
    outcomes: Outcomes
    examples: list[dict[str, Any]]  # A few questions with their attention, for the report.
    curves: Mapping[str, Mapping[float, dict[str, float]]] = {}  # Figures by model and adjustment.


def variant_flags(changes: Mapping[str, Any]) -> list[str]:
    """Returns each changed setting as `logit_adjustment=1`."""
    return [f"{name}={str(value).lower().removesuffix('.0')}" for name, value in changes.items()]


def variant_remark(changes: Mapping[str, Any]) -> str:
    """Returns what follows a variant's name in a table."""
    return f" [evaluated with {', '.join(variant_flags(changes))}]" if changes else ""


def features_in_words(extractor: Mapping[str, Any]) -> str:
    """Returns what a VQA run saw in the place of the pictures."""
    if extractor["kind"] == "imported":
        return "imported from files"
    if extractor["kind"] == "objects":
        return "annotated objects, not a detector's"
    return f"a grid from the extractor {extractor['kind']}, not a detector's"


class ScoreFiles:
    def __init__(self, path: Path, remedy: str) -> None:
        self.path, self._remedy = path, remedy  # That says how the files can be made again.
        self.results_file = path / "results.json"

    def _files_of(self, split: str) -> tuple[Path, Path, Path]:
        names = f"predictions/{split}.json", f"details/{split}.npz", f"details/{split}.json"
        return self.path / names[0], self.path / names[1], self.path / names[2]

    def _split_files(self) -> list[Path]:
        """Returns the files of each whole split. Any other file in those folders is the user's."""
        splits = [self._files_of(path.stem) for path in self.path.glob("details/*.npz")]
        return [path for files in splits if all(map(Path.exists, files)) for path in files]

    def write(
        self, results: Mapping[str, Any], scored: Mapping[str, Scored], scorer: Scorer
    ) -> None:
        """Saves each split's predictions and details, and then the results."""
        for split, (outcomes, examples, _) in scored.items():
            predictions, details, illustrated = self._files_of(split)
            submission = scorer.submission(outcomes.questions, outcomes.answers[MAIN])
            storage.write_json(predictions, submission, indent=None)
            columns.save(details, outcomes.as_columns())
            shown = {"format": _EXAMPLES_FORMAT, "examples": examples}
            storage.write_json(illustrated, shown, indent=None)
        storage.write_json(self.results_file, results)  # Last: it marks the scoring as whole.

    def copy_to(self, target: "ScoreFiles", results: Mapping[str, Any]) -> None:
        """Copies the predictions and details, and gives the copy these results."""
        for path in self._split_files():
            copy = target.path / path.relative_to(self.path)
            if path.suffix == ".npz":  # Through `Outcomes`, which drops the user's columns.
                columns.save(copy, self.outcomes(path.stem).as_columns())
            else:
                with storage.replacing(copy) as file:
                    file.write(path.read_bytes())
        storage.write_json(target.results_file, results)

    def clear(self) -> None:
        """Removes the scoring's files, and none of the user's."""
        self.results_file.unlink(missing_ok=True)
        for path in self._split_files():
            path.unlink()
        for name in ("predictions", "details"):
            with contextlib.suppress(OSError):  # It stays if it holds a file of the user's.
                (self.path / name).rmdir()

    def results(self) -> dict[str, Any]:
        with storage.mended_by(self._remedy):
            return storage.read_versioned(self.results_file, RESULTS_FORMAT)

    def outcomes(self, split: str) -> Outcomes:
        with storage.mended_by(self._remedy):
            return Outcomes.from_columns(columns.load(self._files_of(split)[1]))

    def examples(self, split: str) -> list[dict[str, Any]]:
        with storage.mended_by(self._remedy):
            return storage.read_versioned(self._files_of(split)[2], _EXAMPLES_FORMAT)["examples"]
