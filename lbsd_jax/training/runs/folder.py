"""The run folder: what is in it, and how it is read and written. No JAX."""

import contextlib
import dataclasses
import functools
import json
import os
import shlex
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from lbsd_jax import columns
from lbsd_jax.config import Config
from lbsd_jax.data.prepared import TrainStatistics
from lbsd_jax.errors import UserError
from lbsd_jax.io import storage
from lbsd_jax.io.paths import local
from lbsd_jax.scoring.outcomes import Scorer
from lbsd_jax.training.runs import migrate
from lbsd_jax.training.runs.identity import RunIdentity, differences
from lbsd_jax.training.runs.scores import Scored, ScoreFiles, variant_flags

FORMAT = 1
STUDY_FORMAT = 1
SELECTIONS = {
    "last": "the last",
    "holdout": "the best on the holdout, whose score is therefore a little high",
    "reweighted_holdout": "the best on the reweighted holdout",
    "val": "the best on val, whose score is therefore a little high",
    "test_holdout": "the best on 10% of test, which is left out of the test score",
}


def _from_recipes(config: Config, typed: Config) -> dict[str, Any]:
    """Returns the settings and options of `config` that the user did not type."""
    filled = {
        name: value
        for name, value in dataclasses.asdict(config).items()
        if value is not None and getattr(typed, name) is None and name != "workdir"
    }
    always_listed = migrate.first_options(config)
    for flag, value in config.options.items():
        if flag not in typed.options and flag not in always_listed:
            filled[flag] = value
    return filled


class RunFolder:
    """The files of one run, which need not exist yet."""

    def __init__(self, path: str | Path) -> None:
        self.path = local(path).absolute()
        self.checkpoints = self.path / "checkpoints"
        self.teacher = self.path / "teacher"
        self.scores = ScoreFiles(self.path, f"run `lbsd evaluate {shlex.quote(str(self))}`")

    def __str__(self) -> str:
        return str(self.path)

    @property
    def exists(self) -> bool:
        return (self.path / "run.json").exists()

    @property
    def finished(self) -> bool:
        return self.scores.results_file.exists()

    @property
    def writable(self) -> bool:
        inside = (self.path / name for name in ("", ".lock", "predictions", "details", "variants"))
        return all(os.access(path, os.W_OK) for path in inside if path.exists())

    def _command(self, workdir: str) -> str:
        flags = f"--flagfile={self.path / 'config.flags'}", f"--workdir={workdir}"
        return f"`python -m experiments.custom {shlex.join(flags)}`"

    @property
    def how_to_repeat(self) -> str:
        return f"train it again with {self._command(f'{self}-again')}"

    # What the run is.

    @functools.cached_property
    def record(self) -> dict[str, Any]:
        """The contents of run.json: the settings, the fingerprints, and what made the run."""
        if not self.exists:
            raise UserError(f"{self} is not a run folder: it has no run.json. Check the path.")
        with storage.mended_by(self.how_to_repeat):
            return migrate.upgrade_record(storage.read_versioned(self.path / "run.json", FORMAT))

    @property
    def config(self) -> Config:
        return Config(**self.record["config"] | {"workdir": str(self.path)})

    @property
    def identity(self) -> RunIdentity:
        entries = {name: self.record[name] for name in ("inputs", "teacher", "defaults", "weights")}
        return RunIdentity(self.config, **entries)

    def recipe(self) -> dict[str, Any]:
        """Returns the values that recipes gave the run, which it keeps whatever they say today."""
        return self.record["recipe"] if self.exists else {}

    def _copies(self) -> list[Path]:
        names = [Path(path).name for path in self.record["config"]["imports"]]
        return [self.path / "methods" / str(number) / name for number, name in enumerate(names)]

    def imported_files(self) -> list[Path]:
        """Returns the copies of the user's files that define the students and their backbone."""
        return migrate.used_copies(self._copies(), self.record["inputs"])

    def statistics(self) -> TrainStatistics:
        """Returns the vocabularies and priors that were counted on the training split."""
        with storage.mended_by(self.how_to_repeat):
            vocabulary = storage.read_versioned(self.path / "vocabulary.json", FORMAT)
            del vocabulary["format"]
            arrays = columns.load(self.path / "priors.npz")
        return TrainStatistics(migrate.upgrade_vocabulary(vocabulary), arrays)

    # Training.

    @contextlib.contextmanager
    def claimed(self, *, wait: bool = False) -> Iterator[None]:
        """Keeps other processes out. Refuses a folder that holds something else than a run."""
        if self.path.exists() and not self.exists:
            entries = self.path.iterdir() if self.path.is_dir() else [self.path]
            if any(not path.name.startswith(".") and path != self.teacher for path in entries):
                raise UserError(f"{self} holds other files than a run. Choose another --workdir.")
        busy = f"Another process is using {self}. Wait for it, or choose another --workdir."
        with storage.locked(self.path / ".lock", refusal=None if wait else busy):
            for draft in self.path.glob("**/.*.*.[0-9]*.draft"):  # What a killed process left.
                draft.unlink()
            yield

    def check_same(self, now: RunIdentity) -> None:
        """Refuses to continue a run with other settings, data or code."""
        before = self.identity
        other_settings = before.other_settings(now)
        other_inputs = differences(before.inputs, now.inputs) + before.other_weights(now)
        if not (other_settings or other_inputs):
            return
        if other_settings:
            remedy = f"continue it with {self._command(str(self))}"
        else:
            remedy = "bring back the data and files that it began with"
        raise UserError(
            f"{self} holds a different run:\n  "
            + "\n  ".join(other_settings + other_inputs)
            + f"\nChoose another --workdir, or {remedy}."
        )

    def begin(
        self, identity: RunIdentity, typed: Config, statistics: TrainStatistics, made_by: Any
    ) -> None:
        """Writes all that a run needs besides weights. A repeat after a crash is harmless."""
        config = identity.config
        earlier: dict[str, Any] = {"recipe": {}, "weights": None, "made_by": []}
        earlier_copies = []
        if self.exists:
            earlier, earlier_copies = self.record, self._copies()
            if self.config.epochs != config.epochs:
                self._remove_variants()  # More training outdates every score.
            else:
                migrate.rescue_variant(self.scores, self.config, self.variant)
        self.scores.clear()
        settings = dataclasses.asdict(config)
        del settings["workdir"]  # The folder may move.
        self.record = {
            "format": FORMAT,
            "config": settings,
            "recipe": earlier["recipe"] | _from_recipes(config, typed),
            "inputs": identity.inputs,
            "teacher": identity.teacher,
            "defaults": identity.defaults,
            "weights": identity.weights or earlier["weights"],
            "made_by": [*earlier["made_by"], made_by],
        }
        storage.write_json(self.path / "run.json", self.record)
        storage.write_text(self.path / "config.flags", config.to_flags())
        vocabulary = {"format": FORMAT, **statistics.vocabulary}
        storage.write_json(self.path / "vocabulary.json", vocabulary)
        columns.save(self.path / "priors.npz", statistics.arrays)
        sources = [Path(path) for path in config.imports]
        texts = [source.read_bytes() for source in sources]  # First, since a source may be a copy.
        for path, text in zip(self._copies(), texts, strict=True):
            with storage.replacing(path) as copy:
                copy.write(text)
        for path in set(earlier_copies).difference(self._copies(), sources):
            path.unlink(missing_ok=True)

    def write_metrics(self, history: Sequence[Mapping[str, Any]]) -> None:
        lines = "".join(json.dumps(epoch) + "\n" for epoch in history)
        storage.write_text(self.path / "metrics.jsonl", lines)

    def metrics(self) -> list[dict[str, Any]]:
        """Returns an entry for each finished epoch."""
        path = self.path / "metrics.jsonl"
        if not path.exists():
            return []
        try:
            return [json.loads(line) for line in path.read_bytes().splitlines()]
        except ValueError as error:
            raise storage.Damaged(path, error, self.how_to_repeat) from error

    # Scores.

    def results(self) -> dict[str, Any]:
        """Returns the contents of results.json. Refuses an unfinished run."""
        if self.record and not self.finished:
            raise UserError(f"{self} is unfinished. Run its command again to finish it.")
        return self.scores.results()

    def explained_results(self) -> dict[str, Any]:
        """Returns the results, with their features, variant and collapse even if not stored."""
        results = self.results()
        return migrate.upgrade_results(results, self.scores, self.config, self.record["inputs"])

    def predicted_splits(self) -> list[str]:
        return sorted(path.stem for path in self.path.glob("details/*.npz"))

    def changes_in(self, results: Mapping[str, Any]) -> dict[str, Any]:
        """Returns the settings behind these results that differ from the run's."""
        return migrate.variant_of(results, self.config)

    def variant(self, changes: Mapping[str, Any]) -> ScoreFiles:
        """Returns the files of the run's scoring under changed settings."""
        return self._variant_called(",".join(variant_flags(changes)))

    def _variant_called(self, name: str) -> ScoreFiles:
        command = ["lbsd", "evaluate", str(self), *(f"--{flag}" for flag in name.split(","))]
        return ScoreFiles(self.path / "variants" / name, f"run `{shlex.join(command)}`")

    def variants(self) -> list[ScoreFiles]:
        return [
            self._variant_called(path.parent.name)
            for setting in ("logit_adjustment", "estimate_priors")
            for path in sorted(self.path.glob(f"variants/{setting}=*/results.json"))
        ]

    def _remove_variants(self) -> None:
        for variant in self.variants():
            variant.clear()
            with contextlib.suppress(OSError):  # It stays if it holds a file of the user's.
                variant.path.rmdir()
                variant.path.parent.rmdir()

    def finish(
        self, results: Mapping[str, Any], scored: Mapping[str, Scored], scorer: Scorer
    ) -> None:
        """Saves the run's results, or a variant beside them."""
        if "variant" in results:
            self.variant(results["variant"]).write(results, scored, scorer)
        else:
            migrate.rescue_variant(self.scores, self.config, self.variant)
            self.scores.write(results, scored, scorer)
