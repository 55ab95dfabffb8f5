"""`lbsd report`: one self-contained HTML page, with its tables and figures as files beside it."""

import textwrap
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from lbsd_jax import console
from lbsd_jax.io.paths import local
from lbsd_jax.report import examples, figures, output, paper, seeing, tables, verdicts
from lbsd_jax.report.breakdown import breakdown_table
from lbsd_jax.report.collection import Comparison, collect
from lbsd_jax.report.formats import Table, as_text, without_intervals
from lbsd_jax.report.protocol import protocol_tables
from lbsd_jax.runs.folder import SELECTIONS


def _remarks(section: Comparison) -> list[str]:
    """Returns what a reader must know before any score."""
    sentences = [*verdicts.diagnoses(section), *verdicts.against_the_blind(section)]
    return [section.features_note, *sentences] if section.features_note else sentences


def summary(section: Comparison) -> str:
    """Returns the scores and the verdicts, for a terminal."""
    shown = []
    if len(section.tests) == 1:  # A terminal has no room for the interval of every column.
        shown = [without_intervals(t, but=section.roles[-1]) for t in protocol_tables(section)]
    shown = shown or [tables.headline_table(section)]
    if comparison := verdicts.comparison_table(section):
        shown.append(comparison)
    parts = [f"{section.title}: {as_text(table)}" for table in shown]
    sentences = [*_remarks(section), *seeing.verdicts(section)[0]]
    return "\n\n".join([*parts, *(textwrap.fill(sentence, 100) for sentence in sentences)])


def _tables(section: Comparison, by: Sequence[str]) -> list[Table]:
    main, *others = (tables.results_table(section, split) for split in section.splits)
    found = [
        *protocol_tables(section),
        main,
        verdicts.comparison_table(section),
        tables.tradeoff_table(section),
        *others,
        *(breakdown_table(section, column) for column in by),
        tables.theorem_table(section),
        tables.published_table(section),
    ]
    return [table for table in found if table]


def write_report(
    workdirs: str | Path | Sequence[str | Path],
    out: str | Path,
    *,
    baseline: str | None = None,
    by: Sequence[str] = (),
    embed_images: bool = False,
    images: str | Path | None = None,
) -> Path:
    """Reports on runs or studies, and returns the page's path.

    Args:
        workdirs: Run folders, or folders that hold runs.
        out: The report's folder.
        baseline: The row that the others are compared with; by default the study's, or the first.
        by: Columns to break the scores down by.
        embed_images: Whether to show the photographs of a `custom` data set, which may be private.
        images: A folder of the photographs, if they moved or the features were imported.
    """
    workdirs = [workdirs] if isinstance(workdirs, str | Path) else workdirs
    sections, notices = collect(workdirs, baseline)
    album, gap = examples.Album(images), tables.gap_table(sections)
    named: dict[str, Table] = {"gap": gap} if gap else {}
    files: output.Files = {}
    parts: list[dict[str, Any]] = []
    for section in sections:
        dataset = section.data["dataset"]
        repeats = sum(part["dataset"] == dataset for part in parts)
        prefix = f"{dataset}-{repeats + 1}" if repeats else dataset
        sentences, seen = seeing.verdicts(section)
        own = [*filter(None, [seen]), *_tables(section, [by] if isinstance(by, str) else by)]
        for table in own:
            title = f"{section.title}: {table.title}"
            named[output.file_name(f"{prefix}-{table.name}", named)] = table._replace(title=title)
        files[f"tables/{prefix}-paper.tex"] = output.encoded(paper.of_runs(section, prefix))
        drawn = (draw(section) for draw in figures.FIGURES)
        private = section.benchmark.private and not embed_images
        group, shown = examples.examples(section, None if private else album)
        parts.append(
            {
                "dataset": dataset,
                "title": section.title,
                "selection": SELECTIONS[section.data["select"]],
                "verdicts": [*_remarks(section), *sentences],
                "tables": own,
                "figures": output.add_figures(drawn, files, f"{prefix}-"),
                "examples": shown,
                "examples_of": group.marked,
                "private": private,
            }
        )
    files |= output.table_files(named, notices)
    page = output.render("report.html", sections=parts, notices=notices, gap=gap)
    output.write(out := local(out), files | {"index.html": output.encoded(page)})
    for notice in notices:
        console.warn(notice)
    for section in sections:
        console.say(summary(section) + "\n")
    console.say(f"Report: {out / 'index.html'}")
    return out / "index.html"
