"""`lbsd report`: one self-contained HTML page, with its tables and figures as files beside it."""

import itertools
import textwrap
from collections.abc import Mapping, Sequence
from pathlib import Path

from lbsd_jax import console
from lbsd_jax.analysis.analysis import Analysis
from lbsd_jax.data.pictures import Album
from lbsd_jax.io.paths import local
from lbsd_jax.report import examples, folder, output, tables
from lbsd_jax.report.findings import opening
from lbsd_jax.report.formats import Table, as_text, without_intervals
from lbsd_jax.training.comparing import figures, findings, paper
from lbsd_jax.training.comparing import tables as run_tables
from lbsd_jax.training.comparing.collection import Section, collect
from lbsd_jax.training.comparing.design import analysis_of
from lbsd_jax.training.runs.folder import SELECTIONS


def _comparison_table(section: Section, analysis: Analysis) -> Table | None:
    splits = dict.fromkeys([*section.tests, *reversed(section.roles)])
    return tables.comparison_table(analysis, list(splits), "comparison")


def summary(section: Section, analysis: Analysis | None = None) -> str:
    """Returns the scores and the verdicts, for a terminal."""
    analysis, shown = analysis or analysis_of(section), []
    if len(section.tests) == 1:  # A terminal has no room for the interval of every column.
        for table in run_tables.protocol_tables(section, analysis):
            shown.append(without_intervals(table, but=section.roles[-1]))
    shown = shown or [run_tables.headline_table(section, analysis)]
    if comparison := _comparison_table(section, analysis):
        shown.append(comparison)
    sentences = [section.features_note, *opening(analysis), *findings.seeing(analysis)]
    sentences += findings.missing_rivals(analysis)
    parts = [f"{section.title}: {as_text(table)}" for table in shown]
    return "\n\n".join(parts + [textwrap.fill(sentence, 100) for sentence in sentences if sentence])


def _tables(section: Section, analysis: Analysis) -> output.Parts:
    remark = f"A pair is its first student. {section.features_note}"
    scores = [tables.scores_table(analysis, s, f"results-{s}", remark) for s in section.splits]
    return {
        "Seeing or guessing": [
            run_tables.seeing_table(analysis),
            *run_tables.protocol_tables(section, analysis),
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
            findings=findings.findings(analysis),
            verdicts=[tables.verdict_table(analysis, split) for split in section.tests],
            main_figures=itertools.chain(*drawings[:2]),
            parts=_tables(section, analysis),
            more_figures=itertools.chain(*drawings[2:]),
            galleries=[gallery, *examples.worst_groups(analysis, album, advice)],
        )
        page.add_file(f"tables/{prefix}-paper.tex", paper.paper_table(section, analysis, prefix))
    if gap := run_tables.gap_table(analyses):
        page.add_section(parts={"Both benchmarks": [gap]})
    folder.write(local(out), page.files(), "report")
    for notice in notices:
        console.warn(notice)
    for section, analysis in analyses:
        console.say(summary(section, analysis) + "\n")
    console.say(f"Report: {local(out) / 'index.html'}")
    return local(out) / "index.html"
