"""`lbsd report`: one self-contained HTML page, with its tables and figures as files beside it."""

import base64
import io
import itertools
import logging
import re
import textwrap
import unicodedata
from collections.abc import Collection, Sequence
from importlib import resources
from pathlib import Path
from typing import Any

import jinja2
from PIL import Image

from lbsd_jax import __version__, console
from lbsd_jax.errors import UserError, some
from lbsd_jax.io import storage
from lbsd_jax.io.paths import local
from lbsd_jax.report import examples, figures, formats, seeing, tables
from lbsd_jax.report.collection import Comparison, collect
from lbsd_jax.report.drawing import make_legible, style
from lbsd_jax.report.formats import Table
from lbsd_jax.runs.folder import SELECTIONS

_FORMAT = 1
_PICTURES: dict[str, Any] = {"pdf": {"metadata": {"CreationDate": None}}, "png": {"dpi": 150}}


def _data_url(data: bytes, kind: str) -> str:
    return f"data:image/{kind};base64,{base64.b64encode(data).decode()}"


def _jpeg_url(picture: Image.Image) -> str:
    picture.save(buffer := io.BytesIO(), "JPEG", quality=85)
    return _data_url(buffer.getvalue(), "jpeg")


def _file_name(text: str, taken: Collection[str]) -> str:
    """Keeps the letters of any script, and numbers a name that is taken in any case."""
    kept = (m if m == "_" or unicodedata.category(m)[0] in "LMN" else "-" for m in text)
    name = re.sub("-+", "-", "".join(kept)).strip("-")[:80].encode()[:200].decode(errors="ignore")
    names = itertools.chain([name], (f"{name}-{number}" for number in itertools.count(2)))
    return next(own for own in names if own.casefold() not in map(str.casefold, taken))


def _write(out: Path, files: dict[str, bytes]) -> None:
    """Replaces only what an earlier report wrote, which its list says."""
    listed, page = out / ".report.json", out / "index.html"
    ours = storage.read_versioned(listed, _FORMAT)["files"] if listed.exists() else []
    if page.is_file() and b"<title>lbsd-jax report</title>" in page.read_bytes():
        ours = ours or list(files)  # The first release kept no list.
    if others := [name for name in files if name not in ours and (out / name).exists()]:
        raise UserError(f"{out} has files of yours ({some(others)}). Choose another --out.")
    storage.write_json(listed, {"format": _FORMAT, "files": sorted({*ours, *files})})
    for name, data in files.items():
        with storage.replacing(out / name) as file:
            file.write(data)


def _tables(section: Comparison, by: Sequence[str]) -> list[Table]:
    main, *others = (tables.results_table(section, split) for split in section.splits)
    found = [
        main,
        tables.comparison_table(section),
        tables.tradeoff_table(section),
        *others,
        *(tables.breakdown_table(section, column) for column in by),
        tables.theorem_table(section),
        tables.published_table(section.benchmark),
    ]
    return [table for table in found if table]


def _figures(section: Comparison, prefix: str, files: dict[str, bytes]) -> list[dict[str, str]]:
    shown = []
    logging.getLogger("fontTools").setLevel(logging.ERROR)
    with style():
        for name, title, note, figure in filter(None, (draw(section) for draw in figures.FIGURES)):
            make_legible(figure)
            stem = f"figures/{prefix}-{name}"
            for kind, options in _PICTURES.items():
                figure.savefig(buffer := io.BytesIO(), format=kind, **options)
                files[f"{stem}.{kind}"] = buffer.getvalue()
            url = _data_url(files[f"{stem}.png"], "png")
            shown.append({"title": title, "note": note, "url": url})
    return shown


def _table_files(named: dict[str, Table], notices: Sequence[str]) -> dict[str, bytes]:
    writers = {"md": formats.as_markdown, "csv": formats.as_csv, "tex": formats.as_latex}
    texts = {
        f"tables/{n}.{kind}": write(t) for n, t in named.items() for kind, write in writers.items()
    }
    parts = [*map(formats.markdown_text, notices), *map(formats.as_markdown, named.values())]
    texts |= {
        "tables.md": "\n\n".join(parts),
        "tables.tex": formats.latex_document([*named.values()]),
    }
    return {name: text.encode("utf-8", "replace") for name, text in texts.items()}


def _page(**contents: Any) -> bytes:
    source = resources.files(__package__).joinpath("page.html").read_text("utf-8")
    environment = jinja2.Environment(
        autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True
    )
    template = environment.from_string(source, {"jpeg_url": _jpeg_url, "version": __version__})
    return template.render(**contents).encode("utf-8", "replace")


def write_report(
    workdirs: str | Path | Sequence[str | Path],
    out: str | Path,
    *,
    baseline: str | None = None,
    by: Sequence[str] = (),
    embed_images: bool = False,
    images: str | Path | None = None,
) -> Path:
    """Reports on runs or studies, and returns the page's path.

    Args:
        workdirs: Run folders, or folders that hold runs.
        out: The report's folder.
        baseline: The row that the others are compared with; by default the study's, or the first.
        by: Columns to break the scores down by.
        embed_images: Whether to show the photographs of a `custom` data set, which may be private.
        images: A folder of the photographs, if they moved or the features were imported.
    """
    workdirs = [workdirs] if isinstance(workdirs, str | Path) else workdirs
    sections, notices = collect(workdirs, baseline)
    album, gap = examples.Album(images), tables.gap_table(sections)
    named: dict[str, Table] = {"gap": gap} if gap else {}
    files: dict[str, bytes] = {}
    parts: list[dict[str, Any]] = []
    for section in sections:
        dataset = section.data["dataset"]
        repeats = sum(part["dataset"] == dataset for part in parts)
        prefix = f"{dataset}-{repeats + 1}" if repeats else dataset
        sentences, seen = seeing.verdicts(section)
        own = [*filter(None, [seen]), *_tables(section, [by] if isinstance(by, str) else by)]
        for table in own:
            title = f"{section.title}: {table.title}"
            named[_file_name(f"{prefix}-{table.name}", named)] = table._replace(title=title)
        private = section.benchmark.private and not embed_images
        group, shown = examples.examples(section, None if private else album)
        parts.append(
            {
                "dataset": dataset,
                "title": section.title,
                "selection": SELECTIONS[section.data["select"]],
                "verdicts": sentences,
                "tables": own,
                "figures": _figures(section, prefix, files),
                "examples": shown,
                "examples_of": group.label,
                "private": private,
            }
        )
    files |= _table_files(named, notices)
    files["index.html"] = _page(sections=parts, notices=notices, gap=gap)
    _write(out := local(out), files)
    for notice in notices:
        console.warn(notice)
    for table in (t for name, t in named.items() if name.endswith("comparison")):
        console.say(
            f"{table.title}\n{console.table([table.header, *table.rows], labels=table.labels)}\n"
        )
    for part in parts:
        for sentence in part["verdicts"]:
            console.say(textwrap.fill(sentence, 100) + "\n")
    console.say(f"Report: {out / 'index.html'}")
    return out / "index.html"
