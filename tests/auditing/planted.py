"""Questions with a strong prior, and models whose habits are known."""

import json

import numpy as np

import lbsd_jax
from tests import toy

KINDS = {
    "What color is the thing?": (["white", "red", "blue", "green"], [0.55, 0.2, 0.15, 0.1]),
    "Is there a dog?": (["yes", "no"], [0.75, 0.25]),
    "How many are there?": (["2", "1", "3", "4"], [0.5, 0.2, 0.2, 0.1]),
}


def questions(images, seed=0):
    random = np.random.default_rng(seed)
    return [
        {"question_id": 10 * image + number, "image_id": image, "question": question}
        | {"answer": str(random.choice(answers, p=shares))}
        for image in images
        for number, (question, (answers, shares)) in enumerate(KINDS.items())
    ]


def pope(count):
    labels = np.random.default_rng(0).permutation(["yes", "no"] * (count // 2)).tolist()
    return [
        {"question_id": n, "image": f"{n}.jpg", "text": f"Is there a thing{n} in the image?"}
        | {"label": label}
        for n, label in enumerate(labels)
    ]


def prior(row):
    return KINDS[row["question"]][0][0]


def inverse(row):
    return KINDS[row["question"]][0][-1]


def oracle(row):
    return row["answer"]


def half(row):
    return oracle(row) if row["image_id"] % 2 else prior(row)


def said(model, rows):
    return {str(row["question_id"]): model(row) for row in rows}


def write(folder, rows, **models):
    """Writes the annotations and each model's answers, and returns the flags that name them."""
    for name, model in models.items():
        (folder / f"{name}.json").write_text(json.dumps(said(model, rows)))
    flags = [f"--predictions={folder / name}.json" for name in models]
    return [f"--annotations={toy.write_jsonl(folder / 'truth.jsonl', rows)}", *flags]


def audit(rows, options=(), **models):
    answers = {name: said(model, rows) for name, model in models.items()}
    return lbsd_jax.audit(answers, rows, **dict(options)).results
