"""A trained model in memory, with what it needs to see an image."""

import functools
from pathlib import Path
from typing import Any

import numpy as np

from lbsd_jax import columns, console, registry
from lbsd_jax.columns import Columns
from lbsd_jax.data import store
from lbsd_jax.data.features.extractors.base import Extractor, extractor_of
from lbsd_jax.data.prepared import Dataset
from lbsd_jax.errors import UserError
from lbsd_jax.inference.exported import Adaptation, Arrays, ExportedFolder, without_paths
from lbsd_jax.io import storage
from lbsd_jax.io.paths import local
from lbsd_jax.training.devices import Devices, cache_compilations
from lbsd_jax.training.predictor import Outputs, Predictor
from lbsd_jax.training.runs.folder import RunFolder
from lbsd_jax.training.spec import RunSpec, as_params, check_adjustable
from lbsd_jax.training.tasks.base import Examples, Task
from lbsd_jax.training.tasks.vqa import Vqa

Folder = RunFolder | ExportedFolder
# Kinds of features that nothing here can make from a photograph.
_STORED_ONLY = {"imported": "imported features", "objects": "annotated objects"}
# How the run's first machine was used says nothing about this one.
_THIS_MACHINE = dict.fromkeys(("devices", "device_features", "coordinator"))


def spec_of(folder: Folder, **changes: Any) -> RunSpec:
    """Returns a model's parts, after running the folder's copy of any code of the user's."""
    cache_compilations()
    if files := folder.imported_files():
        console.say(f"Running this run's own code: {', '.join(map(str, files))}")
        registry.import_files(files)
    return RunSpec.of(folder.config.replace(**_THIS_MACHINE | changes, require_accelerator=False))


def dataset_of(folder: RunFolder, spec: RunSpec) -> Dataset:
    """Opens a run's data, wherever it is now, and refuses any other."""
    dataset = spec.with_holdouts(spec.benchmark.open(spec.config))
    if changed := folder.identity.other_inputs(spec.task_class.inputs(dataset)):
        raise UserError(
            f"The data in {spec.config.data_dir} is not what {folder} was made with:\n  "
            + "\n  ".join(changed)
            + "\nGive the run's own data with --data_dir and --features."
        )
    return dataset


def params_of(folder: Folder) -> Arrays:
    """Returns the students' parameters by name."""
    if isinstance(folder, ExportedFolder):
        return folder.params()
    from lbsd_jax.training import checkpoints  # An export must not wait for Orbax.

    return checkpoints.named(checkpoints.read_selected(folder.checkpoints)[1])


class Answerer:
    """A run or an exported model, ready to answer questions that its data set does not have."""

    def __init__(
        self, spec: RunSpec, task: Task, params: Arrays, adaptation: Adaptation | None = None
    ) -> None:
        self.spec, self.task, self.params, self.adaptation = spec, task, params, adaptation
        self.threshold = adaptation.threshold if adaptation else 0.0  # Below it, it abstains.
        self._made_by = task.statistics.vocabulary.get("image", {}).get("extractor", {})
        # What the run reads, if no photograph can be turned into it.
        self.stored_only = _STORED_ONLY.get(self._made_by.get("kind"))
        self._predictor = Predictor(spec, task, Devices(spec.config))
        self._on_device = self._predictor.devices.scatter(as_params(params))
        self._extractor = functools.cache(lambda path: extractor_of(self._made_by, path))

    @classmethod
    def of(cls, folder: Folder) -> "Answerer":
        spec = spec_of(folder, devices=1)
        adaptation = folder.adaptation() if isinstance(folder, ExportedFolder) else None
        return cls(spec, spec.task(folder.statistics()), params_of(folder), adaptation)

    def fingerprint(self) -> str:
        arrays = self.params | self._corrections(None)
        return storage.digest(storage.checksum(arrays[name] for name in sorted(arrays)))

    def extractor(self, model: str | None) -> Extractor:
        if self.stored_only:
            raise UserError(
                f"This run reads {self.stored_only}, and cannot make them from a photograph. "
                "Give an image id of its data or of --features, or a .npy file of features."
            )
        return self._extractor(model)

    def features(self, place: str | Path | None) -> store.FeatureStore:
        """Returns the feature store at `place`, or else that of the run's data."""
        if place:
            features = store.FeatureStore(local(place))
        elif not (self.spec.config.data_dir or self.spec.config.dataset == "scenes"):
            photographs = "" if self.stored_only else "photographs, or "
            raise UserError(
                f"An exported model has no data. Give {photographs}a feature store with --features."
            )
        else:
            features = self.spec.benchmark.open(self.spec.config).features
        extractors = without_paths([features.extractor, self._made_by], keeps_hub_names=False)
        if store.differences(*extractors):
            raise UserError(
                f"{features.folder} is from another extractor than the run's. Give its own."
            )
        return features

    def typed(self, split: Columns) -> Columns:
        """Fills in the question types. An adapted model takes them from the wording alone."""
        assert isinstance(self.task, Vqa)
        types = split.get("question_type", columns.texts([""] * columns.length(split))).copy()
        unstated = (types == "") | bool(self.adaptation)
        types[unstated] = columns.mapped(self.task.vocabulary.type_of, split["question"][unstated])
        return split | {"question_type": types}

    def _corrections(self, logit_adjustment: float | None) -> dict[str, Any]:
        config = self.spec.config
        if logit_adjustment is not None and logit_adjustment != config.logit_adjustment:
            if self.adaptation:
                raise UserError(
                    "This model's priors are adapted to a site already. Leave out "
                    "--logit_adjustment, or give the original model."
                )
            check_adjustable(config.students, logit_adjustment)
            config = RunSpec.of(config.replace(logit_adjustment=logit_adjustment)).config
        corrections: dict[str, Any] = {"logit_adjustment": np.float32(config.logit_adjustment)}
        if self.adaptation:
            corrections["offsets"] = self.adaptation.offsets
            corrections["temperature"] = np.float32(self.adaptation.temperature)
        return corrections

    def outputs(
        self, examples: Examples, adjustment: Any = None, ranked: bool = False, **tables: np.ndarray
    ) -> Outputs:
        """Returns the first student's outputs, with any `attention`, `gu`, and `peer`'s outputs."""
        tables |= self._corrections(adjustment)
        outputs = self._predictor(self._on_device, examples, ranked=ranked, tables=tables)
        students = outputs["debiased"]
        return outputs | students["student_1"] | {"peer": students.get("student_2")}
