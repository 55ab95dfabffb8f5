"""BERT's and XLNet's tokenisers, and how each lays out a pair of texts."""

import abc
import base64
import functools
import unicodedata
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from lbsd_jax.io import files, hub, json_files, paths


class Piece(NamedTuple):
    id: int
    start: int  # Its characters within the word.
    end: int


class EncoderInput(NamedTuple):
    tokens: list[int]
    segments: list[int]
    summary: int  # Where the classification token is.


class Subwords(abc.ABC):
    """Made from a description that JSON can hold, so that a run folder needs no other file."""

    unknown: int
    size: int
    question_first: bool

    def __init__(self) -> None:
        self.pieces = functools.cache(self._pieces)

    @abc.abstractmethod
    def _pieces(self, word: str) -> list[Piece]: ...

    @abc.abstractmethod
    def lay_out(self, first: Sequence[int], second: Sequence[int]) -> EncoderInput:
        """Joins two texts with three special tokens."""

    def ids(self, text: str) -> list[int]:
        return [piece.id for word in text.split() for piece in self.pieces(word)]


class WordPieces(Subwords):
    question_first = True

    def __init__(self, vocabulary: Sequence[str]) -> None:
        from tokenizers import Tokenizer, models, normalizers, pre_tokenizers

        super().__init__()
        ids = {token: i for i, token in enumerate(vocabulary)}
        self.unknown, self._cls, self._sep = ids["[UNK]"], ids["[CLS]"], ids["[SEP]"]
        self.size = len(vocabulary)
        # Small models ship no settings, but an uncased vocabulary has no capitalised word.
        self._lower = not any(
            token.istitle() and token.isascii() and token.isalpha() for token in ids
        )
        self._tokenizer = Tokenizer(models.WordPiece(ids, unk_token="[UNK]"))
        self._tokenizer.normalizer = normalizers.BertNormalizer(lowercase=self._lower)
        self._tokenizer.pre_tokenizer = pre_tokenizers.BertPreTokenizer()

    def _pieces(self, word: str) -> list[Piece]:
        if self._lower and len(word.lower()) == len(word):
            word = word.lower()  # Python knows Greek's final sigma, and the library does not.
        encoded = self._tokenizer.encode(word, add_special_tokens=False)
        return [Piece(i, *span) for i, span in zip(encoded.ids, encoded.offsets, strict=True)]

    def lay_out(self, first: Sequence[int], second: Sequence[int]) -> EncoderInput:
        tokens = [self._cls, *first, self._sep, *second, self._sep]
        segments = [0] * (len(first) + 2) + [1] * (len(second) + 1)
        return EncoderInput(tokens, segments, summary=0)


class PieceModel:
    """A SentencePiece vocabulary: in its own format, or as transformers 5 saves it, in JSON."""

    split: Callable[[str], list[str]]
    _id: Callable[[str], Any]
    unknown: int
    end: int

    def __init__(self, saved: bytes) -> None:
        if saved.startswith(b"{"):
            from tokenizers import Tokenizer

            tokenizer = Tokenizer.from_buffer(saved)
            tokenizer.no_padding()
            tokenizer.no_truncation()
            self.split = lambda text: tokenizer.encode(text, add_special_tokens=False).tokens
            self._id, self.size = tokenizer.token_to_id, tokenizer.get_vocab_size()
            self.unknown = tokenizer.get_vocab()["<unk>"]
            self.end = self._id("<eos>") or self.id("</s>")
        else:
            import sentencepiece

            model = sentencepiece.SentencePieceProcessor(model_proto=saved)
            self.split = lambda text: model.encode(text, out_type=str)
            self._id, self.size = model.piece_to_id, len(model)
            self.unknown, self.end = model.unk_id(), model.eos_id()

    def id(self, piece: str) -> int:
        return self.unknown if (known := self._id(piece)) is None else known


class SentencePieces(Subwords):
    question_first = False

    def __init__(self, model: bytes) -> None:
        super().__init__()
        self._model = PieceModel(model)
        self.unknown, self.size = self._model.unknown, self._model.size
        self._cls, self._sep = map(self._model.id, ["<cls>", "<sep>"])

    def _texts(self, word: str) -> list[str]:
        texts: list[str] = []
        for text in self._model.split(word):
            if text.endswith(",") and text[-2:-1].isdigit():  # XLNet keeps a comma off a number.
                first, *rest = self._model.split(text[:-1].lstrip("▁"))
                first = first if text.startswith("▁") else first.lstrip("▁")
                texts += [piece for piece in (first, *rest, ",") if piece]
            else:
                texts.append(text)
        return texts

    def _pieces(self, word: str) -> list[Piece]:
        plain = unicodedata.normalize("NFKD", word.replace("``", '"').replace("''", '"'))
        texts = self._texts("".join(c for c in plain if not unicodedata.combining(c)))
        lengths, pieces, start = [len(text.lstrip("▁")) for text in texts], [], 0
        for text, length in zip(texts, lengths, strict=True):
            span = (start, start + length) if sum(lengths) == len(word) else (0, len(word))
            pieces.append(Piece(self._model.id(text), *span))
            start += length
        return pieces

    def lay_out(self, first: Sequence[int], second: Sequence[int]) -> EncoderInput:
        tokens = [*first, self._sep, *second, self._sep, self._cls]
        segments = [0] * (len(first) + 1) + [1] * (len(second) + 1) + [2]
        return EncoderInput(tokens, segments, summary=len(tokens) - 1)


def read_word_pieces(model: str) -> dict[str, Any]:
    """Returns BERT's vocabulary. A model in a folder may have it only in `tokenizer.json`."""
    saved = paths.local(model) / "tokenizer.json"
    if saved.is_file() and not saved.with_name("vocab.txt").is_file():
        ids = json_files.read_json(files.Source(saved))["model"]["vocab"]
        return {"word_pieces": sorted(ids, key=ids.get)}
    text = files.read_text(files.Source(hub.model_file(model, "vocab.txt")))
    return {"word_pieces": text.replace("\r\n", "\n").removesuffix("\n").split("\n")}


def read_sentence_pieces(model: str) -> dict[str, Any]:
    data = hub.first_file(model, "spiece.model", "tokenizer.json").read_bytes()
    return {"sentence_pieces": base64.b64encode(data).decode()}


def subwords_of(description: Mapping[str, Any]) -> Subwords:
    if "word_pieces" in description:
        return WordPieces(description["word_pieces"])
    return SentencePieces(base64.b64decode(description["sentence_pieces"]))
