"""One question to a trained model."""

import contextlib
import dataclasses
import functools
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import flax.errors
import jax
import numpy as np
from PIL import Image

from lbsd_jax import columns, console
from lbsd_jax.config import parse_value
from lbsd_jax.data import store
from lbsd_jax.data.batches import Examples
from lbsd_jax.data.features.extractors.base import Extractor, extractor_of
from lbsd_jax.encoders.pretrained import Params
from lbsd_jax.errors import UserError
from lbsd_jax.inference.exported import without_paths
from lbsd_jax.io import files, limits, photos, pickles, storage
from lbsd_jax.io.paths import local
from lbsd_jax.report.attention import draw_attention
from lbsd_jax.scoring.wording import fold_answer
from lbsd_jax.training.devices import Devices
from lbsd_jax.training.predictor import Predictor
from lbsd_jax.training.spec import RunSpec, check_adjustable
from lbsd_jax.training.tasks.base import Task
from lbsd_jax.training.tasks.text.task import TextTask
from lbsd_jax.training.tasks.vqa.examples import InMemory
from lbsd_jax.training.tasks.vqa.task import Vqa

Seen = tuple[store.Image, Image.Image | None]  # An image's features, and its photograph.
# Kinds of features that nothing here can make from a photograph.
_STORED_ONLY = {"imported": "imported features", "objects": "annotated objects"}


@dataclasses.dataclass(frozen=True)
class Answer:
    """A model's reply.

    Attributes:
        answers: The best answers with their probabilities, best first.
        uncertainty: C, from 0 for one sure answer to 1 for a tie of the top k.
        peer_answer: The second student's best answer, if there is a second.
        gu: The generalization uncertainty of the two, from 1 to e.
        attention: A weight for each region, if the backbone attends.
        peer_answers: The second student's best answers with their probabilities.
    """

    answers: list[tuple[str, float]]
    uncertainty: float
    peer_answer: str | None = None
    gu: float | None = None
    attention: np.ndarray | None = dataclasses.field(default=None, repr=False)
    _boxes: np.ndarray | None = dataclasses.field(default=None, repr=False)
    _photo: Image.Image | None = dataclasses.field(default=None, repr=False)
    _question: str = dataclasses.field(default="", repr=False)
    peer_answers: list[tuple[str, float]] = dataclasses.field(default_factory=list, repr=False)

    @property
    def answer(self) -> str:
        return self.answers[0][0]

    @property
    def students_agree(self) -> bool | None:
        return None if self.peer_answer is None else self.peer_answer == self.answer

    def picture(self) -> Image.Image:
        """Returns the question, the top answers, and where the model looked."""
        if self.attention is None:
            raise UserError("This run's backbone has no attention over regions to draw.")
        from lbsd_jax.inference.answer_picture import draw_answer  # Matplotlib is slow to import.

        looked = draw_attention(self._photo, self._boxes, self.attention, side=560)
        return draw_answer(self._question, self.answers, looked)

    def __str__(self) -> str:
        lines = [console.table([[text, f"{p:.1%}"] for text, p in self.answers])]
        lines.append(f"Uncertainty: {self.uncertainty:.2f} (0 is sure, 1 a tie).")
        if self.students_agree:
            lines.append(f"The students agree. GU: {self.gu:.2f}.")
        elif self.peer_answer is not None:
            second = f"the second says {self.peer_answer!r}"
            lines.append(f"The students disagree: {second}. GU: {self.gu:.2f}.")
        return "\n".join(lines)


def stored_photo(features: store.FeatureStore, image_id: str) -> Image.Image | None:
    """Returns the photograph that an image's features were made from, if it is still there."""
    path = Path(features.photo(features.index.find(image_id)) or "")
    return photos.read_photo(files.Source(path)) if path.is_file() else None


class Answerer:
    """A trained run, ready to answer questions that its data set does not have."""

    def __init__(self, spec: RunSpec, task: Task, params: tuple[Params, ...]) -> None:
        self.spec = spec
        self.task: Any = task
        self._predictor = Predictor(spec, task, Devices(spec.config))
        self._params = self._predictor.devices.scatter(params)
        self._extractor = functools.cache(
            lambda path: extractor_of(self.task.image["extractor"], path)
        )

    def offering(self, answers: Sequence[str], adjustment: float | None) -> "Answerer":
        """Returns an answerer that chooses among `answers`, with this logit adjustment."""
        if not answers and adjustment is None:
            return self
        spec, task = self.spec, self.task
        if adjustment is not None:
            check_adjustable(spec.config.students, adjustment)
            spec = RunSpec.of(spec.config.replace(logit_adjustment=adjustment))
        offered = parse_value("answers", answers, tuple[str, ...])
        offered = list(dict.fromkeys(map(fold_answer, offered)))
        if offered:
            if not isinstance(task, Vqa) or len(offered) < 2:
                raise UserError(
                    "--answers takes two or more, and only for a VQA run. Give more, or none."
                )
            if new := [answer for answer in offered if answer not in task.vocabulary.answers]:
                task = task.with_answers(new)
        other = Answerer(spec, task, self._params)
        other._extractor = self._extractor
        ruled_out = np.where(np.isin(task.labels, offered or task.labels), 0, -np.inf)
        other._predictor.constants["ruled_out"] = ruled_out.astype(np.float32)
        return other

    def fingerprint(self) -> str:
        weights = storage.checksum(map(np.asarray, jax.tree.leaves(self._params)))
        return storage.digest([weights, self.spec.config.logit_adjustment])

    @property
    def stored_only(self) -> str | None:
        """What the run reads, if no photograph can be turned into it."""
        return _STORED_ONLY.get(self.task.image["extractor"]["kind"])

    def extractor(self, model: str | None) -> Extractor:
        if self.stored_only:
            raise UserError(
                f"This run reads {self.stored_only}, and cannot make them from a photograph. "
                "Give an image id of its data, or the image's features as a .npy file."
            )
        return self._extractor(model)

    def features(self, place: str | Path | None) -> store.FeatureStore:
        """Returns the feature store at `place`, or else that of the run's data."""
        if place:
            features = store.FeatureStore(local(place))
        elif not (self.spec.config.data_dir or self.spec.config.dataset == "scenes"):
            raise UserError("An exported model has no data. Give a feature store with --features.")
        else:
            features = self.spec.benchmark.open(self.spec.config).features
        made_by, needed = without_paths([features.extractor, self.task.image["extractor"]])
        if store.differences(made_by, needed):
            raise UserError(
                f"{features.folder} is from another extractor than the run's. Give its own."
            )
        return features

    def outputs(self, examples: Examples) -> dict[str, np.ndarray]:
        """Returns what the first student makes of each question."""
        return self._predictor(self._params, examples)["debiased"]["student_1"]

    def _extract(self, photo: Image.Image, model: str | None) -> Seen:
        extractor = self.extractor(model)
        (regions,) = extractor([extractor.square(photo)])
        return store.Image("given", regions, extractor.boxes()), photo

    def _stored(self, name: str, place: str | Path | None) -> Seen:
        try:
            features = self.features(place)
        except UserError as error:
            raise UserError(
                f"{name} is not a file, so it was taken for an image id. {error}"
            ) from error
        if features.index.missing([name]):
            raise UserError(
                f"{name} is neither a file nor an image in {features.folder}. Check it."
            )
        return features.image(features.index.find(name)), stored_photo(features, name)

    def _photographed(self, source: files.Source, model: str | None, place: Any) -> Seen:
        """Extracts a photograph's features, or else takes the stored ones of its file name."""
        photo, name = photos.read_photo(source), source.path.name
        features = None
        if self.stored_only:  # A run that was handed over has no store.
            with contextlib.nullcontext() if place else contextlib.suppress(UserError):
                features = self.features(place)
        if features is None or features.index.missing([name]):
            return self._extract(photo, model)
        image = features.image(features.index.find(name))
        console.note(f"Going by its name, {name} is image {image.name} of the run's feature store.")
        return image, photo

    def _see(self, image: Any, model: str | None, place: Any) -> Seen:
        """Returns the features of a photograph, an array, an image id or a .npy file."""
        if isinstance(image, Image.Image):
            return self._extract(photos.as_rgb(image), model)
        if not isinstance(image, str | Path | int | np.integer):
            return store.Image("given", np.asarray(image)), None
        if not local(str(image)).is_file():
            return self._stored(str(image), place)
        source = files.single(str(image))
        if not files.head(source).startswith(b"\x93NUMPY"):
            return self._photographed(source, model, place)
        with files.opened(source) as stream:
            array = pickles.read_npy(stream, source, limits.IMAGE_FEATURE_BYTES)
        array = np.asarray(array)
        if array.ndim == 2 and len(array) == self.task.image["size"] != array.shape[1]:
            array = array.T  # It was saved as [size, regions].
        return store.Image(str(source), array), None

    def _reply(self, examples: Examples, top: int) -> tuple[Answer, dict[str, Any]]:
        try:
            outputs = self._predictor(self._params, examples, ranked=True)
        except flax.errors.ScopeParamShapeError:
            raise UserError(
                "This run's method has a weight for each answer, so it cannot score a new one. "
                "Offer answers from its vocabulary.json."
            ) from None
        task, models = self.task, outputs["debiased"]
        row = task.decode(examples, models["student_1"]).rows[0]

        def likeliest(student: str) -> list[tuple[str, float]]:
            return [(text, p) for text, p in task.ranked(examples, models[student]) if p > 0][:top]

        answer = Answer(likeliest("student_1"), float(models["student_1"]["uncertainty"][row]))
        if "student_2" in models:
            peer, gu = task.decode(examples, models["student_2"]).answers[0], outputs["gu"][row]
            answer = dataclasses.replace(
                answer, peer_answer=peer, peer_answers=likeliest("student_2"), gu=float(gu)
            )
        return answer, outputs

    def __call__(
        self, about: Any, question: str, top: int, model: str | None, features: Any
    ) -> Answer:
        if not question.strip() or top < 1:
            raise UserError("Give a question that is not empty, and --top of at least 1.")
        task = self.task
        if isinstance(task, TextTask):
            if not (isinstance(about, str) and about.strip()):
                raise UserError(f"This run reads text. Give its {self.spec.benchmark.asks[0]}.")
            first, second = self.spec.benchmark.asks
            split = {first: columns.texts([about]), second: columns.texts([question])}
            return self._reply(task.examples_of(split), top)[0]
        assert isinstance(task, Vqa)
        image, photo = self._see(about, model, features)
        regions = store.as_half(image, "ask")
        if regions.shape[1] != self.task.image["size"]:
            raise UserError(
                f"The image has {regions.shape[1]} features a region, and the run was trained on "
                f"{self.task.image['size']}. Use the run's own extractor."
            )
        kind = task.vocabulary.type_of(question)
        asked = {"question": columns.texts([question]), "question_type": columns.texts([kind])}
        if self.spec.config.logit_adjustment and kind not in task.vocabulary.question_types:
            console.warn(
                "The question opens with none of training's types, so nothing is adjusted."
            )
        if unknown := task.text.unread(task.vocabulary, question):
            console.warn(f"The model never saw: {', '.join(unknown)}.")
        examples = task.examples_about(asked, np.zeros(1, int), InMemory(regions[None]))
        answer, outputs = self._reply(examples.quick_to_compile(), top)
        if "attention" not in outputs:
            return answer
        attention = outputs["attention"][0, : len(regions)].astype(np.float32)
        shown: Any = {"_question": question, "_boxes": image.boxes, "_photo": photo}
        return dataclasses.replace(answer, attention=attention, **shown)
