"""MkDocs hooks: the site also has the changelog, and the docstring of every public name."""

import re
from pathlib import Path
from typing import Any

from mkdocs.structure.files import File, Files

ROOT = Path(__file__).parents[1]
CORE = "Student init_state train_step predict type_prior with_teacher Encoded Context".split()


def on_files(files: Files, config: Any) -> Files:
    changelog = (ROOT / "CHANGELOG.md").read_text("utf-8").replace("](docs/", "](")
    files.append(File.generated(config, "changelog.md", content=changelog))
    return files


def on_page_markdown(markdown: str, **_: Any) -> str:
    stub = (ROOT / "lbsd_jax/__init__.pyi").read_text("utf-8")
    imports = re.findall(r"^from (\S+) import (\w+)", stub, re.MULTILINE)
    paths = [f"lbsd_jax{module}.{name}" for module, name in imports]
    paths += [f"lbsd_jax.core.{name}" for name in CORE]
    return markdown.replace("<!-- docstrings -->", "\n\n".join(f"::: {path}" for path in paths))
