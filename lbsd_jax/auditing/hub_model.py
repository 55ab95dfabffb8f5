"""A vision-language model that `transformers` runs, from the Hugging Face hub or a folder."""

import collections
import importlib.util
import re
import traceback
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from PIL import Image

from lbsd_jax import console
from lbsd_jax.auditing import respondents
from lbsd_jax.auditing.probes import Probe
from lbsd_jax.auditing.respondents import CUT_OFF, Reply, Respondent, Tokens, generated
from lbsd_jax.errors import LbsdError, UserError, is_out_of_memory, missing_extra
from lbsd_jax.io import hub
from lbsd_jax.io.paths import local

_RIVALS, _FIRST_TOKENS = 100, 4
# These encode each row of a batch on its own.
_TOWERS = (
    "Idefics3VisionTransformer",
    "SmolVLMVisionTransformer",
    "BlipVisionModel",
    "CLIPVisionModel",
    "SiglipVisionModel",
)


def _once_per_picture(forward: Callable[..., Any]) -> Callable[..., Any]:
    """Makes a vision tower encode neighbouring equal pictures once. That is most of the work."""
    import torch
    from torch.utils._pytree import tree_map_only

    def shared(pixel_values: Any, **options: Any) -> Any:
        is_new = (pixel_values[1:] != pixel_values[:-1]).flatten(1).any(1)
        is_new = torch.cat([is_new.new_ones(1), is_new])
        options = tree_map_only(torch.Tensor, lambda rows: rows[is_new], options)
        encoded = forward(pixel_values[is_new], **options)
        return tree_map_only(torch.Tensor, lambda rows: rows[is_new.cumsum(0) - 1], encoded)

    return shared


def _likeliest(logits: Any, text_of: Callable[[int], str]) -> list[Tokens]:
    """Returns each row's likeliest tokens or answers, the best first."""
    values, ids = logits.float().log_softmax(-1).topk(min(_RIVALS, logits.shape[-1]))
    rows = zip(ids.tolist(), values.tolist(), strict=True)
    return [list(zip(map(text_of, row), logprobs, strict=True)) for row, logprobs in rows]


def dtype_for(saved: str, device: str, has_bfloat16: bool) -> str:
    """Returns the type to compute in, given that of the saved weights."""
    if device == "cpu" or saved == "float32":
        return "float32"
    return "auto" if has_bfloat16 else "float16"


def _refusal(source: str, error: Exception) -> UserError:
    if "trust_remote_code" in str(error):
        return UserError(
            f"{source} comes with code of its own. If you have read it and trust it, add "
            "--trust_remote_code."
        )
    remedy = "Choose another, or serve it and give --endpoint"
    if re.search("torchvision|`accelerate`", "".join(traceback.format_exception(error)), re.I):
        remedy = 'Run pip install ".[transformers]", with torch and torchvision from one index'
    reason = " ".join(str(error).split())[:300]
    return UserError(f"transformers cannot load {source} ({reason}). {remedy}.")


class ChatModel(Respondent):
    """Answers greedily, in batches, on the best devices that PyTorch finds."""

    _auto_class = "AutoModelForImageTextToText"

    def __init__(self, name: str, trust_remote_code: bool, max_tokens: int) -> None:
        self.identity, self._max_tokens = respondents.identity_of(name), max_tokens
        if local(name).is_dir():
            self.name, self._source, revision = local(name).resolve().name, str(local(name)), ""
        else:
            self.name = name.rpartition("/")[2]
            self._source, _, revision = hub.pinned(name).partition("@")
        self._loading = {"revision": revision or None, "trust_remote_code": trust_remote_code}

    def prepare(self) -> None:
        import torch
        import transformers

        transformers.logging.set_verbosity_error()
        device = str(torch.accelerator.current_accelerator(check_available=True) or "cpu")
        has_bfloat16 = device != "cuda" or torch.cuda.is_bf16_supported(including_emulation=False)
        try:
            config = transformers.AutoConfig.from_pretrained(self._source, **self._loading)
            processor = transformers.AutoProcessor.from_pretrained(self._source, **self._loading)
            model = getattr(transformers, self._auto_class).from_pretrained(
                self._source,
                dtype=dtype_for(str(config.dtype).removeprefix("torch."), device, has_bfloat16),
                device_map=None if device == "cpu" else "auto",  # Over several cards, if need be.
                **self._loading,
            )
        except (ValueError, OSError, ImportError, RuntimeError) as error:
            raise _refusal(self._source, error) from error
        if self.takes == "instructions" and not getattr(processor, "chat_template", None):
            raise UserError(f"{self._source} has no chat template. Audit it as a Python callable.")
        processor.tokenizer.padding_side = "right" if config.is_encoder_decoder else "left"
        for module in model.modules():
            if type(module).__name__ in _TOWERS:
                module.forward = _once_per_picture(module.forward)
        console.note(f"{self.name} runs on {device}, in {str(model.dtype).partition('.')[2]}.")
        self._processor, self._model = processor, model.eval()

    def _group(self, photo: Image.Image, probe: Probe) -> int:
        """Only the questions of one group share a batch: here, those whose photograph fits a tile.

        SmolVLM would enlarge such a photograph and cut it into 17 tiles, which show nothing more.
        """
        images = self._processor.image_processor
        tile = getattr(images, "do_image_splitting", False) and getattr(images, "max_image_size", 0)
        return isinstance(tile, dict) and max(photo.size) <= tile["longest_edge"]

    def _inputs(self, photos: list[Image.Image], probes: Sequence[Probe]) -> Any:
        asked = ([{"type": "image"}, {"type": "text", "text": probe.text}] for probe in probes)
        chats = [[{"role": "user", "content": content}] for content in asked]
        prompts = self._processor.apply_chat_template(chats, add_generation_prompt=True)
        options = {"do_image_splitting": False} if self._group(photos[0], probes[0]) else {}
        if (start := self._processor.tokenizer.bos_token) and prompts[0].startswith(start):
            options["add_special_tokens"] = False
        images = [[photo] for photo in photos]
        inputs = self._processor(
            text=prompts, images=images, padding=True, return_tensors="pt", **options
        )
        return inputs.to(self._model.device, self._model.dtype)

    def _decoding(self, inputs: Any) -> tuple[Any, int, Any]:
        """Returns the module that writes, how many tokens precede a reply, and its end tokens."""
        start = 1 if self._model.config.is_encoder_decoder else inputs["input_ids"].shape[1]
        return self._model, start, self._model.generation_config.eos_token_id

    def _replies(self, photos: list[Image.Image], probes: Sequence[Probe]) -> list[Reply]:
        inputs, decode = self._inputs(photos, probes), self._processor.decode
        decoder, start, ends = self._decoding(inputs)
        config = self._model.config.get_text_config(decoder=True)
        positions = getattr(config, "max_position_embeddings", start + self._max_tokens)
        budget, ranked = max(min(self._max_tokens, positions - start), 1), list[list[Tokens]]()

        def rank(_: Any, __: Any, output: Any) -> None:  # All steps' logits would fill the memory.
            if len(ranked) < _FIRST_TOKENS:
                ranked.append(_likeliest(output.logits[:, -1], decode))

        with decoder.register_forward_hook(rank):
            greedy = {"do_sample": False, "num_beams": 1, "return_dict_in_generate": False}
            sequences = self._model.generate(**inputs, max_new_tokens=budget, **greedy)
        replies = []
        for row, tokens in enumerate(sequences[:, start:].tolist()):
            steps = [(decode(t), rivals[row]) for t, rivals in zip(tokens, ranked, strict=False)]
            reply = generated(decode(tokens, skip_special_tokens=True), steps, probes[row].labels)
            has_ended = len(tokens) < budget or np.isin(tokens, ends).any()
            replies.append(reply if has_ended else CUT_OFF)
        return replies

    def __call__(self, photos: list[Image.Image], probes: Sequence[Probe]) -> list[Reply]:
        groups, replies = collections.defaultdict(list), dict[int, Reply]()
        for row, (photo, probe) in enumerate(zip(photos, probes, strict=True)):
            groups[self._group(photo, probe)].append(row)
        for rows in groups.values():
            batch = [photos[row] for row in rows], [probes[row] for row in rows]
            try:
                replies |= zip(rows, self._replies(*batch), strict=True)
            except (RuntimeError, MemoryError) as error:
                if not is_out_of_memory(error):
                    raise
                raise LbsdError(
                    f"{self.name} ran out of memory on {len(rows)} questions at a time. Give a "
                    "smaller --batch_size, or smaller photographs."
                ) from error
        return [replies[row] for row in range(len(probes))]


class Blip(ChatModel):
    """BLIP-VQA, which encodes a bare question and writes its answer with a decoder."""

    _auto_class, takes = "AutoModelForVisualQuestionAnswering", "question"

    def _group(self, photo: Image.Image, probe: Probe) -> int:
        """Its decoder would attend to padding, so only equally long questions share a batch."""
        return len(self._processor.tokenizer(probe.text)["input_ids"])

    def _inputs(self, photos: list[Image.Image], probes: Sequence[Probe]) -> Any:
        most = self._model.config.get_text_config().max_position_embeddings
        if self._group(photos[0], probes[0]) > most:
            console.warn(f"{self.name} reads {most} tokens, and not the end of {probes[0].text!r}.")
        options = {"truncation": True, "max_length": most, "return_tensors": "pt"}
        inputs = self._processor(images=photos, text=[probe.text for probe in probes], **options)
        return inputs.to(self._model.device, self._model.dtype)

    def _decoding(self, inputs: Any) -> tuple[Any, int, Any]:
        return self._model.text_decoder, 1, self._model.config.text_config.sep_token_id


class Vilt(Blip):
    """ViLT, which reads as BLIP does, and chooses from a list of answers."""

    def _replies(self, photos: list[Image.Image], probes: Sequence[Probe]) -> list[Reply]:
        import torch

        with torch.inference_mode():
            logits = self._model(**self._inputs(photos, probes)).logits
        ranked = _likeliest(logits, self._model.config.id2label.get)
        return [
            Reply(answers[0][0], respondents.logprobs_of(answers, probe.labels))
            for answers, probe in zip(ranked, probes, strict=True)
        ]


def hub_model(name: str, trust_remote_code: bool, max_tokens: int) -> Respondent:
    """Returns the model of this name or folder. Its weights are read only if it is asked."""
    if not all(map(importlib.util.find_spec, ("torch", "transformers"))):
        raise missing_extra(f"Running {name}", "transformers")
    kinds = {"BlipForQuestionAnswering": Blip, "ViltForQuestionAnswering": Vilt}
    architecture, *_ = hub.model_config(name).get("architectures") or [None]
    return kinds.get(architecture, ChatModel)(name, trust_remote_code, max_tokens)
