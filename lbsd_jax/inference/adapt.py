"""`lbsd adapt`: a model with a new site's priors, and what it scores there."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from lbsd_jax import columns, console
from lbsd_jax.analysis import statistics
from lbsd_jax.analysis.statistics import Interval
from lbsd_jax.columns import Columns
from lbsd_jax.data import pictures
from lbsd_jax.data.questions.reader import Questions, mark_groups
from lbsd_jax.errors import UserError
from lbsd_jax.inference import abstaining, export, predict
from lbsd_jax.inference.answerer import Answerer, Folder, spec_of
from lbsd_jax.inference.exported import Adaptation
from lbsd_jax.report.formats import shown
from lbsd_jax.scoring import adaptation, vqa, wording
from lbsd_jax.scoring.adaptation import Labels
from lbsd_jax.scoring.outcomes import Share
from lbsd_jax.training.tasks.vqa import Vqa


def _labelled(answerer: Answerer, read: Questions, sources: Any) -> tuple[Columns, Labels]:
    """Has the model answer the questions. Returns those whose pictures could be read."""
    task, split = answerer.task, answerer.typed(read.with_options())
    assert isinstance(task, Vqa)
    if task.vocabulary.official:  # Its classes are spelled so.
        for name in ("answer", "answers"):
            split[name] = vqa.spelled(split[name], wording.normalize_answer)
    split.setdefault("group", pictures.same_pictures(split)[0])
    errors = np.full(columns.length(split), "", object)
    logits = np.zeros((len(errors), task.classes), np.float32)
    for rows, examples in predict.parts_of(answerer, read, errors, *sources):
        logits[rows] = answerer.outputs(examples.quick_to_compile(), ranked=True)["logits"]
    split = columns.take(split, errors == "")
    if len(set(split["group"])) < 2:
        raise UserError(
            f"{read.origin} has labels for under two images or groups, so no fit can be checked. "
            "Label more: a hundred questions or over is best."
        )
    return split, task.labelled(split, logits[errors == ""])


def _evidence(scores: Mapping[str, np.ndarray], groups: np.ndarray) -> dict[str, Any]:
    """Returns each score and each gain over `before`, as a value with its bounds."""
    shares = {name: Share(values) for name, values in scores.items()}
    figures = {name: statistics.interval(share, groups) for name, share in shares.items()}
    for name in ("after", "commonest"):
        gain = statistics.difference(shares[name], shares["before"], groups)
        figures[f"{name}_gain"] = gain.interval
    return {name: figure._asdict() for name, figure in figures.items()}


def fit(task: Vqa, split: Columns, labels: Labels, risk: float | None) -> Adaptation:
    """Fits the offsets, and with a risk the temperature and the threshold, and checks them."""
    type_count, grader = len(task.no_offsets()), task.scorer.grader(split)
    held_out = adaptation.held_out(labels, type_count)
    answers = {"before": task.labels[labels.probabilities.argmax(axis=1)]}
    answers["after"] = task.labels[held_out.argmax(axis=1)]
    answers["commonest"] = adaptation.commonest(labels, split["answer"], answers["before"])
    scores = {name: grader(texts)["score"] for name, texts in answers.items()}
    about = {"questions": len(held_out), "groups": int(labels.groups.max()) + 1}
    about["unknown_answers"] = int(np.sum(~labels.truths.any(axis=1)))
    fitted = Adaptation(
        adaptation.fit_offsets(labels, type_count), about | _evidence(scores, labels.groups)
    )
    if risk is None:
        return fitted
    temperature, chosen = abstaining.calibrate(held_out, scores["after"], labels.groups, risk)
    fitted.about.update(risk=risk, coverage=100 * chosen.coverage, error=100 * chosen.error)
    return fitted._replace(temperature=temperature, threshold=chosen.threshold)


def findings(fitted: Adaptation) -> list[str]:
    """Returns sentences on what the labels gave, for the terminal and the model card."""
    about = fitted.about
    text = {k: shown(Interval(**v), 1) for k, v in about.items() if isinstance(v, dict)}
    sentences = [
        f"Adapted to the {about['questions']:,} labelled questions of {about['source']}, in "
        f"{about['groups']:,} groups by {about['grouped_by']}. Each is scored by a fit that did "
        "not see its group, with a 95% interval.",
        f"The score was {text['before']}, and is {text['after']}: a gain of {text['after_gain']}.",
        f"Without the model, each question type's commonest label scores {text['commonest']}: a "
        f"gain of {text['commonest_gain']}. For a type with no label, that uses the model.",
    ]
    if about["unknown_answers"]:
        sentences.append(
            f"{about['unknown_answers']:,} questions have answers that the model cannot give. Only "
            "training can add those."
        )
    if "risk" not in about:
        return [*sentences, export.UNCHECKED]
    return [
        *sentences,
        f"The confidence was checked on those same questions. At a risk of {about['risk']:g}, the "
        f"coverage is {about['coverage']:.0f}%: the model answers that share, of which "
        f"{about['error']:.1f}% were wrong, and abstains below a confidence of "
        f"{fitted.threshold:.3f}.",
        f"With 95% confidence, at most {100 * about['risk']:g}% of the answered questions are "
        "wrong, as long as new questions are drawn as the labelled ones were.",
    ]


def adapt(
    folder: Folder, table: Any, renames: Any, group: Any, risk: Any, out: Path, *sources: Any
) -> None:
    """Writes an adapted export, and prints what it gains. The arguments are `Run.adapt`'s."""
    if risk is not None and not 0 < risk < 1:
        raise UserError(f"--risk is {risk:g}. Give a share between 0 and 1, as 0.1 for 10%.")
    spec = spec_of(folder, devices=1)
    if spec.task_class is not Vqa:
        raise UserError("Only a VQA model has question types to adapt. Give one of those.")
    export.check_free(out)
    read = predict.read_table_of_questions(table, renames, labelled=True)
    if group:
        mark_groups(read.columns, group, read.origin)
    grouped_by = group or ("split_group" if "group" in read.columns else "image")
    model = export.shareable(folder)  # What is checked is exactly what is written.
    task = Vqa(spec.task_settings, model.statistics, spec.backbone.text)
    unchanged = Answerer(spec, task, model.params, Adaptation(task.no_offsets(), {}))
    fitted = fit(task, *_labelled(unchanged, read, sources), risk)
    fitted.about.update(source=Path(read.origin).name, grouped_by=grouped_by)
    card = export.adapted_card(model.card, findings(fitted))
    export.write(model._replace(adaptation=fitted, card=card), out)
    console.say("\n".join([*findings(fitted), f"Adapted model: {out}"]))
