"""One page with its examples, and its tables and figures as files beside it."""

import base64
import hashlib
import io
import logging
import re
import unicodedata
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from importlib import resources
from pathlib import PureWindowsPath
from typing import Any, NamedTuple

import jinja2
from PIL import Image

from lbsd_jax import __version__, console
from lbsd_jax.analysis.analysis import Analysis
from lbsd_jax.data.pictures import Album
from lbsd_jax.errors import UserError
from lbsd_jax.report import formats, latex
from lbsd_jax.report.drawing import Drawing, make_legible, style
from lbsd_jax.report.formats import Table, shown

_THUMBNAIL = (320, 320)


class Example(NamedTuple):
    picture: Image.Image | None
    question: str
    answer: str
    truth: str
    right: bool = False
    remark: str = ""  # Whose answer it is, or what others answered.


class Gallery(NamedTuple):
    title: str
    note: str
    rows: dict[str, list[Example]]  # Under their headings.


def photo_to_show(album: Album | None, *keys: Any) -> Image.Image | None:
    """An example is not worth the whole page, so a damaged photograph is left out."""
    try:
        return album.photo(*keys) if album else None
    except UserError as error:
        console.warn(f"An example is shown without its photograph: {error}")
        return None


def without_folders(name: str) -> str:
    """Returns an id as it may be shown. Of a whole path, that is the file's name."""
    path = PureWindowsPath(name)  # It reads both kinds of slash.
    return path.name if path.root else name


def example_of(stored: Mapping[str, Any], album: Album | None = None) -> Example:
    """Returns one of the analysis's examples, with its photograph if the album has it."""
    if photo := photo_to_show(album, stored["image_id"]):
        photo.thumbnail(_THUMBNAIL)
    question = stored["question"] or f"(No text for id {without_folders(stored['question_id'])})"
    return Example(photo, question, *(stored[key] for key in ("answer", "truth", "right", "model")))


def worst_groups(analysis: Analysis, album: Album | None, advice: str) -> Iterator[Gallery]:
    """Yields, for each test, each model's worst groups with some of its wrong answers."""
    note = "The lowest scores among groups that are large enough, with wrong answers at random."
    for split in analysis.design.tests:
        rows = {}
        for label, groups in analysis.splits[split].worst.items():
            for group in groups:
                title = (
                    f"{analysis.models[label].marked}: {shown(group['extracted'], 1)} where "
                    f"{group['column']} is “{group['value']}” ({group['questions']:,} questions)"
                )
                rows[title] = [example_of(example, album) for example in group["examples"]]
        yield Gallery(f"The worst groups on {split}", f"{note} {advice}", rows)


Files = dict[str, bytes]
Parts = dict[str, list[Table | None]]  # Tables under their headings.
_PICTURES: dict[str, Any] = {"pdf": {"metadata": {"CreationDate": None}}, "png": {"dpi": 300}}


def _jpeg_url(picture: Image.Image) -> str:
    buffer = io.BytesIO()
    picture.save(buffer, "JPEG", quality=85)
    return f"data:image/jpeg;base64,{base64.b64encode(buffer.getvalue()).decode()}"


def file_name(text: str, taken: Collection[str]) -> str:
    """Keeps the letters of any script, and numbers a name that is taken in any case."""
    kept = (m if m == "_" or unicodedata.category(m)[0] in "LMN" else "-" for m in text)
    name = re.sub("-+", "-", "".join(kept)).strip("-")[:80].encode()[:200].decode(errors="ignore")
    numbered, number = name, 1
    while numbered.casefold() in map(str.casefold, taken):
        number += 1
        numbered = f"{name}-{number}"
    return numbered


def encoded(text: str) -> bytes:
    return text.encode("utf-8", "replace")


class Page:
    """Gathers a page's sections, and the files that go with them."""

    def __init__(self, kind: str, notices: Sequence[str] = ()) -> None:
        self._kind, self._notices = kind, notices
        self._sections: list[dict[str, Any]] = []
        self._tables: dict[str, Table] = {}
        self._files: Files = {}

    def add_file(self, name: str, text: str) -> None:
        self._files[name] = encoded(text)

    def _add_figures(self, drawings: Iterable[Drawing], prefix: str) -> list[dict[str, str]]:
        """Saves figures as PDF and PNG, and returns them as the page shows them."""
        shown = []
        logging.getLogger("fontTools").setLevel(logging.ERROR)
        with style():
            for name, title, note, figure in drawings:
                make_legible(figure)
                for kind, options in _PICTURES.items():
                    buffer = io.BytesIO()
                    figure.savefig(buffer, format=kind, **options)
                    self._files[f"figures/{prefix}{name}.{kind}"] = buffer.getvalue()
                url = f"data:image/png;base64,{base64.b64encode(buffer.getvalue()).decode()}"
                shown.append({"name": prefix + name, "title": title, "note": note, "url": url})
        return shown

    def _add_tables(self, tables: Iterable[Table | None], prefix: str, title: str) -> list[Table]:
        """Keeps tables for their files, and returns them under those files' names."""
        shown = []
        for table in filter(None, tables):
            name = file_name(prefix + table.name, self._tables)
            self._tables[name] = table._replace(title=f"{title}: {table.title}") if title else table
            shown.append(table._replace(name=name))
        return shown

    def add_section(
        self,
        *,
        parts: Parts,
        title: str = "",
        prefix: str = "",
        introduction: str = "",
        findings: Mapping[str, Sequence[str | formats.Linked]] | None = None,
        verdicts: Sequence[Table | None] = (),
        main_figures: Iterable[Drawing] = (),
        more_figures: Iterable[Drawing] = (),
        galleries: Iterable[Any] = (),
    ) -> None:
        """Adds one analysis. Give figures as generators, so that they are drawn in our style."""
        section: dict[str, Any] = {"title": title, "introduction": introduction}
        section["findings"] = findings or {}
        section["verdicts"] = self._add_tables(verdicts, prefix, title)
        present = {name: self._add_tables(parts[name], prefix, title) for name in parts}
        section["main_figures"] = self._add_figures(main_figures, prefix)
        section["more_figures"] = self._add_figures(more_figures, prefix)
        self._sections.append(section | {"parts": present, "galleries": list(galleries)})

    def files(self) -> Files:
        """Returns every file by its path, with each table as Markdown, CSV and LaTeX."""
        for name, table in self._tables.items():
            self.add_file(f"tables/{name}.md", formats.as_markdown(table))
            self.add_file(f"tables/{name}.csv", formats.as_csv(table))
            self.add_file(f"tables/{name}.tex", latex.as_latex(table))
        tables = list(self._tables.values())
        parts = [*map(formats.markdown_text, self._notices), *map(formats.as_markdown, tables)]
        self.add_file("tables.md", "\n\n".join(parts))
        self.add_file("tables.tex", latex.latex_document(tables))
        contents = {"kind": self._kind, "notices": self._notices, "sections": self._sections}
        # The page's policy lets this one script run, and no other.
        script = resources.files(__package__).joinpath("templates/sort.js").read_text("utf-8")
        digest = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
        contents |= {"script": script, "script_digest": digest}
        self.add_file("index.html", render("page.html", **contents))
        return self._files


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
