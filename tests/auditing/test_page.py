import csv
import re
import subprocess
import sys

import pytest
from PIL import Image

import lbsd_jax
from lbsd_jax.report import figures
from tests import toy
from tests.auditing import planted
from tests.report.test_report import HOSTILE, assert_paper_table_compiles

ROWS = [
    row | {"site": HOSTILE[row["image_id"] % 4], "question": row["question"] + HOSTILE[0]}
    for row in planted.questions(range(1, 41))
]


@pytest.fixture(scope="module")
def audit(tmp_path_factory):
    folder = tmp_path_factory.mktemp("audit")
    for number in range(1, 41):
        Image.new("RGB", (8, 8)).save(folder / f"{number}.png")
    answers = planted.said(lambda row: row["answer"] if row["image_id"] % 3 else HOSTILE[0], ROWS)
    models = dict.fromkeys(HOSTILE[:2], answers)
    return lbsd_jax.audit(models, ROWS, folder, folder / "out", by="site", embed_images=True)


def test_the_page_is_self_contained_and_users_text_stays_text(audit):
    page = audit.page.read_text("utf-8")
    for html in (page, audit._repr_html_()):
        assert "<script>alert" not in html and "&lt;script&gt;" in html
    links = re.findall('href="(.*?)"', page)
    assert page.count("src=") == page.count('src="data:') and "//" not in "".join(links)
    assert "image/jpeg" in page and "Scores on test by site" in page


def test_the_table_for_a_paper_compiles(audit, tmp_path):
    text = (audit.page.parent / "tables/paper.tex").read_text("utf-8")
    assert_paper_table_compiles(text.replace("猫", ""), tmp_path)


def test_the_frame_has_the_scores(audit):
    frame = audit.to_frame().set_index(["section", "split", "model"])
    assert (
        dict(frame.loc["scores", "test", HOSTILE[0]]) == audit.results["scores"]["test"][HOSTILE[0]]
    )


def test_the_users_files_stay(tmp_path, lbsd):
    flags = planted.write(tmp_path, ROWS, m=planted.oracle)
    (tmp_path / "audit.json").write_text("mine")
    before = toy.snapshot(tmp_path)
    assert "files of yours" in lbsd("audit", *flags, f"--out={tmp_path}", status=2)
    assert toy.snapshot(tmp_path) == before


def test_no_photograph_column_or_path_leaves_unless_it_is_asked_for(tmp_path):
    rows = []
    for row in planted.questions(range(1, 21)):
        path = tmp_path / f"{row['image_id']}.png"
        Image.new("RGB", (8, 8), (row["image_id"], 0, 0)).save(path)
        rows.append(row | {"image_id": str(path), "patient": f"Lovelace {row['image_id'] % 3}"})
    out = tmp_path / "out"
    lbsd_jax.audit(lambda photos, questions: ["2"] * len(photos), rows, tmp_path, out)
    written = b"".join(path.read_bytes() for path in out.rglob("*") if path.is_file())
    assert b"What color" in written
    for private in ("Lovelace", "patient", "image/jpeg", tmp_path.name):
        assert private.encode() not in written


def test_no_jax_is_imported(tmp_path):
    words = ["audit", *planted.write(tmp_path, ROWS, m=planted.oracle), f"--out={tmp_path}/out"]
    code = f"import sys, lbsd_jax.cli.main as m; sys.exit(m.main({words}) or 'jax' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], capture_output=True).returncode == 0


def test_the_table_of_types_has_numbers_and_columns_of_its_own(tmp_path):
    rows = planted.questions(range(1, 1101))
    lbsd_jax.audit({name: planted.said(planted.half, rows) for name in "ab"}, rows, out=tmp_path)
    with (tmp_path / "tables/by-question_type-test.csv").open(encoding="utf-8") as file:
        header, first, *_ = csv.reader(file)
    assert len(set(header)) == len(header) and first[:3] == ["what color is the", "white", "1100"]


def test_a_wrong_folder_or_a_damaged_photograph_is_named_and_stops_nothing(tmp_path, lbsd):
    flags = [*planted.write(tmp_path, ROWS, m=lambda _: "red"), "--embed_images"]
    for name, stems in (("others", ["x"]), ("damaged", range(1, 41))):
        (tmp_path / name).mkdir()
        for stem in stems:
            (tmp_path / name / f"{stem}.jpg").write_text("not a picture")
    audit = ["audit", *flags, f"--out={tmp_path / 'out'}"]
    assert "matches no question" in lbsd(*audit, f"--images={tmp_path / 'others'}")
    assert "shown without its photograph" in lbsd(*audit, f"--images={tmp_path / 'damaged'}")


def test_two_checkpoints_of_one_model_get_labels_of_their_own():
    names = [f"llava-onevision-qwen2-7b-finetuned-checkpoint-{step}" for step in (1000, 2000)]
    audit = lbsd_jax.audit({name: planted.said(planted.oracle, ROWS) for name in names}, ROWS)
    figure = next(figures.guessing_figures(audit._analysis, "audit")).figure
    labels = [label.get_text() for label in figure.axes[0].get_yticklabels()]
    assert labels[0].endswith("1000") and labels[1].endswith("2000")
