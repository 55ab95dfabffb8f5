"""How the model on frozen SigLIP 2 vectors is trained."""

from typing import ClassVar

from lbsd_jax import columns
from lbsd_jax.config import Recipe, VqaSettings
from lbsd_jax.core.models.backbone import Backbone, Joined
from lbsd_jax.core.models.matcher import MatcherBody, MatcherHead
from lbsd_jax.data.prepared import Dataset
from lbsd_jax.training.backbones.base import BACKBONES, BackboneSpec
from lbsd_jax.training.backbones.siglip_text import AsText
from lbsd_jax.training.tasks.vqa.task import Vqa

_MANY_QUESTIONS = 50_000  # Beyond this, answers that occur once would be most of the work.


@BACKBONES.register("siglip")
class SiglipSpec(BackboneSpec):
    tasks = (Vqa,)
    text = AsText()
    lacks: ClassVar = {
        "masking": "Its frozen encoders have seen the whole question and picture before the step, "
        "so no word or object can be hidden from it."
    }
    recipe: ClassVar = {
        "objective": "softmax",
        "optimizer": "bert_adam",
        "learning_rate": 1e-3,
        "schedule": "warmup_linear",
        "clip_norm": 1.0,
        "epochs": 8,
        "batch_size": 128,
        "joint_size": 256,
        "encoder": "sentence-transformers/all-MiniLM-L6-v2",
        "tokenizer": "updn",
        "max_words": 12,
        "min_answer_count": 3,
        "max_answers": 0,
        "sample_targets": False,
    }

    def suited_to(self, settings: VqaSettings, dataset: Dataset) -> Recipe:
        if columns.length(dataset.splits["train"]) <= _MANY_QUESTIONS:
            return {"min_answer_count": 1}
        return {}

    def build(self, task: Vqa) -> Backbone:
        width = task.settings.joint_size
        return Joined(MatcherBody(width), MatcherHead(width))
