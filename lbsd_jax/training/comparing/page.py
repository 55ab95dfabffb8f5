"""`lbsd report`: one self-contained HTML page, with its tables and figures as files beside it."""

import itertools
import textwrap
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from lbsd_jax import console
from lbsd_jax.analysis.analysis import Analysis
from lbsd_jax.data.pictures import Album
from lbsd_jax.io.paths import local
from lbsd_jax.report import findings as shared
from lbsd_jax.report import folder, output, tables
from lbsd_jax.report.formats import Table, as_text, points, without_intervals
from lbsd_jax.training.comparing import figures
from lbsd_jax.training.comparing import tables as run_tables
from lbsd_jax.training.comparing.collection import Section, collect
from lbsd_jax.training.comparing.design import analysis_of
from lbsd_jax.training.runs.folder import SELECTIONS

# For each of `comparisons.LEADS`, what a method must do.
_TESTS = {
    "ceiling": "beat the best fixed answers at an equal holdout score",
    "adjusted": "beat the adjusted plain model at an equal holdout score",
    "adjusted_other": 'beat the adjusted plain model on "other" at an equal holdout score',
    "shuffling": "lose more than the plain model to shuffled images",
}


def seeing(analysis: Analysis) -> Iterator[str]:
    """Says of each method whether it sees more, and names the one test that decides."""
    for label, leads in analysis.leads.items():
        if not leads or analysis.models[label].collapse:
            continue
        failed = [name for name in leads if leads[name].sign < 1]
        test = min(failed, key=lambda name: leads[name].value) if failed else [*leads][-1]
        does = "does not clearly" if failed else "does clearly"
        reason = f"{does} {_TESTS[test]} ({points(leads[test])})."
        if "shuffling" not in leads:  # It is the plain model, or there is none.
            yield f"On {analysis.design.roles[-1]}, {label} {reason}"
        elif failed:
            yield f"Nothing shows that a gain of {label} over plain comes from seeing: it {reason}"
        elif len(analysis.models[label].seeds) < 2:
            yield f"This {label} model sees more than plain, but one seed cannot judge a method."
        else:
            yield f"The gain of {label} over plain comes from seeing: it passes every test of that."


def missing_rivals(analysis: Analysis) -> Iterator[str]:
    """Says which rivals the runs lack, of those that tell seeing from a shifted prior."""
    if not analysis.design.tests_seeing:
        return
    if any(model.plain is None for model in analysis.judged):
        yield "Add a run of --students=plain on the same backbone, to compare with its adjustment."
    if any(model.plain is model and not model.curves for model in analysis.judged):
        yield "The plain run has no curve of logit adjustment. “lbsd evaluate RUN” adds it."
    if analysis.design.ceiling is not None and not len(analysis.design.ceiling):
        yield "There is a question type for nearly every question, so no fixed answers are drawn."


def findings(analysis: Analysis) -> shared.Findings:
    """Returns sentences under their headings, the verdicts first."""
    sentences = shared.findings(analysis)
    sentences[shared.VERDICTS] += seeing(analysis)
    for split in (split for split in analysis.design.tests if analysis.splits[split].has_priors):
        for pair in analysis.splits[split].comparisons:
            if pair.yes_no and not analysis.models[pair.model].scores_only:
                sentence = shared.yes_no_sentence(pair.yes_no, pair)
                sentences[shared.heading(analysis, split)].append(sentence)
    if shared.UNJUDGED in sentences:
        sentences[shared.UNJUDGED] += missing_rivals(analysis)
        if "blind_model" not in analysis.splits[analysis.design.tests[0]].controls:
            sentences[shared.UNJUDGED].append("The blind model, which “lbsd evaluate RUN” adds.")
    return {heading: listed for heading, listed in sentences.items() if listed}


def _comparison_table(section: Section, analysis: Analysis) -> Table | None:
    splits = dict.fromkeys([*section.tests, *reversed(section.roles)])
    return tables.comparison_table(analysis, list(splits), "comparison")


def summary(section: Section, analysis: Analysis | None = None) -> str:
    """Returns the scores and the verdicts, for a terminal."""
    analysis = analysis or analysis_of(section)
    scores = run_tables.headline_table(section, analysis)
    # A terminal has no room for the interval of every column.
    shown = [without_intervals(scores, but=scores.header[len(section.roles) + 1])]
    if comparison := _comparison_table(section, analysis):
        shown.append(comparison)
    sentences = [section.features_note, *shared.opening(analysis), *seeing(analysis)]
    sentences += missing_rivals(analysis)
    parts = [f"{section.title}: {as_text(table)}" for table in shown]
    return "\n\n".join(parts + [textwrap.fill(sentence, 100) for sentence in sentences if sentence])


def _tables(section: Section, analysis: Analysis) -> output.Parts:
    remark = f"A pair is its first student. {section.features_note}"
    scores = [tables.scores_table(analysis, s, f"results-{s}", remark) for s in section.splits]
    return {
        "Seeing or guessing": [
            run_tables.seeing_table(analysis),
            _comparison_table(section, analysis),
            *(tables.diagnosis_table(analysis, split) for split in section.tests),
        ],
        "Scores": [
            run_tables.headline_table(section, analysis),
            *scores,
            run_tables.published_table(section),
        ],
        "Groups": [*tables.group_tables(analysis, section.roles[-1])],
        "Uncertainty": [run_tables.theorem_table(analysis)],
    }


def write_report(
    workdirs: str | Path | Sequence[str | Path],
    out: str | Path,
    *,
    baseline: str | None = None,
    by: Sequence[str] = (),
    embed_images: bool = False,
    images: str | Path | None = None,
    names: Mapping[str, str] | None = None,
) -> Path:
    """Reports on runs or studies, and returns the page's path.

    Args:
        workdirs: Run folders, or folders that hold runs.
        out: The report's folder.
        baseline: The row that the others are compared with; by default the study's, or plain.
        by: Columns to break the scores down by.
        embed_images: Whether to show the photographs of a `custom` data set, which may be private.
        images: A folder of the photographs, if they moved or the features were imported.
        names: New names for rows, such as those of your paper.
    """
    workdirs = [workdirs] if isinstance(workdirs, str | Path) else workdirs
    sections, notices = collect(workdirs, baseline, names)
    page, photographs = output.Page("report", notices), Album(images)
    asked = (section.questions(section.roles[-1]) for section in sections)
    photographs.check_has_some(questions.get("image_id", ()) for questions in asked)
    analyses: list[tuple[Section, Analysis]] = []
    for section in sections:
        dataset = section.data["dataset"]
        repeats = sum(earlier.data["dataset"] == dataset for earlier, _ in analyses)
        prefix = f"{dataset}-{repeats + 1}" if repeats else dataset
        album = photographs if embed_images or not section.benchmark.private else None
        analysis = analysis_of(section, [by] if isinstance(by, str) else by, album)
        analyses.append((section, analysis))
        introduction = f"Epoch: {SELECTIONS[section.data['select']]}. {section.features_note}"
        if dataset == "scenes":
            introduction += " These are the built-in, generated scenes, and no benchmark."
        advice = "" if images else "To see the photographs, give their folder with --images."
        if album is None:
            advice = "Your photographs may be private, and are shown only with --embed_images."
        gallery = figures.attention(section, album, advice)
        drawings = [draw(section, analysis) for draw in figures.FIGURES]
        page.add_section(
            title=section.title,
            prefix=f"{prefix}-",
            introduction=introduction,
            findings=findings(analysis),
            verdicts=[tables.verdict_table(analysis, split) for split in section.tests],
            main_figures=itertools.chain(*drawings[:2]),
            parts=_tables(section, analysis),
            more_figures=itertools.chain(*drawings[2:]),
            galleries=[gallery, *output.worst_groups(analysis, album, advice)],
        )
        paper = run_tables.paper_table(section, analysis, prefix)
        page.add_file(f"tables/{prefix}-paper.tex", paper)
    if gap := run_tables.gap_table(analyses):
        page.add_section(parts={"Both benchmarks": [gap]})
    folder.write(local(out), page.files(), "report")
    for notice in notices:
        console.warn(notice)
    for section, analysis in analyses:
        console.say(summary(section, analysis) + "\n")
    console.say(f"Report: {local(out) / 'index.html'}")
    return local(out) / "index.html"
