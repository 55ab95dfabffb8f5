"""An audit's files: audit.json, and its page with the findings, tables and figures."""

import collections
import itertools
import json
import statistics
from collections.abc import Iterator
from typing import Any

from lbsd_jax.analysis.analysis import RULES, Analysis, SplitAnalysis
from lbsd_jax.analysis.comparisons import Comparison
from lbsd_jax.analysis.statistics import Gain, Interval
from lbsd_jax.data.pictures import Album
from lbsd_jax.report import figures, latex, output, tables
from lbsd_jax.report import findings as shared
from lbsd_jax.report.formats import Table, points, score_table, shown
from lbsd_jax.scoring.final_answer import RULE
from lbsd_jax.scoring.outcomes import DEBIASED, PASSES, rounded, section_of

_CORRECTED = {
    "real": "helps, by a real gain",
    "shift": "helps, but only as a shift of its answers",
    "unknown": "helps, by what could be a real gain or a shift",
    "none": "does not clearly help",
    "worse": "does harm",
}


def _corrections(result: SplitAnalysis, label: str) -> Iterator[str]:
    if calibrated := result.calibration.get(label):
        yield (
            f"On the {calibrated.questions:,} questions with probabilities, it is "
            f"{calibrated.confidence:.0f}% sure on average, and {calibrated.accuracy:.0f}% right. "
            f"Its calibration error is {calibrated.error:.1f} points."
        )
    for name, correction in result.corrections.get(label, {}).items():
        sentence = f"The {name} {_CORRECTED[correction.kind]} ({points(correction.gain)})."
        if (lead := correction.over_prior_shift) and correction.gain.sign > 0:
            sentence += f" Its lead over the prior shift is {shown(lead, 1)}."
        yield sentence


def _replies(analysis: Analysis, split: str, label: str) -> Iterator[str]:
    """Counts the replies that are missing or cannot be read."""
    result, model = analysis.splits[split], analysis.models[label]
    changes, count = result.changes[label], result.about["questions"]
    if changes["unanswered"]:
        yield (
            f"It leaves {changes['unanswered']:,} of {count:,} questions unanswered. They score "
            "nothing, and are left out of every comparison."
        )
    if changes["unknown"] > 0.2 * count or model.is_unread(split):
        examples = " or ".join(repr(text[:60]) for text, _ in changes["commonest_unknown"])
        effect = "The scores may be too low"
        if model.is_unscored(split):
            effect = "So its score says little, and it gets no verdict"
        elif model.first(split).grades[DEBIASED, model.name]["marked"].any():
            effect = "Its file's marks stand, but what it leans on may be hidden"
        yield (
            f"{changes['unknown'] / count:.0%} of its replies could not be read as an answer, such "
            f'as {examples}. {effect}: ask for a short answer, or for one after "Answer:".'
        )
    for probe in filter(result.failed[label].get, shared.PROBES):
        yield (
            f"{shared.PROBES[probe]}, {result.failed[label][probe]:,} of {count:,} calls failed. "
            "Their questions are left out of both sides of that comparison."
        )


def _lead(analysis: Analysis, split: str, ahead: str, behind: str, pair: Comparison) -> str:
    gain, yes_no, where = pair.gain, pair.yes_no, ""
    if pair.model == behind:
        gain = Gain(-gain.value, gain.margin, gain.p)
    if not pair.questions:
        return f"{ahead} and {behind} have answered no question in common."
    if analysis.models[ahead].collapse:
        return f"{ahead} has collapsed, and is not ranked against {behind} ({points(gain)})."
    if pair.questions < analysis.splits[split].about["questions"]:
        where = f" on the {pair.questions:,} questions that both answered"
    verb = {1: "beats", 0: "does not clearly beat", -1: "loses to"}[gain.sign]
    may_be_a_shift = yes_no and yes_no.ahead == ahead and yes_no.has_moved and yes_no.kind != "real"
    if gain.sign > 0 and may_be_a_shift:
        verb = "scores higher than"
    return f"{ahead} {verb} {behind}{where} ({points(gain)})."


def _ranking(analysis: Analysis, split: str) -> Iterator[str]:
    """Sets each model against the next best."""
    for ahead, behind in itertools.pairwise(model.label for model in analysis.ranked(split)):
        if pair := analysis.splits[split].comparison(ahead, behind):
            yield _lead(analysis, split, ahead, behind, pair)
            if pair.yes_no:
                yield shared.yes_no_sentence(pair.yes_no, pair)


def _unjudged(analysis: Analysis) -> Iterator[str]:
    """Says what else the audit would need."""
    split = analysis.design.tests[0]
    result, scored = analysis.splits[split], {model.label for model in analysis.ranked(split)}
    if unscored := [label for label in result.verdicts if label not in scored]:
        yield f"Anything about {', '.join(unscored)}: most of the replies could not be read."
    untested = [m for m, v in result.verdicts.items() if m in scored and not v.uses_image.effect]
    if failed := [label for label in untested if len(result.failed[label]) > 1]:
        yield f"Whether {', '.join(failed)} uses the image: the calls that would show it failed."
    if unasked := [label for label in untested if label not in failed]:
        yield (
            f"How much of the score of {', '.join(unasked)} needs the image: only a probe shows "
            "that. Answer the files of “lbsd probes”, and add --shuffled or --blind."
        )
    if unweighed := [model.label for model in analysis.judged if model.corrections == {}]:
        yield (
            f"Whether a correction helps {', '.join(unweighed)}: that needs the probabilities of "
            "yes and no, or of the options, and it gave none."
        )
    if "blind_model" not in result.controls:
        yield "Whether a blind model does as well. It needs the questions' text: add --questions."
    if analysis.design.priors_from != "train":
        yield (
            "What training taught: the priors are taken from these annotations. For those that a "
            "model could have learned, add --train."
        )
    if result.about["images"] is None:
        yield "Which questions share an image, so the intervals may be too narrow. Add --questions."


def findings(analysis: Analysis) -> shared.Findings:
    sentences = shared.findings(analysis)
    for label in (model.marked for model in analysis.judged if model.remark):
        sentence = f"{label} is a variant. Run “lbsd evaluate” for the run's own answers."
        sentences[shared.VERDICTS].append(sentence)
    for split in analysis.design.tests:
        for label in analysis.splits[split].verdicts:
            more = [*_replies(analysis, split, label), *_corrections(analysis.splits[split], label)]
            sentences[shared.heading(analysis, split, label)] += more
        sentences[shared.heading(analysis, split)] += _ranking(analysis, split)
    sentences[shared.UNJUDGED][:0] = _unjudged(analysis)
    return {heading: listed for heading, listed in sentences.items() if listed}


_PRIOR_SOURCES = {
    "train": "The priors are those of the training set.",
    "annotations": "Each image's priors are taken from other images of these annotations.",
}


def score_tables(analysis: Analysis) -> list[Table]:
    source = _PRIOR_SOURCES[analysis.design.priors_from]
    made = [tables.scores_table(analysis, s, f"scores-{s}", source) for s in analysis.splits]
    if any(analysis.across.values()):
        rows = [([model.marked], analysis.across[model.label]) for model in analysis.judged]
        title, note = f"{analysis.design.benchmark}'s totals", "Its own figures over its parts."
        made.append(score_table(["model"], rows, "across", title, note))
    return made


def wording_table(analysis: Analysis, split: str) -> Table | None:
    rows = []
    for label, changed in analysis.splits[split].changes.items():
        name, listed = analysis.models[label].marked, [*changed["commonest"]]
        if changed["changed"]:
            listed.append(("(all that changed)", "", changed["changed"]))
        listed += [(text, "(none found)", count) for text, count in changed["commonest_unknown"]]
        rows += [[name, text[:60], short[:40], shown(count, 0)] for text, short, count in listed]
    note = f"The findings use extracted answers: {RULE}"
    header = ["model", "written", "taken as", "questions"]
    title = f"What extraction changed on {split}"
    return Table(f"changes-{split}", title, note, header, rows, labels=3) if rows else None


def corrections_table(analysis: Analysis, split: str) -> Table | None:
    result, rows = analysis.splits[split], []
    for label, corrected in result.corrections.items():
        score, calibrated = analysis.final_score(split, label), result.calibration.get(label)
        error = shown(calibrated and calibrated.error, 1)
        rows.append([label, "none", "", "", shown(score, 1), "", "", "", error])
        for name, (kind, strengths, score, gain, lead, yes_no, calibrated) in corrected.items():
            auc = yes_no.auc if yes_no else None
            if auc and yes_no and yes_no.ahead == label:
                auc = auc._replace(value=-auc.value)
            figures = [score, gain, lead, auc, calibrated and calibrated.error]
            strength = shown(statistics.median(strengths))
            rows.append([label, name, kind, strength, *(shown(figure, 1) for figure in figures)])
    header = ["model", "correction", "its gain is", "strength", "score", "gain"]
    header += ["lead over the prior shift", "gain in ROC area", "calibration error"]
    note = (
        "In percent, with wording set aside. Each fifth of the images is corrected with the "
        "strength that is best on the others, and the table has the median strength. A gain is "
        "real if it beats the prior shift and, on yes/no questions, raises the area under the ROC "
        "curve within question types. The calibration error is the mean gap between confidence "
        "and accuracy."
    )
    made = Table(f"corrections-{split}", f"Corrections on {split}", note, header, rows, labels=3)
    return made.without_empty_columns() if rows else None


def paper_table(analysis: Analysis) -> str:
    design, models, places = analysis.design, analysis.judged, []
    for split, result in analysis.splits.items():
        figures = list(result.by_seed[models[0].label])
        preferred = sorted(figures, key=lambda figure: figure not in ("overall", "f1"))
        preferred = preferred[: 5 if len(analysis.splits) < 3 else 2]
        places += [(split, figure) for figure in figures if figure in preferred]
    bounds = [
        latex.Row(f"{label}, {end}", latex.score_cells(analysis, (DEBIASED, label), places, bound))
        for label in analysis.models
        for end, bound in (("from", "low"), ("to", "high"))
    ]
    blocks = {
        "": latex.model_rows(analysis, list(analysis.models), places),
        "95% interval": bounds,
        "Without the image": latex.control_rows(analysis, design.tests[0], places),
    }
    caption = [f"In percent: {design.metric}.", _PRIOR_SOURCES[design.priors_from]]
    caption += latex.ranking_caption(analysis)
    return latex.paper_table("Model", places, blocks, " ".join(caption), "audit")


FORMAT = 1
FIXED_NAMES = ("index.html", "audit.json", "tables.md", "tables.tex", "tables/paper.tex")
SCORE_SECTIONS = (*map(section_of, PASSES), *RULES, "controls")


def _as_stored(value: Any, key: str = "") -> Any:
    """Returns a value as JSON: rounded, and without this machine's paths."""
    if isinstance(value, Interval | Gain):
        # Only a difference is tested, and so has a p.
        bounds, p = (value.interval, value.p) if isinstance(value, Gain) else (value, None)
        value = bounds._asdict() | {"margin": bounds.margin, "p": p}
    if hasattr(value, "_asdict"):
        value = value._asdict()
    if isinstance(value, dict):
        return {name: _as_stored(part, name) for name, part in value.items()}
    if isinstance(value, list):
        return [_as_stored(part) for part in value]
    if isinstance(value, str) and key in ("image_id", "question_id"):
        return output.without_folders(value)
    return rounded(value) if isinstance(value, float) and key != "p" else value


def _comparisons(result: SplitAnalysis) -> list[dict[str, Any]]:
    entries: dict[tuple[str, str], dict[str, Any]] = {}
    for pair in result.comparisons:
        if not pair.subset:
            about = {"model": pair.model, "against": pair.against, "questions": pair.questions}
            about["yes_no_gain"] = pair.yes_no.kind if pair.yes_no else "unknown"
            about["yes_no"] = pair.yes_no
            entries.setdefault((pair.model, pair.against), about)[pair.rule] = pair.gain
    return list(entries.values())


def as_json(analysis: Analysis) -> dict[str, Any]:
    """Returns the contents of audit.json. Most of its sections go by split, and then by model."""

    def tree() -> Any:
        return collections.defaultdict(tree)

    design, stored = analysis.design, tree()
    stored |= {"format": FORMAT, "benchmark": design.benchmark, "metric": design.metric}
    stored |= {"models": list(analysis.models), **{name: tree() for name in SCORE_SECTIONS}}
    for split, result in analysis.splits.items():
        for (mode, label), scores in result.scores.items():
            section = section_of(mode)
            for figure, score in scores.items():
                stored[section][split][label][figure] = score.value
                stored["margins"][section][split][label][figure] = score.margin
                stored["intervals"][section][split][label][figure] = [score.low, score.high]
        stored["splits"][split] = result.about
        stored["comparisons"][split] = _comparisons(result)
        for section in ("groups", "diagnosis", "changes", "worst"):
            stored[section][split] = getattr(result, section)
        for label, verdicts in result.verdicts.items():
            for question, (answer, effect, against) in verdicts._asdict().items():
                stored["verdicts"][split][label][question] = answer
                evidence = {"against": against, "effect": effect} if effect else None
                stored["evidence"][split][label][question] = evidence
        for section in ("calibration", "corrections"):
            if getattr(result, section):
                stored[section][split] = getattr(result, section)
        for label, counts in result.failed.items():
            stored["failed"][split][label] = {section_of(mode): counts[mode] for mode in counts}
    for label, model in analysis.models.items():
        if model.collapse:
            stored["collapse"][label] = list(model.collapse[0])
    stored |= {"across": analysis.across, "pooled": len(design.tests) < len(design.splits)}
    stored |= {"priors_from": design.priors_from, "findings": findings(analysis)}
    return _as_stored(stored | {"left_out": design.left_out})


def scope(analysis: Analysis) -> str:
    """Returns one line on what was audited."""
    design = analysis.design
    wholes = [split for split in design.tests if split not in design.subsets]
    count = sum(analysis.splits[split].about["questions"] for split in wholes)
    benchmark = f" of {design.benchmark}" if design.benchmark else ""
    missed = f", without {design.left_out:,} that a server missed" if design.left_out else ""
    return f"{count:,} questions{benchmark}{missed}. In percent: {design.metric}."


def files_of(analysis: Analysis, album: Album) -> output.Files:
    """Returns an audit's files. The page embeds the photographs of `album` beside its examples."""
    parts: output.Parts = {"Scores": [*score_tables(analysis)]}
    verdicts = [tables.verdict_table(analysis, split) for split in analysis.design.tests]
    parts |= {"Seeing or guessing": [], "Corrections": [], "Wording": [], "Groups": []}
    for split in analysis.design.tests:
        comparison = tables.comparison_table(analysis, [split], f"comparison-{split}")
        parts["Seeing or guessing"] += [tables.diagnosis_table(analysis, split), comparison]
        parts["Corrections"] += [corrections_table(analysis, split)]
        parts["Wording"] += [wording_table(analysis, split)]
        parts["Groups"] += tables.group_tables(analysis, split, f"-{split}")
    advice = ""
    if album.is_empty:
        advice = "The photographs may be private, and are shown only with --embed_images. "
    if "blind_model" not in analysis.splits[analysis.design.tests[0]].controls:
        advice += "To see the questions' text, add --questions."
    page = output.Page("audit")
    page.add_section(
        introduction=scope(analysis),
        findings=findings(analysis),
        verdicts=verdicts,
        main_figures=figures.guessing_figures(analysis, "audit"),
        parts=parts,
        galleries=output.worst_groups(analysis, album, advice),
    )
    page.add_file("audit.json", json.dumps(as_json(analysis), indent=1, ensure_ascii=False) + "\n")
    page.add_file("tables/paper.tex", paper_table(analysis))
    return page.files()
