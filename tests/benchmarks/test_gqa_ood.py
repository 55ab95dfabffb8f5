"""GQA-OOD's usual split is a part of its test, which must never stand in for the holdout."""

import json

import pytest

from tests import toy


def write_split(path, images, answer=None):
    entries = {
        str(row["question_id"]): {
            "question": row["question"],
            "answer": answer or row["answer"],
            "imageId": str(row["image_id"]),
            "isBalanced": True,
            "types": {"structural": "query", "semantic": "attr", "detailed": row["question"][:2]},
        }
        for row in toy.questions(images)
    }
    path.write_text(json.dumps(entries))
    return path


@pytest.mark.slow
def test_it_trains_and_reports_with_a_holdout_of_its_own(lbsd, tmp_path):
    toy.write_sources(tmp_path)
    lbsd(
        "prepare",
        "gqa_ood",
        f"--data_dir={tmp_path / 'data'}",
        f"--train={write_split(tmp_path / 'train.json', range(1, 41))}",
        f"--test=head={write_split(tmp_path / 'head.json', range(41, 47), 'okapi')}",
        f"--test=tail={write_split(tmp_path / 'tail.json', range(47, 53))}",
        f"--features={tmp_path / 'features.tsv'}",
    )
    run = toy.train(tmp_path / "data", tmp_path / "run", dataset="gqa_ood", students="plain")
    scores = {split: own["student_1"]["overall"] for split, own in run.results["scores"].items()}
    assert scores["head"] == 0 < run.results["reweighted_holdout"]["student_1"]
    (point,) = (p for p in run.results["adjustment_curve"]["student_1"] if not p["adjustment"])
    assert {split: point[split] for split in ("holdout", "head", "tail")} == scores
    lbsd("report", run.workdir, f"--out={tmp_path / 'report'}")
    assert "tail" in (tmp_path / "report/tables.md").read_text()
