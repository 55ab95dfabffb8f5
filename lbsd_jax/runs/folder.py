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
from lbsd_jax.config import SETTINGS, Config
from lbsd_jax.data.prepared import TrainStatistics
from lbsd_jax.errors import UserError
from lbsd_jax.evaluation import collapse
from lbsd_jax.evaluation.outcomes import Outcomes, Scorer
from lbsd_jax.io import storage
from lbsd_jax.io.paths import local
from lbsd_jax.runs.identity import RunIdentity, differences, first_options
from lbsd_jax.runs.scores import Scored, ScoreFiles, features_in_words, variant_flags

FORMAT = 1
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


class RunFolder:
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
        weights = self.record.get("weights")
        return RunIdentity(self.config, inputs or {}, teacher, defaults or {}, weights)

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
        inputs += before.other_weights(now)
        if settings or inputs:
            remedy = f"continue it with {self._command(str(self))}"
            remedy = remedy if settings else "bring back the data and files that it began with"
            raise UserError(
                f"{self} holds a different run:\n  "
                + "\n  ".join(settings + inputs)
                + f"\nChoose another --workdir, or {remedy}."
            )

    def begin(
        self, identity: RunIdentity, typed: Config, statistics: TrainStatistics, made_by: Any
    ) -> None:
        """Writes all that a run needs besides weights. A repeat after a crash is harmless."""
        if self.exists and self.config.epochs != identity.config.epochs:
            self._remove_variants()  # More training outdates every score.
        elif self.exists:
            self._rescue_variant()
        self.scores.clear()
        earlier_copies = self._copies() if self.exists else []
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
            "weights": identity.weights or (self.identity.weights if self.exists else None),
            "made_by": [*earlier, made_by],
        }
        storage.write_json(self.path / "run.json", self.record)
        storage.write_text(self.path / "config.flags", config.to_flags())
        vocabulary = {"format": FORMAT, **statistics.vocabulary}
        storage.write_json(self.path / "vocabulary.json", vocabulary)
        columns.save(self.path / "priors.npz", statistics.arrays)
        sources = list(map(Path, config.imports))
        texts = [source.read_bytes() for source in sources]
        for path, text in zip(self._copies(), texts, strict=True):
            with storage.replacing(path) as copy:
                copy.write(text)
        for path in set(earlier_copies).difference(self._copies(), sources):
            path.unlink(missing_ok=True)

    def _copies(self) -> list[Path]:
        names = [Path(path).name for path in self.record["config"]["imports"]]
        return [self.path / "methods" / str(number) / name for number, name in enumerate(names)]

    def imported_files(self) -> list[Path]:
        """Returns the copies of the user's files that define the students and their backbone.

        Earlier releases copied every imported file. The code's fingerprints tell which were used.
        """
        inputs = self.identity.inputs
        needed = {inputs[name] for name in inputs if name.startswith("the code of ")}
        copies = filter(Path.is_file, self._copies())
        by_code = {storage.digest(p.read_bytes().decode("utf-8", "replace")): p for p in copies}
        if needed <= by_code.keys():
            return [path for code, path in by_code.items() if code in needed]
        return self._copies()  # One of them takes its class from a module that it imports.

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

    def results(self) -> dict[str, Any]:
        if self.record and not self.finished:
            raise UserError(f"{self} is unfinished. Run its command again to finish it.")
        return self.scores.results()

    def predicted_splits(self) -> list[str]:
        return sorted(path.stem for path in self.path.glob("details/*.npz"))

    def outcomes(self, split: str) -> Outcomes:
        return self.scores.outcomes(split)

    def explained_results(self) -> dict[str, Any]:
        """Returns the results, with what earlier releases did not yet write into them."""
        results = self.results()
        if extractor := self.identity.inputs.get("extractor"):
            results["features"] = features_in_words(extractor)
        if changes := self.changes_in(results):
            results["variant"] = changes
        with contextlib.suppress(storage.Damaged):  # The scores can be shown without the details.
            results |= collapse.diagnose({s: self.outcomes(s) for s in results["scores"]})
        return results

    def changes_in(self, results: Mapping[str, Any]) -> dict[str, Any]:
        """Returns the settings behind these results that are not the run's own.

        In an earlier release, `evaluate` wrote such results over the run's, and did not mark them.
        """
        if "variant" in results:
            return results["variant"]
        config = self.config
        changes: dict[str, Any] = {}
        if results.get("logit_adjustment", config.logit_adjustment) != config.logit_adjustment:
            changes["logit_adjustment"] = results["logit_adjustment"]
        if "estimated_priors" in results and not config.estimate_priors:
            changes["estimate_priors"] = True
        return changes

    def variant(self, changes: Mapping[str, Any]) -> ScoreFiles:
        return self._variant_called(",".join(variant_flags(changes)))

    def _variant_called(self, name: str) -> ScoreFiles:
        command = ["lbsd", "evaluate", str(self), *(f"--{flag}" for flag in name.split(","))]
        return ScoreFiles(self.path / "variants" / name, f"run `{shlex.join(command)}`")

    def variants(self) -> list[ScoreFiles]:
        names = [
            path.parent.name
            for setting in ("logit_adjustment", "estimate_priors")
            for path in sorted(self.path.glob(f"variants/{setting}=*/results.json"))
        ]
        return list(map(self._variant_called, names))

    def _remove_variants(self) -> None:
        for variant in self.variants():
            variant.clear()
            with contextlib.suppress(OSError):  # It stays if it holds a file of the user's.
                variant.path.rmdir()
                variant.path.parent.rmdir()

    def _rescue_variant(self) -> None:
        """Saves, under its own name, a variant that an earlier release wrote over the results."""
        with contextlib.suppress(storage.Damaged):
            results = self.scores.results()
            if changes := self.changes_in(results):
                self.scores.copy_to(self.variant(changes), results | {"variant": changes})

    def finish(
        self, results: Mapping[str, Any], scored: Mapping[str, Scored], scorer: Scorer
    ) -> None:
        """Saves the run's own results, or a variant beside them."""
        if "variant" in results:
            self.variant(results["variant"]).write(results, scored, scorer)
        else:
            self._rescue_variant()
            self.scores.write(results, scored, scorer)
