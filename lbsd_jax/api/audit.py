"""`audit` and `lbsd audit`: does a model see, or does it guess?"""

import dataclasses
import textwrap
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from lbsd_jax.auditing import asking, evidence, page, tables
from lbsd_jax.auditing.findings import judged_splits
from lbsd_jax.auditing.procedure import run_audit
from lbsd_jax.auditing.request import AuditRequest, ProbeRequest
from lbsd_jax.auditing.results import RULES, Results
from lbsd_jax.config import parse_value
from lbsd_jax.errors import UserError
from lbsd_jax.io.paths import Named, local
from lbsd_jax.io.tables import is_file
from lbsd_jax.report import notebook, output
from lbsd_jax.report.formats import as_text, without_intervals


@dataclasses.dataclass(frozen=True, repr=False)
class Audit:
    """What an audit found.

    Attributes:
        results: The contents of audit.json.
        page: The path of index.html, if a folder was given to write in.
    """

    results: Results
    page: Path | None = None

    def to_frame(self) -> Any:
        """Returns a pandas DataFrame, with a row for each split, model and kind of score."""
        return notebook.frame(self.results, (*evidence.PASSES, *RULES, "controls"))

    def __str__(self) -> str:
        results = self.results
        scores = (tables.scores_table(results, split) for split in results["splits"])
        shown = [without_intervals(table, but="overall") for table in scores]  # To fit a terminal.
        parts = [as_text(table) for table in (*shown, tables.across_table(results)) if table]
        for heading, sentences in results["findings"].items():
            lines = (
                textwrap.fill(s, 100, initial_indent="- ", subsequent_indent="  ")
                for s in sentences
            )
            parts.append("\n".join([f"{heading}:", *lines]))
        return "\n\n".join([page.scope(results), *parts, *[f"Page: {self.page}"] * bool(self.page)])

    def __repr__(self) -> str:
        return f"<Audit of {', '.join(self.results['models'])}>"

    def _repr_html_(self) -> str:
        said = [f"{heading}: {' '.join(own)}" for heading, own in self.results["findings"].items()]
        shown = [tables.scores_table(self.results, split) for split in judged_splits(self.results)]
        return output.render("inline.html", sentences=said, tables=shown)


def _several(value: Any) -> tuple[Any, ...]:
    """Returns one or more files or tables as the command line gives them."""
    if isinstance(value, Mapping):
        return tuple(Named(str(name), part) for name, own in value.items() for part in _source(own))
    if isinstance(value, list | tuple) and not any(isinstance(row, Mapping) for row in value):
        return tuple(value)
    return () if value is None else (value,)


def _source(model: Any) -> Any:
    """Returns a callable as it is, and anything else as files or tables."""
    if callable(model):
        return model
    return (model,) if isinstance(model, Mapping) else _several(getattr(model, "workdir", model))


def _models(model: Any) -> dict[str, Any]:
    if isinstance(model, Mapping):
        return {str(name): _source(own) for name, own in model.items()}
    if callable(source := _source(model)):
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
    if batch_size < 1 or not (models := _models(model)):
        raise UserError("Give at least one model, and a batch_size of at least 1.")
    given = options | {"annotations": annotations, "images": images, "out": out}
    values: dict[str, Any] = {
        name: _several(value)
        if "repeats" in fields[name].metadata
        else parse_value(name, value, fields[name].type)
        for name, value in given.items()
    }
    probing = ProbeRequest(
        images=values["images"], sample=sample, skip_missing_images=skip_missing_images
    )
    results = run_audit(AuditRequest(**values), models, probing, batch_size)
    return Audit(results, local(out) / "index.html" if out else None)
