"""`lbsd demo`: a page on this machine, on which one asks a trained model about pictures."""

import contextlib
import functools
import html
import os
import signal
import tempfile
import threading
from pathlib import Path
from typing import Any

import numpy as np

from lbsd_jax import console
from lbsd_jax.data import store
from lbsd_jax.data.features import objects
from lbsd_jax.data.pictures import Album, blank_image, read_photo
from lbsd_jax.errors import UserError, handling, missing_extra, some
from lbsd_jax.inference import ask
from lbsd_jax.inference.answerer import Answerer, Folder
from lbsd_jax.report.attention import draw_attention
from lbsd_jax.training.methods import METHODS
from lbsd_jax.training.runs.folder import RunFolder
from lbsd_jax.training.tasks.vqa import Vqa

_EXAMPLES, _OFFERED_IMAGES, _HINTS, _TOP = 4, 200, 12, 3
_PICTURE = {"format": "png", "height": 240, "buttons": []}
_SLIDER = (
    "In training, each kind of question had a usual answer. The slider takes that habit out of the "
    "model: not at all at 0, and once at 1. Further right, it turns against the usual answer."
)


class Demo:
    """What the page offers, and its answers."""

    def __init__(
        self, folder: Folder, model: str | None, features: str | None, images: str | None
    ) -> None:
        self.answerer, self._model, self._album = Answerer.of(folder), model, Album(images)
        if not isinstance(self.answerer.task, Vqa):
            raise UserError("This model reads text, and the demo shows pictures. Use `lbsd ask`.")
        self.task, self.takes_photos = self.answerer.task, not self.answerer.stored_only
        self._store: store.FeatureStore | None = None
        is_needed = features or not self.takes_photos  # Otherwise the store only adds examples.
        with contextlib.nullcontext() if is_needed else contextlib.suppress(UserError):
            self._store = self.answerer.features(features)
        self._asked: dict[str, str] = {}  # A test question about each of some stored images.
        self._collapse: list[str] = []
        if isinstance(folder, RunFolder) and (splits := folder.predicted_splits()):
            asked = folder.scores.outcomes("test" if "test" in splits else splits[-1]).questions
            self._asked = dict(zip(asked["image_id"], asked["question"], strict=True))
        if not isinstance(folder, RunFolder) or folder.finished:
            self._collapse = folder.explained_results().get("collapse", {}).get("student_1", [])
        self._picture = functools.lru_cache(4)(self._read)  # Each keystroke asks again.

    def about(self) -> list[str]:
        """Returns sentences on what the model can be asked, and how far to trust it."""
        types, answers = self.task.vocabulary.question_types, self.task.vocabulary.answers
        types = [f"“{name}”" for name in types[:: 1 + len(types) // _HINTS]]
        sentences = [f"It knows questions such as {', '.join(types)}."]
        sentences.append(f"Its answers include {', '.join(answers[:_HINTS])}.")
        if self._collapse:
            sentences.append(f"This run has collapsed: it {', and '.join(self._collapse)}.")
        return sentences

    def _names(self, image: store.Image) -> list[str]:
        """Returns the name of each region, if the regions are annotated objects."""
        categories = self._store and self._store.extractor.get("categories")
        return objects.names_of(image, categories) if categories else []

    def stored_images(self) -> list[tuple[str, str]]:
        """Returns some of the store's images, each as a label and an id."""
        assert self._store
        ids = [*self._asked] or self._store.index.names
        offered = []
        for image_id in ids[:_OFFERED_IMAGES]:
            if (row := self._store.index.find(image_id)) >= 0:
                names = some([*dict.fromkeys(self._names(self._store.image(row))[1:])], 4)
                offered.append((f"{image_id}: {names}" if names else image_id, image_id))
        return offered

    def examples(self) -> list[list[str]]:
        """Returns test questions of different types, each with its photograph's path or its id."""
        by_type: dict[str, list[str]] = {}
        for image_id, question in list(self._asked.items())[:_OFFERED_IMAGES]:
            if self._store and (row := self._store.index.find(image_id)) >= 0:
                shown = self._store.photo(row) if self.takes_photos else image_id
                if shown and (not self.takes_photos or Path(shown).is_file()):
                    by_type.setdefault(self.task.vocabulary.type_of(question), [shown, question])
        return list(by_type.values())[:_EXAMPLES]

    def _read(self, image: str) -> ask.Picture:
        """Returns the features of an uploaded file or a stored image, or blank ones for no name."""
        if self.takes_photos:
            photo = read_photo(Path(image)) if image else blank_image()
            return ask.picture_of(self.answerer, photo, self._model, None)
        if not image:
            return ask.Picture(store.Image("blank", np.zeros((1, self.task.image["size"]))))
        if not self._store or self._store.index.missing([image]):
            raise UserError(f"The feature store has no image {image}. Choose one from the list.")
        features = self._store.image(self._store.index.find(image))
        return ask.Picture(features, self._album.photo(image) or self._album.photo(features.name))

    def answer(self, image: str | None, question: str, adjustment: float | None) -> tuple:
        """Returns each student's answers, those about a blank image, the attention, and notes."""
        try:
            if not image:
                raise UserError("Choose a picture.")
            if not (question or "").strip():
                raise UserError("Write a question.")
            if adjustment is None:
                raise UserError("Give the logit adjustment a number.")
            picture, options = self._picture(image), (question, _TOP, float(adjustment))
            answer = ask.ask(self.answerer, picture, *options)
            blank = ask.ask(self.answerer, self._picture(""), *options)
        except UserError as error:  # An upload's folder means nothing to the user.
            folder = f"{Path(image).parent}{os.sep}" if image and self.takes_photos else ""
            return None, None, None, None, [str(error).replace(folder, "")]
        notes = [*([ask.ABSTAINS] if answer.abstains else []), *answer.warnings]
        if adjustment:
            notes.append(f"These answers are at a logit adjustment of {adjustment:g}.")
        if answer.gu is not None:
            notes.append(
                f"GU is {answer.gu:.2f}. It is 1 if the students are equally sure, and 2.72 if "
                "only one of them is."
            )
        ranked = map(dict, (answer.answers, answer.peer_answers, blank.answers))
        (features, drawn), attention = picture, answer.attention
        if attention is not None:
            drawn = draw_attention(drawn, features.boxes, attention, 560, self._names(features))
        return *ranked, drawn, notes


def _paragraphs(sentences: list[str]) -> str:
    return "".join(f"<p>{html.escape(sentence)}</p>" for sentence in sentences)


def _page(gradio: Any, demo: Demo, uploads: Path) -> Any:
    config, is_adapted = demo.answerer.spec.config, bool(demo.answerer.adaptation)
    is_fixed = is_adapted or any(METHODS[name].why_not_adjusted for name in config.students)

    def answer(image: Any, question: str, adjustment: float | None) -> tuple:
        if demo.takes_photos and image:  # No file but an upload may be read.
            path = Path(image["path"]).resolve()
            image = str(path) if path.is_relative_to(uploads) else None
        *shown, notes = demo.answer(image, question, adjustment)
        return *shown, _paragraphs(notes)

    with gradio.Blocks(title="lbsd-jax demo", analytics_enabled=False) as page:
        gradio.Markdown("## Does it see, or does it guess?")
        gradio.HTML(_paragraphs(demo.about()), padding=False)
        with gradio.Row():
            if demo.takes_photos:
                image = gradio.Image(label="Picture", sources=["upload"], **_PICTURE)
            else:
                offered = demo.stored_images()
                image = gradio.Dropdown(offered, label="Stored image", allow_custom_value=True)
            with gradio.Column():
                question = gradio.Textbox(label="Question", max_lines=1)
                button = gradio.Button("Ask", variant="primary")
                if examples := demo.examples():
                    labels = [text for _, text in examples]
                    gradio.Examples(examples, [image, question], example_labels=labels)
        notes = gradio.HTML(padding=False, elem_id="notes")
        strength = config.logit_adjustment
        slider = gradio.Slider(
            *(min(0, strength), max(2, strength), strength),
            step=0.05,
            label="Logit adjustment",
            visible=not is_fixed,
        )
        gradio.Markdown(_SLIDER, visible=not is_fixed)
        with gradio.Row():
            first = gradio.Label(label="Student 1")
            is_pair = len(config.students) == 2 and not is_adapted
            second = gradio.Label(label="Student 2", visible=is_pair)
            blank = gradio.Label(label="Student 1, with a blank image")
            attention = gradio.Image(label="Attention", **_PICTURE)
        # Every change asks again, and the last one always, so no answer outlives its question.
        gradio.on(
            [button.click, question.submit, question.change, image.change, slider.change],
            answer,
            [image, question, slider],
            [first, second, blank, attention, notes],
            preprocess=False,  # Gradio would convert a picture, and fail on an empty box.
            trigger_mode="always_last",
            show_progress="minimal",
        )
    return page


def serve(
    folder: Folder, port: int | None, model: str | None, features: str | None, images: str | None
) -> None:
    """Serves the page on 127.0.0.1 until it is stopped. No picture outlives it."""
    # As Ctrl-C, these must clean up.
    stops = [s for s in (signal.SIGTERM, signal.SIGHUP) if signal.getsignal(s) != signal.SIG_IGN]
    with handling(signal.default_int_handler, *stops), tempfile.TemporaryDirectory() as uploads:
        os.environ |= {"GRADIO_ANALYTICS_ENABLED": "False", "GRADIO_TEMP_DIR": uploads}
        try:
            import gradio
        except ImportError:
            raise missing_extra("The demo", "demo") from None
        page = _page(gradio, Demo(folder, model, features, images), Path(uploads).resolve())
        try:
            _, address, _ = page.launch(
                server_name="127.0.0.1",
                server_port=port,
                share=False,
                ssr_mode=False,
                quiet=True,
                prevent_thread_lock=True,
                footer_links=[],
                css=".image-frame img { object-fit: contain !important; }",  # Enlarges small ones.
            )
        except (OSError, OverflowError):
            raise UserError(f"Port {port or 7860} cannot be used. Choose another --port.") from None
        with contextlib.suppress(KeyboardInterrupt):
            console.say(f"The demo is at {address}. Stop it with Ctrl-C.")
            threading.Event().wait()
        page.close(verbose=False)
