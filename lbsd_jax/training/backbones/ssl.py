"""The UpDn of SSL (Zhu et al., 2020), which D-VQA builds on: two glimpses, and more dropout."""

import flax.linen as nn
from jaxtyping import Array, Float

from lbsd_jax.core.batch import VqaBatch
from lbsd_jax.core.models import regions
from lbsd_jax.core.models.backbone import Backbone, Views
from lbsd_jax.core.models.gru import Gru
from lbsd_jax.core.models.layers import WeightNorm, dropout, masked_softmax
from lbsd_jax.training.backbones.base import BACKBONES
from lbsd_jax.training.backbones.updn import UpDn, UpDnBody, UpDnHead, WordVectors
from lbsd_jax.training.tasks.vqa.task import Vqa
from lbsd_jax.training.tasks.vqa.words import Words


class SslBody(UpDnBody):
    """Has the sizes and the views of UpDn's body, and adds up two attentions."""

    @nn.compact
    def __call__(self, batch: VqaBatch) -> tuple[Float[Array, "batch joint"], Views]:
        def dense(x: Array, name: str, rate: float) -> Array:
            return dropout(self, nn.relu(WeightNorm(self.joint_size, name=name)(x)), rate)

        def glimpse(name: str) -> Float[Array, "batch regions"]:
            keys = regions.own_image(batch, dense(batch["regions"], f"{name}_image", 0.2))
            query = dense(question, f"{name}_question", 0.2)
            joint = dense(keys * query[:, None], f"{name}_joint", 0.2)
            scores = WeightNorm(1, name=f"{name}_score")(joint)[..., 0]
            return masked_softmax(scores, batch.get("region_mask"))

        vectors = WordVectors(self.words, self.word_size, name="question")(batch)
        question = Gru(self.question_size, self.word_size, name="gru")(dropout(self, vectors, 0.4))
        attention = glimpse("first") + glimpse("second")
        attended = regions.pooled(batch, attention)
        views = {"question": question, "image": regions.mean_region(batch), "attended": attended}
        hidden = dense(question, "question_net", 0.1) * dense(attended, "image_net", 0.1)
        return hidden, views | {"attention": attention / 2}


@BACKBONES.register("ssl")
class Ssl(UpDn):
    text = Words(pretrained=True)

    def build(self, task: Vqa) -> Backbone:
        sizes = task.settings.word_size, task.settings.question_size, task.settings.joint_size
        return Backbone(SslBody(task.words, *sizes), UpDnHead(task.classes))
