"""`audit` and `lbsd audit`: does a model see, or does it guess?"""

import dataclasses
import functools
import textwrap
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from lbsd_jax.auditing import asking, evidence
from lbsd_jax.auditing.procedure import run_audit
from lbsd_jax.auditing.request import AuditRequest, ProbeRequest
from lbsd_jax.config import parse_value
from lbsd_jax.errors import UserError
from lbsd_jax.evaluation.analysis import Analysis
from lbsd_jax.io.paths import Named, local
from lbsd_jax.io.tables import is_file
from lbsd_jax.report import notebook, output
from lbsd_jax.report.audit import SCORE_SECTIONS, as_json, scope, score_tables
from lbsd_jax.report.formats import as_text, without_intervals


@dataclasses.dataclass(frozen=True, repr=False, eq=False)
class Audit:
    """What an audit found. `page` is the path of index.html, if a folder was given to write in."""

    _analysis: Analysis
    page: Path | None = None

    @functools.cached_property
    def results(self) -> dict[str, Any]:
        """The contents of audit.json."""
        return as_json(self._analysis)

    def to_frame(self) -> Any:
        """Returns a pandas DataFrame, with a row for each split, model and kind of score."""
        frame = notebook.frame(self.results, SCORE_SECTIONS)
        if "collapse" in self.results:
            is_model = frame["section"] != "controls"
            frame["collapsed"] = is_model & frame["model"].isin(list(self.results["collapse"]))
        return frame

    def __str__(self) -> str:
        parts = [scope(self._analysis)]
        for table in score_tables(self._analysis):
            parts.append(as_text(without_intervals(table, but="overall")))  # To fit a terminal.
        wrapper = textwrap.TextWrapper(100, initial_indent="- ", subsequent_indent="  ")
        for heading, sentences in self.results["findings"].items():
            parts.append("\n".join([f"{heading}:", *map(wrapper.fill, sentences)]))
        if self.page:
            parts.append(f"Page: {self.page}")
        return "\n\n".join(parts)

    def __repr__(self) -> str:
        return f"<Audit of {', '.join(self._analysis.models)}>"

    def _repr_html_(self) -> str:
        findings = self.results["findings"]
        sentences = [f"{heading}: {' '.join(findings[heading])}" for heading in findings]
        return output.render(
            "inline.html", sentences=sentences, tables=score_tables(self._analysis)
        )


def _several(value: Any) -> tuple[Any, ...]:
    """Returns one or more files or tables as the command line gives them."""
    if isinstance(value, Mapping):
        return tuple(Named(str(name), part) for name in value for part in _source(value[name]))
    if isinstance(value, list | tuple) and not any(isinstance(row, Mapping) for row in value):
        return tuple(value)
    return () if value is None else (value,)


def _source(model: Any) -> Any:
    """Returns a callable as it is, and anything else as files or tables."""
    if callable(model):
        return model
    return (model,) if isinstance(model, Mapping) else _several(getattr(model, "workdir", model))


def _models(model: Any) -> dict[str, Any]:
    """Returns each model's callable, files or tables, by its name."""
    if isinstance(model, Mapping):
        return {str(name): _source(model[name]) for name in model}
    source = _source(model)
    if callable(source):
        return {asking.name_of(source): source}
    return evidence.by_model(source) if all(map(is_file, source)) else {"model": source}


def audit(
    model: Any,
    annotations: Any,
    images: str | Path | None = None,
    out: str | Path | None = None,
    *,
    sample: int | None = None,
    batch_size: int = 8,
    skip_missing_images: bool = False,
    **options: Any,
) -> Audit:
    """Tells whether a model sees or guesses.

    Args:
        model: A callable from a list of Pillow images and a list of questions to a list of
            answers; or a `Run`, or a file or DataFrame of predictions; or several, by name.
        annotations: A file or DataFrame of true answers, or several splits' files, by name.
        images: The photographs' folder. A callable answers each question three times: with its
            photograph, with another's, and with a blank one.
        out: The folder for the page, audit.json and a callable's answers. After a stop, the same
            call continues from those, if the callable repeats a sample of them.
        sample: Judge only this many questions of each split, drawn at random.
        batch_size: How many questions a callable gets at once.
        skip_missing_images: Whether to leave out questions that have no photograph.
        **options: The other flags of `lbsd audit`, such as `train`, `by` and `embed_images`.
    """
    fields = {field.name: field for field in dataclasses.fields(AuditRequest)}
    if unknown := options.keys() - (fields.keys() - {"predictions"}):
        raise TypeError(f"audit() got an unexpected keyword argument {unknown.pop()!r}")
    models = _models(model)
    if batch_size < 1 or not models:
        raise UserError("Give at least one model, and a batch_size of at least 1.")
    given = options | {"annotations": annotations, "images": images, "out": out}
    values: dict[str, Any] = {}
    for name, value in given.items():
        if "repeats" in fields[name].metadata:
            values[name] = _several(value)
        elif name == "benchmark":  # It may be the rules themselves.
            values[name] = str(value) if isinstance(value, Path) else value
        else:
            values[name] = parse_value(name, value, fields[name].type)
    probing = ProbeRequest(
        images=values["images"], sample=sample, skip_missing_images=skip_missing_images
    )
    analysis = run_audit(AuditRequest(**values), models, probing, batch_size)
    return Audit(analysis, local(out) / "index.html" if out else None)
