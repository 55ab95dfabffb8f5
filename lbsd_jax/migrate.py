"""What runs and exports keep of their user's own: code whose imports have moved, and flags."""

import ast
from pathlib import Path

import lbsd_jax

_MOVED = {
    "lbsd_jax.losses.random_image": "lbsd_jax.core.losses.objectives",
    "lbsd_jax.losses": "lbsd_jax.core.losses",
    "lbsd_jax.methods": "lbsd_jax.core.methods",
    "lbsd_jax.models": "lbsd_jax.core.models",
    "lbsd_jax.backbones.users": "lbsd_jax.core.models.network",
    "lbsd_jax.backbones.updn": "lbsd_jax.core.models.updn",
    "lbsd_jax.batch": "lbsd_jax.core.batch",
    "lbsd_jax.vectors": "lbsd_jax.core.models.layers",
    "lbsd_jax.features": "lbsd_jax.data.features",
}
_RENAMED = {"LearnedMixin": "LM", "LearnedMixinH": "LMH", "Rubi": "RUBi", "CfVqa": "CFVQA"}
_RENAMED |= {"Css": "CSS", "Gge": "GGE", "DVqa": "DVQA", "AdaVqa": "AdaVQA", "RmlVqa": "RMLVQA"}
_RENAMED |= {"VqaBatch": "Batch", "TextBatch": "Batch"}


class _Imports(ast.NodeTransformer):
    def visit_ImportFrom(self, node: ast.ImportFrom) -> list[ast.ImportFrom]:
        old = next((old for old in _MOVED if f"{node.module}.".startswith(f"{old}.")), None)
        if old is None:
            return [node]
        moved, imports = str(node.module).replace(old, _MOVED[old]), []
        for alias in node.names:
            module = "lbsd_jax" if alias.name in dir(lbsd_jax) else moved
            renamed = ast.alias(_RENAMED.get(alias.name, alias.name), alias.asname or alias.name)
            imports.append(ast.copy_location(ast.ImportFrom(module, [renamed], 0), node))
        return imports


def with_todays_imports(code: ast.Module) -> ast.Module:
    return ast.fix_missing_locations(_Imports().visit(code))


def is_idle_flag(name: str, value: str | None, folder: Path | None) -> bool:
    """Tells whether this is `--estimate_priors`, off or from the flag file of a stored run."""
    is_stored = folder is not None and (folder / "run.json").exists()
    return name == "estimate_priors" and (value == "false" or is_stored)
