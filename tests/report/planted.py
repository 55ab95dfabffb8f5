"""Run folders whose answers a test chooses. Their settings and weights are the toy run's."""

import json
import shutil

import numpy as np

from lbsd_jax import columns
from lbsd_jax.scoring.outcomes import MAIN, grade
from lbsd_jax.scoring.vqa import VqaScorer
from lbsd_jax.scoring.wording import answer_type
from lbsd_jax.training.runs.folder import RunFolder
from lbsd_jax.training.runs.scores import Scored

SCORER = VqaScorer("current", official=False)


def outcomes(truths, said, prior="yes", inverted="no"):
    """One split, with an image for each question. The controls each give one answer throughout."""
    count, truths = len(truths), columns.texts(truths)
    ids = columns.texts(map(str, range(count)))
    split = {"question_id": ids, "image_id": ids, "answer": truths, "answers": truths[:, None]}
    split["question"] = split["question_type"] = columns.texts(["is it"] * count)
    split["answer_type"] = columns.mapped(answer_type, truths)
    answers = {
        MAIN: said,
        ("shuffled_images", "student_1"): [prior] * count,
        ("control", "prior"): [prior] * count,
        ("control", "inverted_prior"): [inverted] * count,
    }
    graded = grade({key: columns.texts(texts) for key, texts in answers.items()}, split, SCORER)
    signals = {f"{name}/student_1": np.full(count, 0.5) for name in ("confidence", "uncertainty")}
    return graded._replace(signals=signals)


def run(toy_run, target, splits, *, ceiling=(), extractor=None, **config):
    """Writes a run of one student, as a release that knew no collapse would have."""
    shutil.copytree(toy_run.workdir, target, ignore=shutil.ignore_patterns("checkpoints"))
    record = json.loads((target / "run.json").read_text())
    record["config"] |= {"students": ["plain"], "options": {}} | config
    if extractor:
        record["inputs"]["extractor"] = extractor
    (target / "run.json").write_text(json.dumps(record))
    results = {key: toy_run.results[key] for key in ("format", "selection", "epoch", "metric")}
    results |= {key: record["config"][key] for key in ("dataset", "students")}
    results |= {"scores": {}, "controls": {}, "shuffled_images": {}, "blind_ceiling": ceiling}
    sections = {"debiased": "scores", "control": "controls", "shuffled_images": "shuffled_images"}
    for split, graded in splits.items():
        for (mode, model), figures in graded.figures(SCORER).items():
            results[sections[mode]].setdefault(split, {})[model] = figures
    scored = {split: Scored(graded, []) for split, graded in splits.items()}
    RunFolder(target).scores.write(results, scored, SCORER)
    return target
