"""SSL's UpDn, which is D-VQA's published backbone."""

from lbsd_jax.backbones.base import BACKBONES
from lbsd_jax.backbones.updn import UpDn
from lbsd_jax.models.backbone import Backbone
from lbsd_jax.models.ssl import SslBody
from lbsd_jax.models.updn import UpDnHead
from lbsd_jax.tasks.vqa.task import Vqa
from lbsd_jax.tasks.vqa.words import Words


@BACKBONES.register("ssl")
class Ssl(UpDn):
    text = Words(pretrained=True)

    def build(self, task: Vqa) -> Backbone:
        sizes = task.settings.word_size, task.settings.question_size, task.settings.joint_size
        return Backbone(SslBody(task.words, *sizes), UpDnHead(task.classes))
