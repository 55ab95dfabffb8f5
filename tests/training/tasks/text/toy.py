"""A tiny encoder and tiny text data sets, made without the network."""

import json

import numpy as np
import safetensors.numpy

from lbsd_jax.cli.main import main
from tests import golden

COLORS = ("red", "green", "blue")
WORDS = "the door is it old what color not . ? a cat sleeps".split()


def write_encoder(folder, backbone="bert"):
    """Saves the golden model with larger tables, and a tokeniser for it."""
    reference, random = golden.load(f"text/{backbone}_tiny"), np.random.default_rng(0)
    config = reference["config"] | {
        "model_type": backbone,
        "vocab_size": 40,
        "max_position_embeddings": 32,
    }
    weights = {name: np.float32(value) for name, value in reference["params"].items()}
    for name in weights:
        if "word_embedding" in name or "position_embedding" in name:
            weights[name] = random.normal(size=(40 if "word" in name else 32, 8)).astype(np.float32)
    folder.mkdir()
    safetensors.numpy.save_file(weights, folder / "model.safetensors")
    (folder / "config.json").write_text(json.dumps(config))
    (folder / "vocab.txt").write_text(
        "\n".join(["[PAD]", "[UNK]", "[CLS]", "[SEP]", *COLORS, *WORDS])
    )
    if backbone == "xlnet":
        import sentencepiece

        with (folder / "spiece.model").open("wb") as model:
            sentencepiece.SentencePieceTrainer.train(
                sentence_iterator=iter([*COLORS, *WORDS, "12, 12, The"] * 5),
                model_writer=model,
                vocab_size=38,
                hard_vocab_limit=False,
                control_symbols=["<cls>", "<sep>"],
                minloglevel=2,
            )
    return folder


def squad(prefix, count):
    paragraphs = []
    for i in range(count):
        color = COLORS[i % 3]
        context = (
            "It is old. " * (i % 2) + f"The door is {color}. " + "A cat sleeps. " * (i % 4) ** 2
        )
        answers = [{"text": color, "answer_start": context.index(color)}]
        paragraphs.append(
            {
                "context": context,
                "qas": [{"id": f"{prefix}{i}", "question": "What color?", "answers": answers}],
            }
        )
    return {"version": "1.1", "data": [{"title": "doors", "paragraphs": paragraphs}]}


def pairs(count):
    labels = {"entailment": "it is {}", "contradiction": "it is not {}", "neutral": "a cat is {}"}
    for i in range(count):
        label, color = list(labels)[i % 3], COLORS[i // 3 % 3]
        yield f"the door is {color} " + ". " * (i % 5), labels[label].format(color), label


def tsv(header, rows):
    return "".join("\t".join(map(str, row)) + "\n" for row in (header.split(), *rows))


def prepare(folder):
    for name, count in (("train", 48), ("dev", 8)):
        (folder / f"{name}-v1.1.json").write_text(json.dumps(squad(name, count)))
    (folder / "train.tsv").write_text(tsv("sentence1 sentence2 label", pairs(36)))
    (folder / "dev_matched.tsv").write_text(tsv("premise hypothesis gold_label", pairs(9)))
    two_way = (
        (p, h, label if label == "entailment" else "non-entailment", f"ex{i}", "subsequence")
        for i, (p, h, label) in enumerate(pairs(6))
    )
    (folder / "heuristics_evaluation_set.txt").write_text(
        tsv("sentence1 sentence2 gold_label pairID heuristic", two_way)
    )
    for name in ("squad", "nli"):
        assert main(["prepare", name, f"--data_dir={folder / 'data'}", f"--source={folder}"]) == 0
    return folder / "data"
