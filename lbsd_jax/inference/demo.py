"""`lbsd demo`: a page on this machine, on which one asks a trained model about pictures."""

import contextlib
import html
import os
import tempfile
import threading
from typing import Any

import numpy as np
from PIL import Image

from lbsd_jax import console
from lbsd_jax.auditing.probes import blank_image
from lbsd_jax.data.store import FeatureStore
from lbsd_jax.errors import UserError, missing_extra
from lbsd_jax.inference.ask import stored_photo
from lbsd_jax.report.attention import draw_attention
from lbsd_jax.run import Run, load
from lbsd_jax.training.methods import METHODS
from lbsd_jax.training.runs.folder import RunFolder
from lbsd_jax.training.tasks.vqa.task import Vqa

_EXAMPLES, _OFFERED_IMAGES, _TOP = 6, 200, 3
_GU = "GU, from 1 if the students are equally sure to 2.72 if only one of them is"
_PICTURE = {"format": "png", "height": 260, "buttons": []}


class Demo:
    """What the page offers, and its answers."""

    def __init__(self, run: Run, model: str | None, features: str | None) -> None:
        self.run, self._places, answerer = (
            run,
            {"model": model, "features": features},
            run._answerer,
        )
        if not isinstance(answerer.task, Vqa):
            raise UserError(f"{run._name} reads text, and the demo shows pictures. Use `lbsd ask`.")
        self.takes_photos, self._size = not answerer.stored_only, answerer.task.image["size"]
        self.store: FeatureStore | None = None
        try:
            self.store = answerer.features(features)
        except UserError:
            if features or not self.takes_photos:  # Otherwise the store only adds examples.
                raise

    def asked_in_test(self) -> dict[str, str]:
        """Returns stored images' ids, each with a question about it if the run has any."""
        if self.store is None:
            return {}
        folder = RunFolder(self.run.workdir)
        if splits := folder.predicted_splits():
            asked = folder.outcomes("test" if "test" in splits else splits[-1]).questions
            return dict(zip(asked["image_id"].tolist(), asked["question"].tolist(), strict=True))
        return dict.fromkeys((entry["name"] for entry in self.store.entries), "")

    def examples(self) -> list[list[Any]]:
        asked = list(self.asked_in_test().items())[:_EXAMPLES]
        if not (self.takes_photos and self.store):
            return [[image_id, question] for image_id, question in asked]
        shown = [[stored_photo(self.store, image_id), question] for image_id, question in asked]
        return [example for example in shown if example[0]]

    def answer(self, image: Image.Image | str | None, question: str, adjustment: float) -> tuple:
        """Returns each student's answers, those about a blank image, GU and the attention."""
        if not image:
            raise UserError("Choose a picture first.")
        if isinstance(image, str) and self.store and self.store.index.missing([image]):
            raise UserError(f"The feature store has no image {image}. Choose one from the list.")
        options: Any = self._places | {"top": _TOP, "logit_adjustment": float(adjustment)}
        nothing = blank_image() if self.takes_photos else np.zeros((1, self._size))
        seen, blank = (self.run.ask(shown, question, **options) for shown in (image, nothing))
        looked = seen._photo
        if seen.attention is not None:
            looked = draw_attention(seen._photo, seen._boxes, seen.attention, side=560)
        return dict(seen.answers), dict(seen.peer_answers), dict(blank.answers), seen.gu, looked


def _page(gradio: Any, demo: Demo) -> Any:
    config, is_pair = demo.run.config, len(demo.run.config.students) == 2
    is_adjustable = not any(METHODS[name].why_not_adjusted for name in config.students)

    def answer(*given: Any) -> tuple:
        try:
            return demo.answer(*given)
        except UserError as error:
            raise gradio.Error(html.escape(str(error)), print_exception=False) from None

    with gradio.Blocks(title="lbsd-jax demo", analytics_enabled=False) as page:
        gradio.Markdown("## Does it see, or does it guess?")
        with gradio.Row():
            if demo.takes_photos:
                image = gradio.Image(label="Picture", type="pil", sources=["upload"], **_PICTURE)
            else:
                offered = list(demo.asked_in_test())[:_OFFERED_IMAGES]
                image = gradio.Dropdown(offered, label="Stored image", allow_custom_value=True)
            with gradio.Column():
                question = gradio.Textbox(label="Question", max_lines=1)
                adjustment = gradio.Slider(
                    min(0, config.logit_adjustment),
                    max(2, config.logit_adjustment),
                    config.logit_adjustment,
                    step=0.05,
                    label="Logit adjustment",
                    info="How much of the question type's prior to take out.",
                    visible=is_adjustable,
                )
                ask = gradio.Button("Ask", variant="primary")
            attention = gradio.Image(label="Attention", **_PICTURE)
        with gradio.Row():
            first = gradio.Label(label="Student 1")
            second = gradio.Label(label="Student 2", visible=is_pair)
            blank = gradio.Label(label="Student 1, with a blank image")
        gu = gradio.Number(label=_GU, precision=2, visible=is_pair, interactive=False)
        if examples := demo.examples():
            gradio.Examples(examples, [image, question], cache_examples=False)
        gradio.on(
            [ask.click, question.submit, adjustment.release],
            answer,
            [image, question, adjustment],
            [first, second, blank, gu, attention],
        )
    return page


def serve(
    source: str, port: int | None, model: str | None, features: str | None, trust_remote_code: bool
) -> None:
    """Serves the page on 127.0.0.1 until it is stopped."""
    with tempfile.TemporaryDirectory() as uploads:  # So that no picture outlives the demo.
        os.environ |= {"GRADIO_ANALYTICS_ENABLED": "False", "GRADIO_TEMP_DIR": uploads}
        try:
            import gradio
        except ImportError:
            raise missing_extra("The demo", "demo") from None
        page = _page(
            gradio, Demo(load(source, trust_remote_code=trust_remote_code), model, features)
        )
        try:
            _, address, _ = page.launch(
                server_name="127.0.0.1",
                server_port=port,
                share=False,
                ssr_mode=False,
                quiet=True,
                prevent_thread_lock=True,
                footer_links=[],
                css="img { object-fit: contain !important; }",  # Enlarges small pictures.
            )
        except (OSError, OverflowError):
            raise UserError(f"Port {port or 7860} cannot be used. Choose another --port.") from None
        console.say(f"The demo is at {address}. Stop it with Ctrl-C.")
        with contextlib.suppress(KeyboardInterrupt):
            threading.Event().wait()
        page.close(verbose=False)
