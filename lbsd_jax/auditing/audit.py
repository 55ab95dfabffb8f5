"""`audit` and `lbsd audit`: does a model see, or does it guess?"""

import dataclasses
import functools
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from lbsd_jax import console
from lbsd_jax.analysis.analysis import Analysis
from lbsd_jax.auditing import evidence
from lbsd_jax.auditing.asking import HOW_TO_CONTINUE, Incomplete
from lbsd_jax.auditing.hub_model import hub_model
from lbsd_jax.auditing.page import SCORE_SECTIONS, as_json, scope, score_tables
from lbsd_jax.auditing.procedure import run_audit
from lbsd_jax.auditing.request import AuditRequest, parts_of
from lbsd_jax.auditing.respondents import Respondent, UsersCallable
from lbsd_jax.errors import UserError
from lbsd_jax.inference.exported import is_export
from lbsd_jax.io import hub
from lbsd_jax.io.paths import local
from lbsd_jax.io.tables import is_file
from lbsd_jax.report import output
from lbsd_jax.report.formats import as_bullets, as_frame, as_text, without_intervals
from lbsd_jax.training.runs.folder import RunFolder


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
        frame = as_frame(self.results, SCORE_SECTIONS)
        if "collapse" in self.results:
            is_model = frame["section"] != "controls"
            frame["collapsed"] = is_model & frame["model"].isin(list(self.results["collapse"]))
        return frame

    def __str__(self) -> str:
        parts = [scope(self._analysis)]
        for table in score_tables(self._analysis):
            parts.append(as_text(without_intervals(table, but="overall")))  # To fit a terminal.
        parts.append(as_bullets(self.results["findings"]))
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


class IncompleteAudit(Audit):
    """An audit without scores or verdicts. `results["incomplete"]` says why."""

    def __init__(self, why: Incomplete) -> None:
        vars(self)["results"] = why.results

    def __repr__(self) -> str:
        return f"{self.results['incomplete']} {HOW_TO_CONTINUE}"

    __str__ = __repr__
    _repr_html_ = None  # type: ignore[assignment]


def _asked(model: Any, request: AuditRequest) -> Respondent:
    """Returns the model that a name, a folder or a `Run` stands for."""
    if isinstance(model, str):
        if request.endpoint and not is_export(model):
            from lbsd_jax.auditing.endpoint import Endpoint

            return Endpoint(request.endpoint, model, request.max_tokens, request.key_over_http)
        hub.pin(model, None)  # An earlier audit in this process may have had an earlier upload.
        if not (RunFolder(model).exists or is_export(model, on_hub=True)):
            return hub_model(model, request.trust_remote_code, request.max_tokens)
    from lbsd_jax.auditing.trained_model import TrainedModel

    return TrainedModel(model, trust_remote_code=request.trust_remote_code)


def _source(model: Any, request: AuditRequest) -> Any:
    """Returns a model that can be asked as a `Respondent`, and anything else as files or tables."""
    if callable(model):
        return UsersCallable(model)
    if not is_file(model):
        is_loaded = is_export(getattr(model, "workdir", None))
        return _asked(model, request) if is_loaded else parts_of(model)
    if local(name := str(model)).exists():
        is_model = is_export(name) or (local(name) / "config.json").is_file()
    else:
        is_model = bool(request.endpoint) or hub.is_hub_name(name)
    return _asked(name, request) if is_model else (model,)


def _models(model: Any, request: AuditRequest) -> dict[str, Any]:
    """Returns each model's `Respondent`, files or tables, by its name."""
    if isinstance(model, Mapping):
        models = {str(name): _source(model[name], request) for name in model}
        for name, source in models.items():
            if isinstance(source, UsersCallable):
                source.name = name
        return models
    source = _source(model, request)
    if isinstance(source, Respondent):
        return {source.name: source}
    return evidence.by_model(source) if all(map(is_file, source)) else {"model": source}


def _audited(request: AuditRequest, models: Mapping[str, Any]) -> Audit:
    if not models:
        raise UserError("Give at least one model, as --predictions=FILE or as --model=NAME.")
    page = local(request.out) / "index.html" if request.out else None
    return Audit(run_audit(request, models), page)


def audit_as_typed(request: AuditRequest) -> Audit:
    """Audits the models that the command line names."""
    models: dict[str, Any] = evidence.by_model(request.predictions)
    for name, (first, *others) in models.items():
        if is_export(first) and not others:
            models[name] = _asked(str(first), request)
    if request.endpoint and not request.model:
        raise UserError("--endpoint needs the name that the server has for it. Add --model=NAME.")
    if request.model:
        asked = _asked(request.model, request)
        if asked.name in models:
            raise UserError(f"Two models are called {asked.name}. Give --predictions=OTHER=FILE.")
        models[asked.name] = asked
    return _audited(request, models)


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
            answers; a hub name, or a served name if `endpoint` is given; a `Run`, or a file or
            DataFrame of predictions; or several of these, by name.
        annotations: A file or DataFrame of true answers, or several splits' files, by name.
        images: The photographs' folder. A model answers each question three times: with its
            photograph, with another's, and with a blank one.
        out: The folder for the page, audit.json and the model's answers.
        sample: Judge only this many questions of each split, drawn at random.
        batch_size: How many questions the model gets at a time.
        skip_missing_images: Whether to leave out questions that have no photograph.
        **options: The other flags of `lbsd audit`, such as `endpoint`, `train` and `by`. With
            `resume=True`, a callable or a server continues from the answers saved in `out`.

    If a server was unavailable for over 2% of the calls, `results` has `incomplete` and no scores.
    """
    options |= {"sample": sample, "batch_size": batch_size}
    options |= {"skip_missing_images": skip_missing_images, "images": images, "out": out}
    request = AuditRequest(annotations=annotations, predictions=(), **options)
    try:
        return _audited(request, _models(model, request))
    except Incomplete as why:
        console.warn(str(why))
        return IncompleteAudit(why)
