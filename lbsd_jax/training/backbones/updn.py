"""UpDn and SSL, as Clark et al. (2019) train the first."""

from typing import ClassVar

import numpy as np

from lbsd_jax import console
from lbsd_jax.config import Recipe, VqaSettings
from lbsd_jax.core.models.backbone import Backbone, Params
from lbsd_jax.core.models.updn import SSL, UpDn
from lbsd_jax.data.prepared import Dataset
from lbsd_jax.training.backbones.base import BACKBONES, BackboneSpec
from lbsd_jax.training.tasks.vqa import Vqa
from lbsd_jax.training.tasks.vqa_words import Words


@BACKBONES.register("updn")
class UpDnSpec(BackboneSpec):
    model: ClassVar = UpDn
    tasks = (Vqa,)
    text = Words(pad_front=True, packed=True, pretrained=True)
    recipe: ClassVar = {
        "objective": "sigmoid",
        "optimizer": "adamax",
        "learning_rate": 0.002,
        "schedule": "constant",
        "tokenizer": "updn",
        "max_words": 14,
        "min_answer_count": 9,
        "max_answers": 0,
        "sample_targets": False,
    }

    def build(self, task: Vqa) -> Backbone:
        sizes = task.settings.word_size, task.settings.question_size, task.settings.joint_size
        return self.model(task.words, task.classes, *sizes)

    def suited_to(self, settings: VqaSettings, dataset: Dataset) -> Recipe:
        vectors = dataset.word_vectors
        return {"word_size": vectors["vector"].shape[1]} if vectors else {}

    def pretrained(self, task: Vqa, dataset: Dataset) -> Params:
        """Returns word embeddings from the data's GloVe vectors, if it has any."""
        if not dataset.word_vectors:
            console.say("Word embeddings start at random: the data was prepared without --glove.")
            return {}
        words, vectors = dataset.word_vectors["word"], dataset.word_vectors["vector"]
        if vectors.shape[1] != task.settings.word_size:
            console.warn(
                f"Word embeddings start at random: --word_size is {task.settings.word_size}, and "
                f"the data's word vectors are {vectors.shape[1]} wide."
            )
            return {}
        # Words that GloVe lacks start at zero, as in the published code.
        table = np.zeros((task.words, vectors.shape[1]), np.float32)
        table[[task.vocabulary.word_ids[word] for word in words]] = vectors
        console.say(f"Word embeddings start from GloVe for {len(words):,} words.")
        return {"question": {"embedding": table}}


@BACKBONES.register("ssl")
class SslSpec(UpDnSpec):
    model: ClassVar = SSL
    text = Words(pretrained=True)
