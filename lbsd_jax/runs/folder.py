"""The run folder: what is in it, and how it is read and written. No JAX."""

import contextlib
import dataclasses
import functools
import json
import os
import shlex
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from lbsd_jax import columns
from lbsd_jax.config import SETTINGS, Config
from lbsd_jax.data.prepared import TrainStatistics
from lbsd_jax.errors import UserError
from lbsd_jax.evaluation.outcomes import MAIN, Outcomes, Scorer
from lbsd_jax.io import storage
from lbsd_jax.io.paths import local
from lbsd_jax.runs.identity import RunIdentity, differences, first_options

FORMAT = 1
RESULTS_FORMAT = 1
STUDY_FORMAT = 1
# Sections of results.json that stand beside the scores, with their headings.
EXTRA_VIEWS = {
    "fused": "fused",
    "shuffled_images": "images shuffled",
    "estimated_priors": "priors from this split's inputs",
}
SELECTIONS = {
    "last": "the last",
    "holdout": "the best on the holdout, whose score is therefore a little high",
    "reweighted_holdout": "the best on the reweighted holdout",
    "val": "the best on val, whose score is therefore a little high",
    "test_holdout": "the best on 10% of test, which is left out of the test score",
}


class Scored(NamedTuple):
    outcomes: Outcomes
    examples: list[dict[str, Any]]  # A few questions with their attention, for the report.
    curves: Mapping[str, Mapping[float, dict[str, float]]] = {}  # Figures by model and adjustment.


class RunFolder:
    def __init__(self, path: str | Path) -> None:
        self.path = local(path).absolute()
        self.checkpoints = self.path / "checkpoints"
        self.teacher = self.path / "teacher"

    def __str__(self) -> str:
        return str(self.path)

    @property
    def exists(self) -> bool:
        return (self.path / "run.json").exists()

    @property
    def finished(self) -> bool:
        return (self.path / "results.json").exists()

    @property
    def writable(self) -> bool:
        inside = (self.path / name for name in ("", ".lock", "predictions", "details"))
        return all(os.access(path, os.W_OK) for path in inside if path.exists())

    def _command(self, workdir: str) -> str:
        flags = f"--flagfile={self.path / 'config.flags'}", f"--workdir={workdir}"
        return f"`python -m experiments.custom {shlex.join(flags)}`"

    @property
    def how_to_repeat(self) -> str:
        return f"train it again with {self._command(f'{self}-again')}"

    def _mending_results(self) -> Any:
        return storage.mended_by(f"run `lbsd evaluate {shlex.quote(str(self))}`")

    @functools.cached_property
    def record(self) -> dict[str, Any]:
        """The settings, the data's fingerprints, and what made the run."""
        if not self.exists:
            raise UserError(f"{self} is not a run folder: it has no run.json. Check the path.")
        with storage.mended_by(self.how_to_repeat):
            return storage.read_versioned(self.path / "run.json", FORMAT)

    @property
    def config(self) -> Config:
        return Config(**self._absent() | self.record["config"] | {"workdir": str(self.path)})

    @property
    def identity(self) -> RunIdentity:
        inputs, teacher, defaults = map(self.record.get, ("inputs", "teacher", "defaults"))
        return RunIdentity(self.config, inputs or {}, teacher, defaults or {})

    def _absent(self) -> dict[str, Any]:
        """Returns what the run meant by the settings that are newer than it is."""
        known = {"workdir", *self.record["config"]}
        return {k: field.metadata["absent"] for k, field in SETTINGS.items() if k not in known}

    def settled(self, first_recipe: Mapping[str, Any]) -> dict[str, Any]:
        """Returns what recipes gave the run, which it keeps whatever they say today."""
        if not self.exists:
            return {}
        # The first release did not record that, so its recipe's values count as given by it.
        guessed = {k: v for k, v in first_recipe.items() if self.record["config"][k] == v}
        return self._absent() | self.record.get("recipe", guessed)

    @contextlib.contextmanager
    def claimed(self, *, wait: bool = False) -> Iterator[None]:
        """Keeps other processes out. Refuses a folder that holds something else than a run."""
        if self.path.exists() and not self.exists:
            others = self.path.iterdir() if self.path.is_dir() else [self.path]
            if any(not p.name.startswith(".") and p != self.teacher for p in others):
                raise UserError(f"{self} holds other files than a run. Choose another --workdir.")
        busy = f"Another process is using {self}. Wait for it, or choose another --workdir."
        with storage.locked(self.path / ".lock", refusal=None if wait else busy):
            for draft in self.path.glob("**/.*.*.[0-9]*.draft"):  # What a killed process left.
                draft.unlink()
            yield

    def check_same(self, now: RunIdentity) -> None:
        """Refuses to continue a run with other settings, data or code."""
        before = self.identity
        settings, inputs = before.other_settings(now), differences(before.inputs, now.inputs)
        if settings or inputs:
            remedy = f"continue it with {self._command(str(self))}"
            remedy = remedy if settings else "bring back the data and files that it began with"
            raise UserError(
                f"{self} holds a different run:\n  "
                + "\n  ".join(settings + inputs)
                + f"\nChoose another --workdir, or {remedy}."
            )

    def _files_of(self, split: str) -> tuple[Path, Path, Path]:
        names = f"predictions/{split}.json", f"details/{split}.npz", f"details/{split}.json"
        return self.path / names[0], self.path / names[1], self.path / names[2]

    def begin(
        self, identity: RunIdentity, typed: Config, statistics: TrainStatistics, made_by: Any
    ) -> None:
        """Writes all that a run needs besides weights. A repeat after a crash is harmless."""
        (self.path / "results.json").unlink(missing_ok=True)  # More training outdates these.
        for own in [self._files_of(path.stem) for path in self.path.glob("details/*.npz")]:
            for path in own * all(map(Path.exists, own)):  # Any other file there is the user's.
                path.unlink()
        config, earlier = identity.config, self.record["made_by"] if self.exists else []
        settings = {k: v for k, v in dataclasses.asdict(config).items() if k != "workdir"}
        filled = {k: v for k, v in settings.items() if v is not None and getattr(typed, k) is None}
        filled |= {
            k: v
            for k, v in config.options.items()
            if k not in {**first_options(config), **typed.options}
        }
        self.record = {
            "format": FORMAT,
            "config": settings,
            "recipe": self.settled({}) | filled,
            "inputs": identity.inputs,
            "teacher": identity.teacher,
            "defaults": identity.defaults,
            "made_by": [*earlier, made_by],
        }
        storage.write_json(self.path / "run.json", self.record)
        storage.write_text(self.path / "config.flags", config.to_flags())
        vocabulary = {"format": FORMAT, **statistics.vocabulary}
        storage.write_json(self.path / "vocabulary.json", vocabulary)
        columns.save(self.path / "priors.npz", statistics.arrays)
        for number, source in enumerate(map(Path, config.imports)):
            with storage.replacing(self.path / "methods" / str(number) / source.name) as copy:
                copy.write(source.read_bytes())

    def imported_files(self) -> list[Path]:
        names = [Path(path).name for path in self.record["config"]["imports"]]
        return [self.path / "methods" / str(number) / name for number, name in enumerate(names)]

    def statistics(self) -> TrainStatistics:
        with storage.mended_by(self.how_to_repeat):
            vocabulary = storage.read_versioned(self.path / "vocabulary.json", FORMAT)
            del vocabulary["format"]
            return TrainStatistics(vocabulary, columns.load(self.path / "priors.npz"))

    def write_metrics(self, history: Sequence[Mapping[str, Any]]) -> None:
        lines = "".join(json.dumps(epoch) + "\n" for epoch in history)
        storage.write_text(self.path / "metrics.jsonl", lines)

    def metrics(self) -> list[dict[str, Any]]:
        path = self.path / "metrics.jsonl"
        try:
            return list(map(json.loads, path.read_bytes().splitlines())) if path.exists() else []
        except ValueError as error:
            raise storage.Damaged(path, error, self.how_to_repeat) from error

    def finish(
        self, results: Mapping[str, Any], scored: Mapping[str, Scored], scorer: Scorer
    ) -> None:
        for split, (outcomes, examples, _) in scored.items():
            predictions, details, illustrated = self._files_of(split)
            submission = scorer.submission(outcomes.questions, outcomes.answers[MAIN])
            storage.write_json(predictions, submission, indent=None)
            columns.save(details, outcomes.as_columns())
            storage.write_json(illustrated, {"format": FORMAT, "examples": examples}, indent=None)
        storage.write_json(self.path / "results.json", results)  # Last: it marks the run finished.

    def results(self) -> dict[str, Any]:
        if self.record and not self.finished:
            raise UserError(f"{self} is unfinished. Run its command again to finish it.")
        with self._mending_results():
            return storage.read_versioned(self.path / "results.json", RESULTS_FORMAT)

    def predicted_splits(self) -> list[str]:
        return sorted(path.stem for path in self.path.glob("details/*.npz"))

    def outcomes(self, split: str) -> Outcomes:
        with self._mending_results():
            return Outcomes.from_columns(columns.load(self._files_of(split)[1]))

    def examples(self, split: str) -> list[dict[str, Any]]:
        with self._mending_results():
            return storage.read_versioned(self._files_of(split)[2], FORMAT)["examples"]
