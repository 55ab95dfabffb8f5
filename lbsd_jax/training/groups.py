"""A student's parameters in groups, each with an optimiser: the method's parts, and the rest."""

from collections.abc import Sequence

from lbsd_jax.methods.base import Part
from lbsd_jax.models.pretrained import Params

TREES = ("body", "head", "method")  # Beside them, `state` is kept and not trained.


def split(params: Params, parts: Sequence[Part]) -> list[Params]:
    """Returns the rest, and then each part, all laid out as a student's parameters are."""
    own, taken = params["method"], {name for part in parts for name in part.names}
    rest = {tree: params[tree] for tree in TREES}
    rest["method"] = {name: value for name, value in own.items() if name not in taken}
    apart = ({name: own[name] for name in part.names} for part in parts)
    return [rest, *({"body": {}, "head": {}, "method": method} for method in apart)]


def joined(groups: Sequence[Params]) -> Params:
    return groups[0] | {"method": {k: v for own in groups for k, v in own["method"].items()}}
