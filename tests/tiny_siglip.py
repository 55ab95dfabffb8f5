"""A SigLIP with random weights under the published names, made without the network."""

import json

import numpy as np
import safetensors.numpy
import sentencepiece

WIDTH, INNER, SIDE, PATCH, LENGTH = 16, 24, 8, 2, 12
TOWER = {
    "hidden_size": WIDTH,
    "intermediate_size": INNER,
    "num_hidden_layers": 1,
    "num_attention_heads": 2,
}


def write(folder):
    random, shapes = np.random.default_rng(0), {}

    def linear(name, inputs=WIDTH, outputs=WIDTH):
        shapes.update({f"{name}.weight": (outputs, inputs), f"{name}.bias": (outputs,)})

    def norm(name):
        shapes.update({f"{name}.weight": (WIDTH,), f"{name}.bias": (WIDTH,)})

    layers = [f"{tower}_model.encoder.layers.0" for tower in ("text", "vision")]
    for layer in layers:
        for name in ("q", "k", "v", "out"):
            linear(f"{layer}.self_attn.{name}_proj")
        for number in (1, 2):
            norm(f"{layer}.layer_norm{number}")
    for owner in (*layers, "vision_model.head"):
        linear(f"{owner}.mlp.fc1", outputs=INNER)
        linear(f"{owner}.mlp.fc2", inputs=INNER)
    for name in (
        "text_model.final_layer_norm",
        "vision_model.post_layernorm",
        "vision_model.head.layernorm",
    ):
        norm(name)
    linear("text_model.head")
    linear("vision_model.head.attention.out_proj")
    shapes |= {
        "text_model.embeddings.token_embedding.weight": (40, WIDTH),
        "text_model.embeddings.position_embedding.weight": (LENGTH, WIDTH),
        "vision_model.embeddings.patch_embedding.weight": (WIDTH, 3, PATCH, PATCH),
        "vision_model.embeddings.patch_embedding.bias": (WIDTH,),
        "vision_model.embeddings.position_embedding.weight": ((SIDE // PATCH) ** 2, WIDTH),
        "vision_model.head.probe": (1, 1, WIDTH),
        "vision_model.head.attention.in_proj_weight": (3 * WIDTH, WIDTH),
        "vision_model.head.attention.in_proj_bias": (3 * WIDTH,),
    }
    weights = {k: random.normal(0, 0.3, shape).astype(np.float32) for k, shape in shapes.items()}
    folder.mkdir()
    safetensors.numpy.save_file(weights, folder / "model.safetensors")
    config = {
        "model_type": "siglip",
        "text_config": TOWER | {"max_position_embeddings": LENGTH, "vocab_size": 40},
        "vision_config": TOWER | {"image_size": SIDE, "patch_size": PATCH},
    }
    (folder / "config.json").write_text(json.dumps(config))
    with (folder / "tokenizer.model").open("wb") as model:
        sentencepiece.SentencePieceTrainer.train(
            sentence_iterator=iter(
                "a photo of red. green. blue. white. yes. no. 1. 2. teal.".split()
            ),
            model_writer=model,
            model_type="word",
            vocab_size=40,
            hard_vocab_limit=False,
            minloglevel=2,
        )
    return folder
