"""From a model's name to something that an audit can ask. Each kind is imported when needed."""

from lbsd_jax.auditing.request import AuditRequest
from lbsd_jax.auditing.respondents import Respondent
from lbsd_jax.inference.exported import is_export
from lbsd_jax.io import hub
from lbsd_jax.io.paths import local
from lbsd_jax.training.runs.folder import RunFolder


def is_model(text: str, request: AuditRequest) -> bool:
    """Tells a model's name or folder from a file of predictions or a run folder."""
    if local(text).exists():
        return is_export(text) or (local(text) / "config.json").is_file()
    return bool(request.endpoint) or hub.is_hub_name(text)


def by_name(name: str, request: AuditRequest) -> Respondent:
    if request.endpoint and not is_export(name):
        from lbsd_jax.auditing.endpoint import Endpoint

        return Endpoint(request.endpoint, name)
    if RunFolder(name).exists or is_export(name, on_hub=True):
        from lbsd_jax.run import load

        return load(name, trust_remote_code=request.trust_remote_code)._respondent()
    from lbsd_jax.auditing.hub_model import HubModel

    return HubModel(name, request.trust_remote_code)
