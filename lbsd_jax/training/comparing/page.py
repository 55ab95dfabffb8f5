"""`lbsd report`: the analysis of runs, as one self-contained page with its tables and figures."""

import contextlib
import itertools
import textwrap
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import numpy as np

from lbsd_jax import columns, console
from lbsd_jax.analysis.analysis import Analysis, analyze
from lbsd_jax.analysis.controls.priors import rarity
from lbsd_jax.analysis.models import Design
from lbsd_jax.columns import Columns, values_of
from lbsd_jax.data import prepared
from lbsd_jax.data.pictures import Album
from lbsd_jax.data.vocabulary import Vocabulary
from lbsd_jax.errors import UserError
from lbsd_jax.io.paths import local
from lbsd_jax.report import findings as shared
from lbsd_jax.report import folder, output, tables
from lbsd_jax.report.formats import Table, as_text, points, without_intervals
from lbsd_jax.scoring.priors import balancing_weights
from lbsd_jax.training.comparing import figures
from lbsd_jax.training.comparing import tables as run_tables
from lbsd_jax.training.comparing.collection import FinishedRun, Section, collect
from lbsd_jax.training.runs.folder import SELECTIONS


def _prepared_splits(section: Section) -> dict[str, Columns] | None:
    """Returns the runs' questions as they were prepared, or None if their data is gone."""
    configs = [run.identity.config for run in section.runs]
    for config in {config.data_dir: config for config in configs}.values():
        if config.data_dir is None:
            return section.benchmark(config.dataset).open(config).splits
        folder = prepared.folder_of(config.data_dir, section.benchmark.tfds_name or config.dataset)
        manifest = prepared.read_manifest(folder)
        if manifest is None:
            continue
        names, fingerprints = manifest["splits"], manifest["fingerprints"]
        if all(section.data.get(f"data ({name})") == fingerprints[name] for name in names):
            return {name: columns.load(folder / "arrays" / f"{name}.npz") for name in names}
    return None


def _values(section: Section, split: str, column: str) -> np.ndarray:
    """Returns each scored question's value in a column, which may be one of the user's own."""
    for run in section.runs:
        with contextlib.suppress(UserError):  # Runs of earlier releases hold every column.
            return values_of(run.splits[split].questions, column, section.title, "--by")
    splits = _prepared_splits(section)
    if splits is None:
        data_dir = section.rows[0].config.data_dir
        raise UserError(
            f"--by={column} reads that column from the runs' prepared data, and {data_dir} no "
            f"longer has it. Bring it back, prepare the same files with --data_dir={data_dir}, "
            "or leave out --by."
        )
    # A scored split may be a part of a prepared one, as the holdout is of train.
    wanted = section.questions(split)["question_id"].tolist()
    for name in sorted(splits, key=lambda name: (name != split, name == "train")):
        rows = {key: row for row, key in enumerate(splits[name]["question_id"].tolist())}
        if all(key in rows for key in wanted):
            break
    return values_of(splits[name], column, section.title, "--by")[[rows[key] for key in wanted]]


def _add_priors(run: FinishedRun) -> None:
    """Adds, to a VQA run's questions, how they stand to the priors that it was trained on."""
    stored, arrays = run.statistics()
    if "question_types" not in stored:
        return
    vocabulary = Vocabulary([], stored["answers"], stored["question_types"], "updn", official=False)
    priors = arrays["priors"]
    if stored["official"] and "holdout" in run.splits:
        # Training's priors also count minority votes, by which an answer could be common although
        # it is never the main one. The holdout is a sample of training with its main answers.
        holdout = run.splits["holdout"].questions
        holdout = columns.take(holdout, vocabulary.type_ids(holdout) < len(priors) - 1)
        priors = vocabulary.priors(holdout | {"answers": holdout["answer"][:, None]})
    for split, outcomes in run.splits.items():
        outcomes.questions.update(rarity(vocabulary, priors, outcomes.questions))
        if split == "holdout":
            outcomes.questions["balancing_weight"] = balancing_weights(outcomes.questions)


def analysis_of(section: Section, by: Sequence[str] = (), album: Album | None = None) -> Analysis:
    """Analyses a section's runs against its baseline. Breaks their scores down `by` columns."""
    benchmark, baseline, test = section.benchmark, section.baseline_group, section.roles[-1]
    for group in section.rows:
        _add_priors(group.runs[0])
    grouping = {column: _values(section, test, column) for column in by}
    questions = section.questions(test)
    if "is_common" in questions and len(set(questions["question_type"].tolist())) > 1:
        grouping.setdefault("question_type", questions["question_type"])
    may_shift = len(section.roles) == 2 and benchmark.shifted is not False
    stored = (run.results.get("blind_ceiling") for run in section.runs)
    ceilings = [corners for corners in stored if corners is not None]
    design = Design(
        splits=section.splits,
        tests=section.tests,
        metric=section.results["metric"],
        headline=benchmark.headline,
        compared=[(group, baseline) for group in section.groups if group is not baseline],
        over_seeds=True,
        roles=section.roles,
        tests_seeing=may_shift and benchmark.task == "vqa",
        ceiling=np.reshape(ceilings[0], (-1, 2))[::-1] if ceilings else None,  # By rising holdout.
        groups={test: grouping},
        has_photo=album.has if album else None,
    )
    return analyze([*section.groups, *section.estimates], design)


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
    headline = run_tables.headline_table(section, analysis)
    leads = [run_tables.seeing_table(analysis), _comparison_table(section, analysis)]
    diagnoses = [tables.diagnosis_table(analysis, split) for split in section.tests]
    return {
        "Seeing or guessing": [*leads, *diagnoses],
        "Scores": [headline, *scores, run_tables.published_table(section)],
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
