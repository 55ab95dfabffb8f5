"""One question to a trained model."""

import contextlib
import dataclasses
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import flax.errors
import numpy as np
from PIL import Image

from lbsd_jax import columns, console
from lbsd_jax.config import parse_value
from lbsd_jax.data import store
from lbsd_jax.data.image_ids import PHOTO_SUFFIXES
from lbsd_jax.data.pictures import read_photo, recorded_photo
from lbsd_jax.errors import UserError
from lbsd_jax.inference.answer_picture import draw_answer
from lbsd_jax.inference.answerer import Answerer
from lbsd_jax.io import files, limits, pickles
from lbsd_jax.io.paths import local
from lbsd_jax.report.attention import draw_attention
from lbsd_jax.scoring.wording import fold_answer
from lbsd_jax.training.tasks.base import Examples
from lbsd_jax.training.tasks.text import TextTask
from lbsd_jax.training.tasks.vqa import Vqa
from lbsd_jax.training.tasks.vqa_examples import InMemory

ABSTAINS = "The model abstains: it is not sure enough to keep within the risk that it was given."


class Picture(NamedTuple):
    features: store.Image
    photo: Image.Image | None = None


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
        abstains: Whether the best answer is below the threshold that `adapt` chose for a risk.
        warnings: What the model could not make use of, such as unknown words.
    """

    answers: list[tuple[str, float]]
    uncertainty: float
    peer_answer: str | None = None
    gu: float | None = None
    attention: np.ndarray | None = dataclasses.field(default=None, repr=False)
    peer_answers: list[tuple[str, float]] = dataclasses.field(default_factory=list, repr=False)
    abstains: bool = False
    warnings: Sequence[str] = dataclasses.field(default=(), repr=False)
    _about: Picture | None = dataclasses.field(default=None, repr=False)
    _question: str = dataclasses.field(default="", repr=False)

    @property
    def answer(self) -> str:
        return self.answers[0][0]

    @property
    def students_agree(self) -> bool | None:
        return None if self.peer_answer is None else self.peer_answer == self.answer

    def picture(self) -> Image.Image:
        """Returns the question, the top answers, and where the model looked."""
        if self.attention is None or self._about is None:
            raise UserError("This run's backbone has no attention over regions to draw.")
        image, photo = self._about
        looked = draw_attention(photo, image.boxes, self.attention, side=560)
        return draw_answer(self._question, self.answers, looked, self.abstains)

    def __str__(self) -> str:
        lines = [ABSTAINS] if self.abstains else []
        lines.append(console.table([[text, f"{p:.1%}"] for text, p in self.answers]))
        lines.append(f"Uncertainty: {self.uncertainty:.2f} (0 is sure, 1 a tie).")
        if self.students_agree:
            lines.append(f"The students agree. GU: {self.gu:.2f}.")
        elif self.peer_answer is not None:
            second = f"the second says {self.peer_answer!r}"
            lines.append(f"The students disagree: {second}. GU: {self.gu:.2f}.")
        return "\n".join(lines)


def _extracted(answerer: Answerer, photo: Image.Image, model: str | None) -> Picture:
    extractor = answerer.extractor(model)
    (regions,) = extractor([extractor.square(photo)])
    return Picture(store.Image("photograph", regions, extractor.boxes()), photo)


def _by_id(answerer: Answerer, name: str, place: str | Path | None) -> Picture:
    try:
        features = answerer.features(place)
    except UserError as error:
        raise UserError(f"{name} is not a file, so it was taken for an image id. {error}") from None
    if features.index.missing([name]):
        raise UserError(f"{name} is neither a file nor an image in {features.folder}. Check it.")
    row = features.index.find(name)
    picture = Picture(features.image(row), recorded_photo(features.photo(row)))
    is_path = "/" in name or "\\" in name or name.lower().endswith(PHOTO_SUFFIXES)
    if is_path and name != picture.features.name:
        raise UserError(
            f"The file {name} does not exist. Check its path or, for the image of that name in "
            f"{features.folder}, give --image={picture.features.name}."
        )
    if is_path:
        console.note(f"{name} is not a file here, so it is the image in {features.folder}.")
    return picture


def _by_file_name(answerer: Answerer, name: str, place: str | Path | None) -> store.Image | None:
    """Returns the stored features of a photograph that the model cannot read itself."""
    # A run that was handed over has no store, but one that the user names must open.
    with contextlib.nullcontext() if place else contextlib.suppress(UserError):
        features = answerer.features(place)
        if not features.index.missing([name]):
            image = features.image(features.index.find(name))
            console.note(f"Going by its name, {name} is image {image.name} of the feature store.")
            return image
    return None


def picture_of(answerer: Answerer, image: Any, model: str | None, place: Any) -> Picture:
    """Returns the features of a photograph, an array, an image id or a .npy file."""
    assert isinstance(answerer.task, Vqa)
    if isinstance(image, Image.Image):
        return _extracted(answerer, read_photo(image), model)
    if not isinstance(image, str | Path | int | np.integer):
        return Picture(store.Image("array", np.asarray(image)))
    if not local(str(image)).is_file():
        return _by_id(answerer, str(image), place)
    source = files.single(str(image))
    if not files.head(source).startswith(b"\x93NUMPY"):
        photo = read_photo(source)
        stored = answerer.stored_only and _by_file_name(answerer, source.path.name, place)
        return Picture(stored, photo) if stored else _extracted(answerer, photo, model)
    with files.opened(source) as stream:
        array = np.asarray(pickles.read_npy(stream, source, limits.IMAGE_FEATURE_BYTES))
    if array.ndim == 2 and len(array) == answerer.task.image["size"] != array.shape[1]:
        array = array.T  # It was saved as [size, regions].
    return Picture(store.Image(str(source), array))


def _choosing_among(answerer: Answerer, answers: Sequence[str]) -> tuple[Answerer, np.ndarray]:
    """Returns an answerer that has these answers, and the offsets that rule out all others."""
    texts = parse_value("answers", answers, tuple[str, ...])
    offered, task = list(dict.fromkeys(map(fold_answer, texts))), answerer.task
    if not isinstance(task, Vqa) or len(offered) < 2:
        raise UserError("--answers takes two or more, and only for a VQA run. Give more, or none.")
    new = [answer for answer in offered if answer not in task.vocabulary.answers]
    if answerer.threshold or (new and answerer.adaptation):
        raise UserError(
            "This model was adapted and checked with its own answers. Leave out --answers, or "
            "give the original model."
        )
    if new:
        answerer = Answerer(answerer.spec, task.with_answers(new), answerer.params)
    return answerer, np.where(np.isin(answerer.task.labels, offered), 0, -np.inf).astype(np.float32)


def _about_picture(
    answerer: Answerer, picture: Picture, question: str, is_adjusted: bool
) -> tuple[Examples, list[str]]:
    """Returns a question as the model takes it, and warnings of what is lost on the way."""
    task, regions = answerer.task, store.as_half(picture.features, "ask")
    assert isinstance(task, Vqa)
    if regions.shape[1] != task.image["size"]:
        raise UserError(
            f"The image has {regions.shape[1]} features a region, and the run was trained on "
            f"{task.image['size']}. Use the run's own extractor."
        )
    split, warnings = answerer.typed({"question": columns.texts([question])}), []
    if is_adjusted and split["question_type"][0] not in task.vocabulary.question_types:
        warnings.append("The question opens with none of training's types, so nothing is adjusted.")
    if unknown := task.text.unread(task.vocabulary, question):
        warnings.append(f"The model never saw: {', '.join(unknown)}.")
    limit = task.settings.max_words
    if dropped := task.text.dropped(task.vocabulary, question, limit):
        warnings.append(f"The model reads the first {limit} words, and drops: {' '.join(dropped)}.")
    examples = task.examples_about(split, np.zeros(1, int), InMemory(regions[None]))
    return examples.quick_to_compile(), warnings


def ask(
    answerer: Answerer,
    about: Any,
    question: str,
    top: int,
    logit_adjustment: float | None = None,
    answers: Sequence[str] = (),
) -> Answer:
    """Answers a question about a `Picture` or a text. The other arguments are `Run.ask`'s."""
    if not question.strip():
        raise UserError("The question is empty. Write one.")
    if top < 1:
        raise UserError(f"--top is {top}, and must be at least 1.")
    tables = {}
    if answers:
        answerer, tables["ruled_out"] = _choosing_among(answerer, answers)
    task, (first, second) = answerer.task, answerer.spec.benchmark.asks
    if logit_adjustment is None:
        logit_adjustment = answerer.spec.config.logit_adjustment
    if not isinstance(task, TextTask):
        examples, warnings = _about_picture(answerer, about, question, bool(logit_adjustment))
    elif isinstance(about, str) and about.strip():
        split = {first: columns.texts([about]), second: columns.texts([question])}
        examples, warnings = task.examples_of(split), []
    else:
        raise UserError(f"This run reads text. Give its {first}.")
    try:
        outputs = answerer.outputs(examples, logit_adjustment, ranked=True, **tables)
    except flax.errors.ScopeParamShapeError:
        raise UserError(
            "This run's method has a weight for each answer, so it cannot score a new one. "
            "Offer answers from its vocabulary.json."
        ) from None
    row, peer = task.decode(examples, outputs).rows[0], outputs["peer"]

    def likeliest(student: dict[str, np.ndarray]) -> list[tuple[str, float]]:
        return [(text, p) for text, p in task.ranked(examples, student) if p > 0][:top]

    more: dict[str, Any] = {"abstains": bool(outputs["confidence"][row] < answerer.threshold)}
    if peer and not answerer.adaptation:  # Only the first student was adapted.
        more["peer_answer"] = task.decode(examples, peer).answers[0]
        more |= {"peer_answers": likeliest(peer), "gu": float(outputs["gu"][row])}
    if "attention" in outputs:
        attention = outputs["attention"][0, : len(about.features.regions)].astype(np.float32)
        more |= {"attention": attention, "_about": about, "_question": question}
    return Answer(likeliest(outputs), float(outputs["uncertainty"][row]), warnings=warnings, **more)
