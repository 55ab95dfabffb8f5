"""Texts as vectors from a frozen encoder. Each is computed once, and kept in the cache."""

import abc
import contextlib
import functools
import math
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, ClassVar

import jax
import numpy as np
from jaxtyping import Float

from lbsd_jax import columns, console
from lbsd_jax.core.models.products import frozen_network
from lbsd_jax.data import subwords
from lbsd_jax.encoders import bert, siglip
from lbsd_jax.encoders.pretrained import PretrainedWeights
from lbsd_jax.errors import UserError
from lbsd_jax.io import files, hub, storage

Vectors = Float[np.ndarray, "texts size"]
Tokens = Sequence[Sequence[int]]


class TextVectors(abc.ABC):
    """An encoder. Its network is built only if the cache lacks a text."""

    batch_size: ClassVar[int]
    norms: ClassVar[str]  # Part of the names of its norms.

    def __init__(self, model: str) -> None:
        self._sizes, self.model = hub.model_config(model), hub.pinned(model)
        # Of all that decides a vector: the tokeniser, the sizes and the weights.
        self.fingerprint = storage.digest([self._tokenizer(), hub.fingerprint(model)])
        name = f"{type(self).__name__}-{self.fingerprint}"
        self._folder = storage.cache_folder() / "texts" / name

    def norms_checksum(self) -> int:
        """Returns the checksum of its norms, which is all that runs of earlier releases record."""
        norms = hub.model_weights(self.model, only=self.norms)
        return storage.checksum(norms[name] for name in sorted(norms))

    @abc.abstractmethod
    def _tokenizer(self) -> Any:
        """Returns something that JSON can hold, and that differs if the tokeniser does."""

    @abc.abstractmethod
    def tokens(self, text: str) -> list[int]: ...

    @abc.abstractmethod
    def encode(self, tokens: Tokens) -> Vectors:
        """Encodes at most `batch_size` texts."""

    def _cached(self, wanted: set[str]) -> dict[str, np.ndarray]:
        vectors: dict[str, np.ndarray] = {}
        for path in sorted(self._folder.glob("*.npz")):
            with contextlib.suppress(storage.Damaged):  # Its texts are computed again.
                part = columns.load(path)
                rows = columns.mapped(wanted.__contains__, part["text"], bool)
                vectors |= dict(zip(part["text"][rows], part["vector"][rows], strict=True))
        return vectors

    def __call__(self, texts: Sequence[str], *, cache: bool = True) -> Vectors:
        """Returns each text's vector, as float16, so that a cached one equals a fresh one."""
        vectors = self._cached(set(texts)) if cache else {}
        tokens = {text: self.tokens(text) for text in dict.fromkeys(texts) if text not in vectors}
        todo = sorted(tokens, key=lambda text: len(tokens[text]))
        if len(todo) > 20 * self.batch_size:
            console.say(f"Encoding {len(todo):,} texts with {self.model}, once for all runs.")
        with console.progress("encoding", total=len(todo), unit=" texts") as bar:
            for part in _cut(todo, 32 * self.batch_size):  # A stop loses one part at most.
                for batch in _cut(part, self.batch_size):
                    encoded = self.encode([tokens[text] for text in batch]).astype(np.float16)
                    vectors |= dict(zip(batch, encoded[: len(batch)], strict=True))
                    bar.update(len(batch))
                if cache:
                    stacked = np.stack([vectors[text] for text in part])
                    saved = {"text": columns.texts(part), "vector": stacked}
                    columns.save(self._folder / f"{storage.digest(part)}.npz", saved)
        return np.stack([vectors[text] for text in texts])

    def _padded(self, tokens: Tokens, length: int) -> np.ndarray:
        batch = np.zeros((self.batch_size if len(tokens) > 1 else 1, length), np.int32)
        for row, ids in zip(batch, tokens, strict=False):
            row[: len(ids)] = ids
        return batch


def _cut(texts: list[str], size: int) -> list[list[str]]:
    return [texts[start : start + size] for start in range(0, len(texts), size)]


class Captions(TextVectors):
    """SigLIP 2's text tower. It was trained on lower-case text, padded to its full length."""

    batch_size, norms = 16, "text_model.final_layer_norm"

    def _tokenizer(self) -> str:
        return storage.file_digest(self._vocabulary_file)

    @functools.cached_property
    def _tower(self) -> siglip.Tower:
        return siglip.Tower.of(self._sizes.get("text_config", {}))

    @functools.cached_property
    def _vocabulary_file(self) -> Path:
        return hub.first_file(self.model, "tokenizer.model", "tokenizer.json")

    @functools.cached_property
    def _pieces(self) -> subwords.PieceModel:
        with files.decoding(self._vocabulary_file):
            return subwords.PieceModel(self._vocabulary_file.read_bytes())

    @functools.cached_property
    def _network(self) -> Callable[[np.ndarray], Any]:
        published = hub.model_weights(self.model, only="text_model.")
        weights = PretrainedWeights(self.model, published, "text_model.")
        variables = jax.device_put({"params": siglip.text_params(weights, self._tower)})
        # The table of 256,000 tokens is most of the model, and stays on the host.
        table = weights["embeddings.token_embedding.weight"]
        apply = frozen_network(siglip.TextTower(self._tower).apply)
        return lambda ids: apply(variables, table[ids])

    def tokens(self, text: str) -> list[int]:
        kept = self._pieces.split(text.lower())[: self._tower.max_position_embeddings - 1]
        return [*map(self._pieces.id, kept), self._pieces.end]

    def encode(self, tokens: Tokens) -> Vectors:
        return np.asarray(self._network(self._padded(tokens, self._tower.max_position_embeddings)))


class Sentences(TextVectors):
    """A sentence BERT: the mean of its tokens' states, then those of the first three words."""

    batch_size, norms = 64, "LayerNorm"
    _LONGEST, OPENING = 32, 3

    def _tokenizer(self) -> dict[str, Any]:
        if (kind := self._sizes.get("model_type", "bert")) != "bert":
            raise UserError(
                f"--encoder must be a BERT for this backbone, and {self.model} is {kind}."
            )
        with files.decoding(f"The tokeniser of {self.model}"):
            return subwords.read_word_pieces(self.model)

    @functools.cached_property
    def _pieces(self) -> subwords.Subwords:
        return subwords.subwords_of(self._tokenizer())

    @functools.cached_property
    def _network(self) -> Callable[[Any], Any]:
        weights = PretrainedWeights(self.model, hub.model_weights(self.model), "bert.")
        variables = jax.device_put({"params": bert.bert_params(weights, self._sizes, False)})
        return functools.partial(frozen_network(bert.Bert(self._sizes, False).apply), variables)

    def tokens(self, text: str) -> list[int]:
        return self._pieces.lay_out(self._pieces.ids(text)[: self._LONGEST - 2], []).tokens[:-1]

    def encode(self, tokens: Tokens) -> Vectors:
        ids = self._padded(tokens, 4 * math.ceil(max(map(len, tokens)) / 4))  # Few shapes compile.
        real = self._padded([[1] * len(text) for text in tokens], ids.shape[1]) > 0
        batch = {"tokens": ids, "segments": np.zeros_like(ids), "token_mask": real}
        states = np.asarray(self._network(batch)[0]) * real[..., None]
        mean = states.sum(axis=1) / np.maximum(real.sum(axis=1, keepdims=True), 1)
        return np.hstack([mean, states[:, 1 : 1 + self.OPENING].reshape(len(ids), -1)])
