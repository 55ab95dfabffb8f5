"""The table of backbones: how each is built, and which pretrained weights it starts from."""

from collections.abc import Callable, Mapping
from typing import NamedTuple

import numpy as np

from lbsd_jax import console
from lbsd_jax.data.prepared import Dataset
from lbsd_jax.errors import UserError
from lbsd_jax.io import hub
from lbsd_jax.models import bert, smrl, text_heads, updn, xlnet
from lbsd_jax.models.backbone import Backbone, Body
from lbsd_jax.models.pretrained import Params, PretrainedWeights
from lbsd_jax.tasks.base import Task
from lbsd_jax.tasks.vqa import side_files
from lbsd_jax.tasks.vqa.task import Vqa
from lbsd_jax.tasks.vqa.vocabulary import SPECIAL_WORDS


class Entry(NamedTuple):
    build: Callable[[Task], Backbone]
    pretrained: Callable[[Task, Dataset], Params]  # Part of the body's parameters.


def _vqa_sizes(task: Task) -> dict[str, int]:
    names = ("word_size", "question_size", "joint_size")
    return task.sizes() | {name: getattr(task.config, name) for name in names}


def _glove(task: Task, dataset: Dataset) -> Params:
    assert isinstance(task, Vqa)
    if not dataset.word_vectors:
        console.say("Word embeddings start at random: the data was prepared without --glove.")
        return {}
    words, vectors = dataset.word_vectors["word"], dataset.word_vectors["vector"]
    if vectors.shape[1] != task.config.word_size:
        raise UserError(
            f"--word_size is {task.config.word_size}, and the data's word vectors are "
            f"{vectors.shape[1]} wide. Leave the flag out, or prepare the data without them."
        )
    # Words that GloVe lacks start at zero, as in the published code.
    table = np.zeros((task.sizes()["words"], vectors.shape[1]), np.float32)
    table[[task.vocabulary.word_ids[word] for word in words]] = vectors
    console.say(f"Word embeddings start from GloVe for {len(words):,} words.")
    return {"question": {"embedding": table}}


def _skip_thoughts(task: Task, dataset: Dataset) -> Params:
    assert isinstance(task, Vqa)
    if not task.config.skip_thoughts:
        console.say("S-MRL's words and GRU start at random: --skip_thoughts was not given.")
        return {}
    words = [*SPECIAL_WORDS, *task.vocabulary.words]
    return side_files.read_skip_thoughts(task.config.skip_thoughts, words)


def _encoder(body: Callable[..., Body], params_of: Callable[..., Params], prefix: str) -> Entry:
    """A text encoder scores classes from one pooled vector, or without classes, spans."""

    def build(task: Task) -> Backbone:
        config, classes = task.sizes()["config"], task.sizes()["classes"]
        head = text_heads.ClassHead(classes) if classes else text_heads.SpanHead()
        return Backbone(body(config, pooled=bool(classes)), head)

    def pretrained(task: Task, dataset: Dataset) -> Params:
        weights = PretrainedWeights(
            task.config.encoder, hub.model_weights(task.config.encoder), prefix
        )
        return params_of(weights, task.sizes()["config"], bool(task.sizes()["classes"]))

    return Entry(build, pretrained)


BACKBONES: Mapping[str, Entry] = {
    "updn": Entry(lambda task: updn.updn(**_vqa_sizes(task)), _glove),
    "smrl": Entry(lambda task: smrl.smrl(**_vqa_sizes(task)), _skip_thoughts),
    "bert": _encoder(bert.Bert, bert.bert_params, "bert."),
    "xlnet": _encoder(xlnet.Xlnet, xlnet.xlnet_params, "transformer."),
}
