"""One table, in any layout and spelling, is the same questions to every command."""

import csv
import json

from hypothesis import Phase, given, settings
from hypothesis import strategies as st

import lbsd_jax
from lbsd_jax.data import prepared
from tests import toy
from tests.io.saving import save

# The toy data has features for these images.
TABLE = [
    (41 + n // 2, ["What color is it?", 'Is it "wet", or not?'][n % 2], answer)
    for n, answer in enumerate(["red", "no", "blue", "none", "2", "na"] * 3)
]
HEADERS = [str, str.upper, lambda name: name.replace("_", " ").title()]
IMAGE_IDS = [int, float, str, "COCO_val2014_{:012}.jpg".format]


def named(*names):
    return lambda image, question, answer: dict(zip(names, (image, question, answer), strict=True))


def chat(image, question, answer):
    turns = [{"from": "human", "value": f"<image>\n{question}"}, {"from": "gpt", "value": answer}]
    return {"image": image, "conversations": turns}


# Each makes a row, and may need --columns.
LAYOUTS = {
    "ours": (named("image_id", "question", "answer"), ""),
    "aliases": (named("img_id", "question", "ground_truth"), ""),
    "own names": (named("bild", "frage", "wort"), "image_id=bild,question=frage,answer=wort"),
    "places": (named("bild", "frage", "wort"), "image_id=1,question=2,answer=3"),
    "LLaVA": (lambda i, q, a: {"image": i, "text": f"{q}\nBe brief.", "answer": a}, ""),
    "chat": (chat, ""),
    "grouped": (lambda i, q, a: {"image": i, "qas": [{"question": q, "answer": a}]}, ""),
}


def triples(images, questions, answers):
    numbers = [int(str(image).removesuffix(".jpg").removesuffix(".0")[-2:]) for image in images]
    return list(zip(numbers, questions, answers, strict=True))


def by_prepare(lbsd, path, flags, folder, toy_data):
    train = [f"--train={toy_data.parent / 'train.jsonl'}", f"--data_dir={folder / 'data'}"]
    store = prepared.load(toy_data, "custom").features.folder
    lbsd("prepare", "custom", *train, f"--test={path}", f"--features={store}", *flags)
    test = prepared.load(folder / "data", "custom").splits["test"]
    return triples(test["image_id"], test["question"], test["answer"])


def by_split(lbsd, path, flags, folder):
    lbsd("split", str(path), "--by=random", f"--out={folder / 'split'}", *flags)
    lines = [
        line for part in (folder / "split").iterdir() for line in part.read_text().splitlines()
    ]
    rows = sorted(map(json.loads, lines), key=lambda row: int(row["question_id"]))
    return triples(*([row[name] for row in rows] for name in ("image_id", "question", "answer")))


def by_inspect(lbsd, path, flags, folder):
    lbsd("inspect", f"--test={path}", f"--out={folder / 'inspection'}", *flags)
    text = (folder / "inspection/questions.csv").read_text("utf-8-sig")
    return [(row["question"], row["answer"]) for row in csv.DictReader(text.splitlines())]


def weights(model):
    return (model.workdir / "model.safetensors").read_bytes()


@settings(max_examples=7, phases=[Phase.generate])  # Shrinking would take minutes.
@given(
    layout=st.sampled_from(list(LAYOUTS)),
    suffix=st.sampled_from(["csv", "tsv", "xlsx", "json", "jsonl.gz", "parquet"]),
    header=st.sampled_from(HEADERS),
    image_id=st.sampled_from(IMAGE_IDS),
    table=st.permutations(TABLE),
)
def test_every_command_reads_the_same_questions(
    layout, suffix, header, image_id, table, lbsd, toy_data, toy_run, tmp_path_factory
):
    folder, (row_of, pairs) = tmp_path_factory.mktemp("table"), LAYOUTS[layout]
    rows = [row_of(image_id(image), question, answer) for image, question, answer in table]
    rows = [{header(name): cell for name, cell in row.items()} for row in rows]
    path, flags = save(folder / f"table.{suffix}", rows), [f"--columns={pairs}"] if pairs else []
    assert by_prepare(lbsd, path, flags, folder, toy_data) == table
    assert by_split(lbsd, path, flags, folder) == table
    assert by_inspect(lbsd, path, flags, folder) == [row[1:] for row in table]

    # These replies are right only if each meets its own question, which its prompt confirms.
    replies = [
        {"question_id": n, "prompt": question, "prediction": answer if n > 9 else "wrong"}
        for n, (_, question, answer) in enumerate(table, 1)
    ]
    replies = toy.write_jsonl(folder / "replies.jsonl", replies[::-1])
    printed = lbsd("score", f"--annotations={path}", f"--predictions={replies}", "--json", *flags)
    assert '"overall": 50.0' in printed
    audit = lbsd_jax.audit({"m": replies}, path, **({"columns": pairs} if pairs else {}))
    assert audit.results["scores"]["test"]["m"]["overall"] == 50

    # A model answers it, and is adapted to it, as it is by the plain table.
    plain, renames = [LAYOUTS["ours"][0](*row) for row in table], pairs.split(",") if pairs else []
    answers, expected = toy_run.predict(path, columns=renames), toy_run.predict(plain)
    assert (answers, vars(answers)) == (expected, vars(expected))
    adapted = toy_run.adapt(path, columns=renames, out=folder / "adapted")
    assert weights(adapted) == weights(toy_run.adapt(plain, out=folder / "plain"))
