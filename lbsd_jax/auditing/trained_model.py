"""One of our runs or exports in an audit. It sees each photograph through its extractor."""

import math
from collections.abc import Sequence

import numpy as np
from PIL import Image

from lbsd_jax import columns
from lbsd_jax.auditing.probes import Probe
from lbsd_jax.auditing.respondents import Reply, Respondent, identity_of, logprobs_of
from lbsd_jax.errors import UserError
from lbsd_jax.io import storage
from lbsd_jax.run import Run
from lbsd_jax.training.tasks.vqa import Vqa
from lbsd_jax.training.tasks.vqa_examples import InMemory


class TrainedModel(Respondent):
    takes = "question"
    batch_size: int = 64

    def __init__(self, run: Run | str, *, trust_remote_code: bool = False) -> None:
        run = Run(run, trust_remote_code=trust_remote_code) if isinstance(run, str) else run
        answerer, name = run._answerer, run._name
        if not isinstance(answerer.task, Vqa) or answerer.stored_only:
            raise UserError(
                f"{name} cannot read photographs, so an audit cannot ask it. Give its run folder, "
                "or a file of its answers, as --predictions."
            )
        self._answerer, self._task, self.name = answerer, answerer.task, name
        self.identity = storage.digest([identity_of(str(run.workdir)), answerer.fingerprint()])

    def __call__(self, photos: list[Image.Image], probes: Sequence[Probe]) -> list[Reply]:
        size = self.batch_size
        parts = (slice(start, start + size) for start in range(0, len(probes), size))
        return [reply for part in parts for reply in self._replies(photos[part], probes[part])]

    def _replies(self, photos: list[Image.Image], probes: Sequence[Probe]) -> list[Reply]:
        """Fills the batch up by repeating it, so that the model is compiled for one shape."""
        extractor = self._answerer.extractor(None)
        rows = [row % len(probes) for row in range(self.batch_size)]
        places = columns.factorize(np.array([id(photos[row]) for row in rows]))[0]
        distinct = {id(photo): photo for photo in photos}.values()
        regions = extractor([*map(extractor.square, distinct)]).astype(np.float16)[places]
        asked = columns.texts(probes[row].text for row in rows)
        split = self._answerer.typed({"question": asked})
        examples = self._task.examples_about(split, np.arange(len(asked)), InMemory(regions))
        examples = examples.quick_to_compile()
        outputs = self._answerer.outputs(examples)
        answers, replies = self._task.decode(examples, outputs).answers, []
        p_yes = outputs.get("p_yes", np.full(len(rows), np.nan))
        for row, probe in enumerate(probes):
            chances = {"yes": p_yes[row], "no": 1 - p_yes[row]}
            tokens = [(label, math.log(p)) for label, p in chances.items() if p > 0]
            replies.append(Reply(answers[row], logprobs_of(tokens, probe.labels)))
        return replies
