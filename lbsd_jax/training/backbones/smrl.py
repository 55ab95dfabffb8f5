"""S-MRL, as Cadene et al. (2019) train it."""

from typing import ClassVar

from lbsd_jax import console
from lbsd_jax.config import Recipe, VqaSettings
from lbsd_jax.core.models.backbone import Backbone, Params
from lbsd_jax.core.models.smrl import SMRL
from lbsd_jax.data.prepared import Dataset
from lbsd_jax.data.vocabulary import SPECIAL_WORDS
from lbsd_jax.training.backbones.base import BACKBONES, BackboneSpec
from lbsd_jax.training.backbones.skip_thoughts import read_skip_thoughts
from lbsd_jax.training.tasks.vqa.task import Vqa
from lbsd_jax.training.tasks.vqa.words import Words

# Under this joint size each chunk of the fusion is one number, whose norm passes no gradient.
_NARROWEST = 44


@BACKBONES.register("smrl")
class SmrlSpec(BackboneSpec):
    tasks = (Vqa,)
    text = Words()
    recipe: ClassVar = {
        "objective": "softmax",
        "optimizer": "adam",
        "learning_rate": 6e-4,
        "schedule": "smrl",
        "epochs": 22,
        "batch_size": 256,
        "question_size": 2400,
        "joint_size": 2048,
        "word_size": 620,
        "tokenizer": "mcb",
        "max_words": 25,
        "min_answer_count": 1,
        "max_answers": 3000,
        "sample_targets": True,
    }

    def build(self, task: Vqa) -> Backbone:
        sizes = task.settings.word_size, task.settings.question_size, task.settings.joint_size
        return SMRL(task.words, task.classes, *sizes)

    def suited_to(self, settings: VqaSettings, dataset: Dataset) -> Recipe:
        return {"question_size": 2400, "word_size": 620} if settings.skip_thoughts else {}

    def pretrained(self, task: Vqa, dataset: Dataset) -> Params:
        if task.settings.joint_size < _NARROWEST:
            console.warn(
                "At this size S-MRL cannot learn its fusion or its question encoder. Give a "
                f"--joint_size of {_NARROWEST} or more."
            )
        if folder := task.settings.skip_thoughts:
            return read_skip_thoughts(folder, [*SPECIAL_WORDS, *task.vocabulary.words])
        console.say("S-MRL's words and GRU start at random: --skip_thoughts was not given.")
        return {}
