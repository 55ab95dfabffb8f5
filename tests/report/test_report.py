import csv
import json
import shutil
import subprocess

import pytest
from PIL import Image

import lbsd_jax
from lbsd_jax import console
from lbsd_jax.analysis.statistics import Gain
from lbsd_jax.data.pictures import Album
from lbsd_jax.report import formats, latex
from lbsd_jax.training.comparing import figures
from tests import toy

HOSTILE = ["<script>alert(1)</script>", "50% & _x_ $a^{$ \\input [é] 猫", "=1+1", "a|b\n*c*"]


@pytest.fixture(scope="module")
def photo_run(tmp_path_factory):
    """A run on photographs, whose answers and extra column are hostile text."""
    folder = tmp_path_factory.mktemp("photos")
    (folder / "images").mkdir()
    for number in range(1, 53):
        Image.new("RGB", (40, 20), toy.COLORS[number % 4]).save(folder / f"images/{number}.png")
    tables = {"train": toy.questions(range(1, 41)), "test": toy.questions(range(41, 53))}
    for row in (*tables["train"], *tables["test"]):
        row["site"] = HOSTILE[row["image_id"] % 4]
        row["answer"] = dict(zip(toy.COLORS, HOSTILE, strict=True)).get(
            row["answer"], row["answer"]
        )
    paths = {name: toy.write_jsonl(folder / f"{name}.jsonl", rows) for name, rows in tables.items()}
    lbsd_jax.prepare(
        "custom",
        folder / "data",
        **paths,
        features=folder / "images",
        model="pixels",
        pixels=4,
        grid=2,
    )
    return toy.train(folder / "data", folder / "run")


@pytest.fixture(scope="module")
def report(photo_run, tmp_path_factory):
    return lbsd_jax.write_report(
        photo_run.workdir, tmp_path_factory.mktemp("report"), by=["site"]
    ).parent


def test_the_page_is_self_contained_and_users_text_stays_text(report):
    page = (report / "index.html").read_text("utf-8")
    assert "<script>alert" not in page and "&lt;script&gt;" in page
    assert page.count("src=") == page.count('src="data:') >= 5 and 'href="http' not in page
    assert "Theorem 1" in page and "control: inverted prior" in page and "Published" not in page
    assert "<script" not in (report / "tables.md").read_text("utf-8")
    with (report / "tables/custom-by-site.csv").open(encoding="utf-8") as file:
        assert {row[0] for row in csv.reader(file)} == {"site", *HOSTILE[:2], "'=1+1", HOSTILE[3]}
    assert len(list((report / "figures").glob("*.pdf"))) == 4


def pdflatex(path):
    if not shutil.which("pdflatex"):
        pytest.skip("pdflatex is not installed")
    command = ["pdflatex", "-halt-on-error", "-no-shell-escape", path.name]
    done = subprocess.run(command, cwd=path.parent, capture_output=True, stdin=subprocess.DEVNULL)
    assert done.returncode == 0, done.stdout[-2000:]
    return done.stdout


def assert_paper_table_compiles(text, folder):
    for packages in ("booktabs", "booktabs,graphicx"):
        head = r"\documentclass[twocolumn]{article}\usepackage{" + packages + r"}\begin{document}"
        (folder / "paper.tex").write_text(head + "\n" + text + r"\end{document}", "utf-8")
        log = pdflatex(folder / "paper.tex")
    assert b"Overfull" not in log


def test_the_latex_compiles(report, tmp_path):
    pdflatex(report / "tables.tex")
    text = (report / "tables/custom-paper.tex").read_text("utf-8")
    assert "\nLMH + LBSD & " in text and "One seed" in text
    assert_paper_table_compiles(text, tmp_path)


def test_a_table_for_a_paper_escapes_its_text():
    blocks = {"": [latex.Row("B_", ["2.00"])], "Published": [latex.Row("C", [latex.number(None)])]}
    text = latex.paper_table("Method", [("test", "overall")], blocks, "50%", "x")
    assert r"B\_ & 2.00 \\" in text and r"\caption{50\%}" in text
    assert r"C & -- \\" in text and r"\multicolumn{1}{c}{Test}" in text
    assert latex.latex_text('λ=1, "no", ναι') == r"$\lambda$=1, ``no'', ναι"


def test_a_run_predicts_a_table_from_photographs(photo_run):
    table, images = photo_run.workdir.parent / "test.jsonl", photo_run.workdir.parent / "images"
    saved = json.loads((photo_run.workdir / "predictions/test.json").read_text("utf-8"))
    assert photo_run.predict(table, images) == [row["answer"] for row in saved]


def test_formats_on_paper():
    rows = [["@x", formats.shown(-1.5)], ["50% & _x_", formats.shown(Gain(2))]]
    table = formats.Table("t", "T", "", ["name", "gain"], rows)
    assert formats.as_csv(table).splitlines() == ["name,gain", "'@x,-1.50", "50% & _x_,+2.00"]
    assert r"50\% \& \_x\_ & +2.00 \\" in latex.as_latex(table)
    rows = [["a (1 to 2)", formats.shown(Gain(1.5, 2), 1)], ["1,000", formats.shown(1000, 0)]]
    bounded = table._replace(rows=rows)
    assert formats.as_csv(bounded).splitlines() == [
        "name,gain,gain low,gain high",
        "a (1 to 2),+1.5,-0.5,+3.5",
        '"1,000",1000,,',
    ]
    bare = formats.without_intervals(bounded, but="")
    assert bare.texts[1:] == [["a (1 to 2)", "+1.5"], ["1,000", "1,000"]]


@pytest.mark.parametrize("control", "\x1b\x07\x08\x9b\u202e")
def test_control_characters_stay_text(control, capsys):
    text, spelled = f"a{control}[2J", f"u{ord(control):04x}"
    table = formats.Table("t", text, text, [text], [[text]])
    console.say(text)
    console.warn(text)
    written = [form(table) for form in (formats.as_text, formats.as_markdown, formats.as_csv)]
    for output in (*written, formats.as_bullets({text: [text]}), *capsys.readouterr()):
        assert control not in output and spelled in output


def test_own_photographs_are_embedded_only_on_request(photo_run, tmp_path, lbsd, monkeypatch):
    drawn = []
    monkeypatch.setattr(
        figures,
        "draw_attention",
        lambda photo, *_: drawn.append(photo) or Image.new("RGB", (1, 1)),
    )
    monkeypatch.setattr(figures, "FIGURES", figures.FIGURES[:1])
    lbsd("report", photo_run.workdir, f"--out={tmp_path}")
    assert drawn and not any(drawn)
    lbsd("report", photo_run.workdir, f"--out={tmp_path}", "--embed_images")
    assert drawn[-1].size == (40, 20)


def relabelled(run, target, **config):
    """Copies a run, as if it had been made with other settings."""
    shutil.copytree(run.workdir, target)
    record = json.loads((target / "run.json").read_text())
    record["config"] |= config
    (target / "run.json").write_text(json.dumps(record))
    return target


def test_only_runs_that_differ_by_seed_are_pooled(photo_run, toy_run, tmp_path):
    from lbsd_jax.training.comparing.collection import collect

    for name, config in {
        "a": {},
        "b": {},
        "c": {"seed": 1},
        "d": {"top_k": 2},
        "e": {"select": "holdout"},
    }.items():
        relabelled(toy_run, tmp_path / name, **config)
    sections, notices = collect([tmp_path, photo_run.workdir])
    assert [[len(group.runs) for group in section.rows] for section in sections] == [
        [2, 1],
        [1],
        [1],
    ]
    assert sections[0].rows[1].label == "LBSD lmh,lmh [top_k=2]"
    assert "neither pooled nor compared" in notices[0] and "seed 0 twice" in notices[1]


@pytest.mark.slow
def test_two_benchmarks_give_a_gap_index_and_published_figures(toy_run, tmp_path, lbsd):
    relabelled(toy_run, tmp_path / "runs/cp", dataset="vqacp_v2")
    usual = relabelled(toy_run, tmp_path / "runs/v2", dataset="vqa_v2")
    (usual / "results.json").write_text(
        (usual / "results.json").read_text().replace('"test"', '"val"')
    )
    for kind in ("npz", "json"):
        (usual / f"details/test.{kind}").rename(usual / f"details/val.{kind}")
    lbsd("report", tmp_path / "runs", f"--out={tmp_path}")
    assert (tmp_path / "tables/gap.csv").read_text().splitlines()[1].split(",")[-2] == "0.00"
    assert "LMH + LBSD (published)" in (tmp_path / "index.html").read_text("utf-8")


def test_asking_about_a_photograph_gives_the_runs_own_prediction(photo_run, tmp_path, lbsd):
    photo, question = photo_run.workdir.parent / "images/41.png", "What color is it?"
    answer = photo_run.ask(photo, question)
    assert (
        answer.answer
        == json.loads((photo_run.workdir / "predictions/test.json").read_text())[0]["answer"]
    )
    assert (
        answer.answers
        == photo_run.ask(41, question).answers
        == photo_run.ask(Image.open(photo), question).answers
    )
    assert answer.attention.sum() == pytest.approx(1, abs=1e-2) and 1 <= answer.gu <= 2.72
    printed = lbsd(
        "ask",
        photo_run.workdir,
        f"--image={photo}",
        "--question=What zebra?",
        f"--out={tmp_path / 'a.png'}",
    )
    assert "never saw: zebra" in printed and "The students" in printed
    assert Image.open(tmp_path / "a.png").size == (960, 560)


def test_a_photograph_named_as_a_stored_image_is_drawn_on(toy_run, photo_run):
    answer = toy_run.ask(photo_run.workdir.parent / "images/41.png", "Is it red?")
    assert answer.answers == toy_run.ask(41, "Is it red?").answers
    assert answer._about.photo.size == (40, 20) and answer._about.features.boxes.any()


def test_a_run_on_annotated_objects_asks_for_an_image_id(toy_run, tmp_path):
    vocabulary = shutil.copytree(toy_run.workdir, tmp_path / "run") / "vocabulary.json"
    vocabulary.write_text(vocabulary.read_text().replace('"imported"', '"objects"'))
    with pytest.raises(lbsd_jax.UserError, match=r"reads annotated objects.*Give an image id"):
        lbsd_jax.load(tmp_path / "run").ask(Image.new("RGB", (4, 4)), "Is it red?")


def test_stored_boxes_are_drawn_on_the_photographs_of_a_folder(toy_run, photo_run):
    from lbsd_jax.training.comparing import collection

    (section,), _ = collection.collect([toy_run.workdir])
    album = Album(photo_run.workdir.parent / "images")
    (shown,) = figures.attention(section, album, "").rows.values()
    assert shown and all(example.picture.size == (360, 180) for example in shown)


def test_a_run_on_imported_features_takes_an_id_or_an_array(toy_run, tmp_path):
    Image.new("RGB", (4, 4)).save(unknown := tmp_path / "holiday.png")
    assert (
        toy_run.ask("41", "Is it red?").answers
        == toy_run.ask(toy.features(41), "Is it red?").answers
    )
    for image, words in (
        (unknown, "imported features"),
        (toy.features(1, size=5), "5 features a region"),
        ("lost.jpg", "neither a file nor an image"),
    ):
        with pytest.raises(lbsd_jax.UserError, match=words):
            toy_run.ask(image, "Is it red?")


def test_named_lists_of_ids_are_scored(toy_data, tmp_path, lbsd):
    said = [
        {"question_id": row["question_id"], "answer": "green"}
        for row in toy.questions(range(41, 53))
    ]
    (tmp_path / "lists.json").write_text('{"head": [4100, 4101], "tail": ["4200"]}')
    (tmp_path / "easy.txt").write_text("4100\n")
    files = (
        f"--annotations={toy_data.parent / 'test.jsonl'}",
        f"--predictions={toy.write_jsonl(tmp_path / 'p', said)}",
    )
    lists = f"--subset={tmp_path / 'lists.json'}", f"--subset=sure={tmp_path / 'easy.txt'}"
    found = json.loads(lbsd("score", *files, *lists, "--json"))["subsets"]
    assert {name: part["overall"] for name, part in found.items()} == {
        "head": 50,
        "tail": 0,
        "sure": 100,
    }
