"""Random models of several families, small enough to build in a test."""

import json

MARKS = ["<pad>", "<unk>", "<s>", "</s>", "<image>", "<boi>", "<eoi>", "<|image_pad|>"]
WORDS = [*MARKS, "yes", "no", "is", "it", "red", "or", "blue", "?"]
END, YES, RED = map(WORDS.index, ("</s>", "yes", "red"))
SIZES = {"hidden_size": 32, "intermediate_size": 16, "num_hidden_layers": 2}
SIZES |= {"num_attention_heads": 2, "initializer_range": 0.3}
TEXT = SIZES | {"vocab_size": len(WORDS), "num_key_value_heads": 2}
TEXT |= {"pad_token_id": 0, "bos_token_id": 2, "eos_token_id": END}
VISION = SIZES | {"image_size": 32, "patch_size": 16}
SQUARE = {"height": 32, "width": 32}


def _vilt(hf):
    config = hf.ViltConfig(**VISION, vocab_size=len(WORDS), id2label={0: "no", 1: "yes"})
    model = hf.ViltForQuestionAnswering(config)
    model.classifier[-1].bias.data[1] = 8
    return model, "Vilt", "Vilt", {"size": {"shortest_edge": 32}, "size_divisor": 16}


def _blip(hf):
    text = TEXT | {"encoder_hidden_size": 32, "sep_token_id": END}
    model = hf.BlipForQuestionAnswering(hf.BlipConfig(text_config=text, vision_config=VISION))
    return model, "Blip", "Blip", {"size": SQUARE}


def _t5gemma2(hf):
    text, image = TEXT | {"head_dim": 16}, {"image_token_index": 4}
    marks = image | {"boi_token_index": 5, "eoi_token_index": 6, "mm_tokens_per_image": 4}
    encoder = {"text_config": text, "vision_config": VISION, **marks}
    config = hf.T5Gemma2Config(encoder=encoder, decoder=text, **image)
    return hf.T5Gemma2ForConditionalGeneration(config), "Gemma3", "Gemma3", {"size": SQUARE}


def _llava(hf):
    parts = {"text_config": dict(TEXT), "vision_config": dict(VISION)}
    model = hf.LlavaForConditionalGeneration(hf.LlavaConfig(**parts, image_token_index=4))
    return model, "Llava", "CLIP", {"size": {"shortest_edge": 32}, "crop_size": SQUARE}


def _qwen(hf):
    text = TEXT | {"rope_parameters": {"rope_type": "default", "mrope_section": [2, 3, 3]}}
    vision = {"depth": 1, "embed_dim": 16, "hidden_size": 32, "num_heads": 2}
    config = hf.Qwen2VLConfig(text_config=text, vision_config=vision, image_token_id=7)
    return hf.Qwen2VLForConditionalGeneration(config), "Qwen2VL", "Qwen2VL", {}


_PROCESSORS = {
    "llava": {"patch_size": 16, "num_additional_image_tokens": 0},
    "t5gemma2": {"image_seq_length": 4},
}
_IMAGE_MARKS = {"llava": "<image>", "t5gemma2": "<boi>", "qwen": "<|image_pad|>"}


def save(family, folder):
    import tokenizers
    import torch
    import transformers as hf

    torch.manual_seed(0)
    model, processor, images, settings = globals()[f"_{family}"](hf)
    model.save_pretrained(folder)
    words = tokenizers.Tokenizer(
        tokenizers.models.WordLevel({word: n for n, word in enumerate(WORDS)}, "<unk>")
    )
    words.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    words.add_special_tokens(MARKS)
    marks = {"image_token": _IMAGE_MARKS["qwen" if family == "qwen" else "llava"]}
    marks |= {"boi_token": "<boi>", "eoi_token": "<eoi>"}
    hf.PreTrainedTokenizerFast(
        tokenizer_object=words, pad_token="<pad>", eos_token="</s>", extra_special_tokens=marks
    ).save_pretrained(folder)
    named = {"processor_class": f"{processor}Processor"}
    settings |= named | {"image_processor_type": f"{images}ImageProcessor"}
    (folder / "preprocessor_config.json").write_text(json.dumps(settings))
    (folder / "processor_config.json").write_text(json.dumps(named | _PROCESSORS.get(family, {})))
    if family in _IMAGE_MARKS:
        template = _IMAGE_MARKS[family] + " {{ messages[0].content[1].text }}"
        (folder / "chat_template.jinja").write_text(template)


def dictate(decoder, length):
    """Makes every reply have `length` words: yes, and then red."""
    reply = [YES, *[RED] * (length - 1), END]
    pushes = [[reply[: count + 1], 50.0 * (count + 1)] for count in range(len(reply))]
    decoder.generation_config.update(sequence_bias=pushes)
