"""What a report says of runs: whether a method sees more than the plain model, and what lacks."""

from collections.abc import Iterator

from lbsd_jax.analysis.analysis import Analysis
from lbsd_jax.report import findings as shared
from lbsd_jax.report.formats import points

# For each of `tradeoff.LEADS`, what a method must do.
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
