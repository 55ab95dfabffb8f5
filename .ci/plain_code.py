"""Refuses a package past its ceiling, names that say nothing, and text times a condition."""

import ast
import sys
from collections.abc import Iterator
from pathlib import Path

CEILINGS = {"lbsd_jax": 31_500, "experiments": 2_600}  # Lines of Python. They are never raised.
VAGUE_NAMES = {"own", "found"}
_PREDICATES = {"bool", "any", "all", "isinstance"}


def is_condition(node: ast.expr) -> bool:
    match node:
        case ast.Compare() | ast.UnaryOp(op=ast.Not()):
            return True
        case ast.BoolOp(values=values):
            return any(map(is_condition, values))
        case ast.Call(func=ast.Name(id=name)):
            return name in _PREDICATES
    return False


def is_switched(sequence: ast.expr, factor: ast.expr) -> bool:
    """Tells whether `sequence * factor` keeps or drops the sequence, instead of repeating it."""
    match sequence:
        case ast.JoinedStr():
            return True
        case ast.Constant(value=str(text)):
            return len(text) > 1 or is_condition(factor)
        case ast.List() | ast.Tuple() | ast.ListComp():
            return is_condition(factor)
    return False


def faults(code: str) -> Iterator[tuple[int, str]]:
    for node in ast.walk(ast.parse(code)):
        match node:
            case ast.Name(id=name, ctx=ast.Store()) | ast.arg(arg=name) if name in VAGUE_NAMES:
                yield node.lineno, f"Name `{name}` for what it holds."
            case ast.BinOp(op=ast.Mult(), left=left, right=right):
                if is_switched(left, right) or is_switched(right, left):
                    yield node.lineno, "Write this condition as an `if`."


if __name__ == "__main__":
    paths = sorted(path for folder in CEILINGS for path in Path(folder).rglob("*.py"))
    messages = [
        f"{path}:{line}: {message}"
        for path in paths
        for line, message in sorted(faults(path.read_text("utf-8")))
    ]
    for folder, ceiling in CEILINGS.items():
        lines = sum(path.read_bytes().count(b"\n") for path in Path(folder).rglob("*.py"))
        if lines > ceiling:
            messages.append(f"{folder} has {lines:,} lines, over {ceiling:,}. Remove old code.")
    sys.exit("\n".join(messages) or None)
