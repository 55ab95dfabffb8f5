"""`train` and `load`, and the `Run` that both return."""

import contextlib
import functools
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from lbsd_jax import console
from lbsd_jax.config import Config
from lbsd_jax.errors import UserError
from lbsd_jax.inference.answerer import Answerer, dataset_of, spec_of
from lbsd_jax.inference.ask import Answer, ask, picture_of
from lbsd_jax.inference.exported import ExportedFolder, is_export
from lbsd_jax.inference.predict import Predictions, predict
from lbsd_jax.io import hub
from lbsd_jax.io.paths import local
from lbsd_jax.report import formats
from lbsd_jax.training.devices import Devices
from lbsd_jax.training.predictor import Predictor
from lbsd_jax.training.results import (
    heading,
    remarks,
    results_table,
    score_tables,
    warn_of_collapse,
    write_results,
)
from lbsd_jax.training.runs.folder import RunFolder
from lbsd_jax.training.spec import check_adjustable
from lbsd_jax.training.tasks.vqa import Vqa


class Run:
    """A trained model with its results.

    Attributes:
        workdir: The run folder, or an exported model's folder.
        config: Its settings, with nothing left to a recipe.
    """

    def __init__(self, workdir: str | Path, *, trust_remote_code: bool = False) -> None:
        self._folder: RunFolder | ExportedFolder = RunFolder(workdir)
        if is_export(workdir) or hub.is_hub_name(str(workdir)):
            self._folder = ExportedFolder(workdir, trust_remote_code)
        self._name = local(workdir).resolve().name
        self.workdir: Path = self._folder.path
        self.config: Config = self._folder.config

    @property
    def results(self) -> dict[str, Any]:
        """The contents of results.json."""
        return self._folder.results()

    @property
    def metrics(self) -> list[dict[str, Any]]:
        """One entry for each epoch, as in metrics.jsonl."""
        return self._folder.metrics()

    def __str__(self) -> str:
        return results_table(self._folder.explained_results())

    def _repr_html_(self) -> str:
        from lbsd_jax.report import output  # Matplotlib is slow to import.

        results = self._folder.explained_results()
        sentences = [heading(results), *remarks(results)]
        return output.render("inline.html", sentences=sentences, tables=score_tables(results))

    def to_frame(self) -> Any:
        """Returns the results as a pandas DataFrame: a row for each split, model and section."""
        results = self._folder.explained_results()
        frame = formats.as_frame(results, ("scores", *formats.EXTRA_MODES, "controls"))
        if "collapse" in results:
            frame["collapsed"] = frame["model"].isin(list(results["collapse"]))
        return frame

    def __repr__(self) -> str:
        return f"Run({str(self.workdir)!r})"

    def _run_folder(self, to_do: str) -> RunFolder:
        if not isinstance(self._folder, RunFolder):
            raise UserError(f"{self._name} is an exported model. To {to_do}, give its run folder.")
        return self._folder

    def evaluate(
        self,
        data_dir: str | Path | None = None,
        features: str | Path | None = None,
        *,
        logit_adjustment: float | None = None,
    ) -> dict[str, Any]:
        """Scores the selected checkpoint again, and returns the results. A finished run saves them.

        With another `logit_adjustment` than in training, the run's own results stay, and these are
        saved beside them, in `variants/`.
        """
        folder = self._run_folder("score it again")
        changes: Any = {} if logit_adjustment is None else {"logit_adjustment": logit_adjustment}
        if data_dir or features:
            changes |= {"data_dir": data_dir or self.config.data_dir, "features": features}
        spec = spec_of(folder, **changes)
        check_adjustable(spec.config.students, logit_adjustment)
        dataset, devices = dataset_of(folder, spec), Devices(spec.config)
        devices.announce()
        predictor = Predictor(spec, spec.task(self._folder.statistics()), devices, dataset)
        with folder.claimed() if folder.writable else contextlib.nullcontext():
            # Read anew: the run may have trained further since it was loaded.
            return write_results(RunFolder(self.workdir), predictor, dataset)

    @functools.cached_property
    def _answerer(self) -> Answerer:
        return Answerer.of(self._folder)

    def export(self, out: str | Path) -> Path:
        """Writes the model to share, with a model card and without its data. Returns the folder."""
        from lbsd_jax.inference import export  # Reports are slow to import.

        return export.write(export.shareable(self._run_folder("export it")), local(out))

    def ask(
        self,
        image: Any,
        question: str,
        *,
        top: int = 5,
        model: str | None = None,
        features: str | Path | None = None,
        logit_adjustment: float | None = None,
        answers: Sequence[str] = (),
    ) -> Answer:
        """Answers one question, from the first student's debiased logits.

        Args:
            image: A photograph (a path or a Pillow image), an image id of the run's data, or
                features as [regions, size]. For a text task, the context or the premise.
            question: The question, or the hypothesis.
            top: How many answers to return.
            model: The run's extractor, if its folder has moved.
            features: For an image id: the feature store, if it has moved.
            logit_adjustment: How much of the prior to take out; by default as in training.
            answers: For VQA, the only answers to choose from. `siglip` takes new ones too.
        """
        if isinstance(self._answerer.task, Vqa):
            image = picture_of(self._answerer, image, model, features)
        answer = ask(self._answerer, image, question, top, logit_adjustment, answers)
        for warning in answer.warnings:
            console.warn(warning)
        return answer

    def predict(
        self,
        table: Any,
        images: str | Path | None = None,
        *,
        model: str | None = None,
        features: str | Path | None = None,
        logit_adjustment: float | None = None,
        columns: Sequence[str] = (),
    ) -> Predictions:
        """Returns a list of a table's answers, which has `confidences`, `abstains` and `errors`.

        Args:
            table: A DataFrame, a list of dictionaries or a file, with `image_id` and `question`.
                For a text task, `context` and `question`, or `premise` and `hypothesis`.
            images: A folder of photographs. Without it, the pictures are the table's own, or
                else those of `features` or of the run's data.
            model: The run's extractor, if its folder has moved.
            features: A feature store.
            logit_adjustment: How much of the prior to take out; by default as in training.
            columns: Your column names, as in `["question=Frage"]`.
        """
        return predict(self._answerer, table, columns, logit_adjustment, images, features, model)

    def adapt(
        self,
        table: Any,
        images: str | Path | None = None,
        *,
        out: str | Path,
        risk: float | None = None,
        group: str | None = None,
        model: str | None = None,
        features: str | Path | None = None,
        columns: Sequence[str] = (),
    ) -> "Run":
        """Exports the model with a new site's priors, prints what that gains, and returns it.

        Its `results["adaptation"]` has the figures. Arguments not listed are those of `predict`.

        Args:
            table: Questions from that site, drawn at random, with their true answers.
            out: The adapted model's folder.
            risk: The share of answered questions that may be wrong. Without it, none is declined.
            group: A column, such as the patient, whose questions are left out together.
        """
        from lbsd_jax.inference.adapt import adapt  # Reports are slow to import.

        adapt(self._folder, table, columns, group, risk, local(out), images, features, model)
        return Run(out, trust_remote_code=True)  # Any code of its has just run.


def train(config: Config, *, on_metrics: Callable[[dict[str, float]], object] | None = None) -> Run:
    """Trains and scores a run, or continues it, and prints its results.

    Args:
        config: The run's settings.
        on_metrics: Gets `step`, `learning_rate` and the means of the losses, `kl` and `gu`, every
            20 steps. At an epoch's end it also gets `epoch`, `seconds` and the holdout's scores.

    Raises:
        UserError: The settings or the files are wrong. Nothing was changed.
        Interrupted: A signal arrived. The state is saved, and the same call continues.
    """
    from lbsd_jax.training.launch import complete  # Loading a model needs no trainer.

    run = Run(complete(config, on_metrics=on_metrics).path)
    console.say(f"\n{run}\n\nFiles: {run.workdir}")
    warn_of_collapse(RunFolder(run.workdir))
    return run


def load(workdir: str | Path, *, trust_remote_code: bool = False) -> Run:
    """Opens a run folder, or an exported model by its folder or its hub name.

    If a run has a method of the user's, using the run runs that code. An exported model's code
    runs only with `trust_remote_code`.
    """
    return Run(workdir, trust_remote_code=trust_remote_code)
