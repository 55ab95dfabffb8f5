"""A vision-language model that `transformers` runs, from the Hugging Face hub or a folder."""

import functools
import importlib.util
from collections.abc import Callable, Sequence
from typing import Any

from PIL import Image

from lbsd_jax import console
from lbsd_jax.auditing.probes import Probe
from lbsd_jax.auditing.respondents import Reply, Respondent, generated, opens_with_label
from lbsd_jax.errors import UserError, missing_extra
from lbsd_jax.io import hub, storage
from lbsd_jax.io.paths import local

_SHORT, _LONG = 16, 1024  # Tokens for an answer, and for thoughts before it.
_RIVALS, _FIRST_TOKENS = 100, 4
# These encode each row of a batch on its own.
_TOWERS = (
    "Idefics3VisionTransformer",
    "SmolVLMVisionTransformer",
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


class HubModel(Respondent):
    """Answers greedily, in batches, on the best device that PyTorch finds."""

    def __init__(self, name: str, trust_remote_code: bool) -> None:
        if not all(map(importlib.util.find_spec, ("torch", "transformers"))):
            raise missing_extra(f"Running {name}", "transformers")
        hub.model_config(name)  # Refuses a wrong name, and fixes the revision.
        if local(name).is_dir():
            self.name, self.identity = local(name).resolve().name, hub.stamp(name)
            self._source, revision = str(local(name)), ""
        else:
            self.name, self.identity = name.rpartition("/")[2], storage.digest(hub.pinned(name))
            self._source, _, revision = hub.pinned(name).partition("@")
        self._loading = {"revision": revision or None, "trust_remote_code": trust_remote_code}

    @functools.cached_property
    def _loaded(self) -> tuple[Any, Any]:
        import torch
        import transformers

        transformers.logging.set_verbosity_error()
        device = torch.accelerator.current_accelerator(check_available=True) or "cpu"
        try:
            transformers.AutoConfig.from_pretrained(self._source, **self._loading)  # Fails soonest.
            processor = transformers.AutoProcessor.from_pretrained(self._source, **self._loading)
            model = transformers.AutoModelForImageTextToText.from_pretrained(
                self._source, dtype="float32" if device == "cpu" else "auto", **self._loading
            )
        except (ValueError, OSError, ImportError) as error:
            if "trust_remote_code" in str(error):
                raise UserError(
                    f"{self._source} comes with code of its own. If you have read it and trust "
                    "it, add --trust_remote_code."
                ) from None
            reason = " ".join(str(error).split())[:300]
            raise UserError(
                f"transformers cannot load {self._source} as a vision-language model ({reason}). "
                "Choose another, or serve it and give --endpoint."
            ) from error
        if not getattr(processor, "chat_template", None):
            raise UserError(f"{self._source} has no chat template. Audit it as a Python callable.")
        processor.tokenizer.padding_side = "left"
        for module in model.modules():
            if type(module).__name__ in _TOWERS:
                module.forward = _once_per_picture(module.forward)
        console.note(f"{self.name} runs on {device}, in {str(model.dtype).partition('.')[2]}.")
        return processor, model.to(device).eval()

    def prepare(self) -> None:
        self._loaded  # noqa: B018

    def _fits_one_tile(self, photo: Image.Image) -> bool:
        """SmolVLM would enlarge it and cut it into 17 tiles, which show nothing more."""
        images = self._loaded[0].image_processor
        tile = getattr(images, "do_image_splitting", False) and getattr(images, "max_image_size", 0)
        return isinstance(tile, dict) and max(photo.size) <= tile["longest_edge"]

    def _generate(
        self, photos: list[Image.Image], probes: Sequence[Probe], length: int
    ) -> list[tuple[Reply, bool]]:
        """Returns each reply, and whether it was cut off before its answer."""
        processor, model = self._loaded
        asked = ([{"type": "image"}, {"type": "text", "text": probe.text}] for probe in probes)
        chats = [[{"role": "user", "content": content}] for content in asked]
        prompts = processor.apply_chat_template(chats, add_generation_prompt=True)
        options = {"do_image_splitting": False} if self._fits_one_tile(photos[0]) else {}
        if (start := processor.tokenizer.bos_token) and prompts[0].startswith(start):
            options["add_special_tokens"] = False
        images = [[photo] for photo in photos]
        inputs = processor(
            text=prompts, images=images, padding=True, return_tensors="pt", **options
        )
        output = model.generate(
            **inputs.to(model.device, model.dtype),
            max_new_tokens=length,
            do_sample=False,
            num_beams=1,
            output_logits=length == _SHORT,
            return_dict_in_generate=True,
        )
        new, decode = output.sequences[:, inputs["input_ids"].shape[1] :], processor.decode
        first = (output.logits or ())[:_FIRST_TOKENS]
        ranked = [logits.float().log_softmax(-1).topk(_RIVALS) for logits in first]
        replies = []
        for row, probe in enumerate(probes):
            steps = []
            for token, (values, ids) in zip(new[row], ranked, strict=False):
                rivals = zip(map(decode, ids[row].tolist()), values[row].tolist(), strict=True)
                steps.append((decode(token), list(rivals)))
            text = decode(new[row], skip_special_tokens=True).strip()
            is_cut = new.shape[1] == length and decode(new[row, -1], skip_special_tokens=True)
            is_cut = bool(is_cut) and not opens_with_label(text, probe.labels)
            replies.append((generated(text, steps, probe.labels), is_cut))
        return replies

    def __call__(self, photos: list[Image.Image], probes: Sequence[Probe]) -> list[Reply]:
        replies: dict[int, Reply] = {}
        for is_small in (True, False):
            rows = [i for i, photo in enumerate(photos) if self._fits_one_tile(photo) == is_small]
            for length in (_SHORT, _LONG):
                if rows:
                    new = self._generate(
                        [photos[i] for i in rows], [probes[i] for i in rows], length
                    )
                    replies |= {row: reply for row, (reply, _) in zip(rows, new, strict=True)}
                    rows = [row for row, (_, is_cut) in zip(rows, new, strict=True) if is_cut]
        return [replies[row] for row in range(len(probes))]
