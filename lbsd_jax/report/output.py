"""The files of a report or an audit: one page, with its tables and figures as files beside it."""

import base64
import io
import itertools
import logging
import re
import unicodedata
from collections.abc import Collection, Iterable, Sequence
from pathlib import Path
from typing import Any

import jinja2
from PIL import Image

from lbsd_jax import __version__
from lbsd_jax.report import folder, formats, latex
from lbsd_jax.report.drawing import Drawing, make_legible, style
from lbsd_jax.report.formats import Table

Files = dict[str, bytes]
_PICTURES: dict[str, Any] = {"pdf": {"metadata": {"CreationDate": None}}, "png": {"dpi": 300}}


def _data_url(data: bytes, kind: str) -> str:
    return f"data:image/{kind};base64,{base64.b64encode(data).decode()}"


def _jpeg_url(picture: Image.Image) -> str:
    picture.save(buffer := io.BytesIO(), "JPEG", quality=85)
    return _data_url(buffer.getvalue(), "jpeg")


def file_name(text: str, taken: Collection[str]) -> str:
    """Keeps the letters of any script, and numbers a name that is taken in any case."""
    kept = (m if m == "_" or unicodedata.category(m)[0] in "LMN" else "-" for m in text)
    name = re.sub("-+", "-", "".join(kept)).strip("-")[:80].encode()[:200].decode(errors="ignore")
    names = itertools.chain([name], (f"{name}-{number}" for number in itertools.count(2)))
    return next(own for own in names if own.casefold() not in map(str.casefold, taken))


def write(out: Path, files: Files) -> None:
    """Writes a report's files in place of the last report's."""
    folder.write(out, files, "report")


def add_figures(drawings: Iterable[Drawing | None], files: Files, prefix: str = "") -> list[dict]:
    """Saves figures into `files`, and returns them for a page. Give a generator: it is styled."""
    shown = []
    logging.getLogger("fontTools").setLevel(logging.ERROR)
    with style():
        for name, title, note, figure in filter(None, drawings):
            make_legible(figure)
            stem = f"figures/{prefix}{name}"
            for kind, options in _PICTURES.items():
                figure.savefig(buffer := io.BytesIO(), format=kind, **options)
                files[f"{stem}.{kind}"] = buffer.getvalue()
            url = _data_url(files[f"{stem}.png"], "png")
            shown.append({"title": title, "note": note, "url": url})
    return shown


def encoded(text: str) -> bytes:
    return text.encode("utf-8", "replace")


def table_files(named: dict[str, Table], notices: Sequence[str]) -> Files:
    writers = {"md": formats.as_markdown, "csv": formats.as_csv, "tex": latex.as_latex}
    texts = {
        f"tables/{n}.{kind}": write(t) for n, t in named.items() for kind, write in writers.items()
    }
    parts = [*map(formats.markdown_text, notices), *map(formats.as_markdown, named.values())]
    texts |= {
        "tables.md": "\n\n".join(parts),
        "tables.tex": latex.latex_document([*named.values()]),
    }
    return {name: encoded(text) for name, text in texts.items()}


def render(template: str, **contents: Any) -> str:
    """Fills one of `templates/`, in which every text is escaped."""
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
    )
    environment.globals |= {"jpeg_url": _jpeg_url, "version": __version__}
    return environment.get_template(template).render(**contents)
