"""An audit's page, with its figure."""

import json
from collections.abc import Iterator
from typing import Any

from matplotlib.axes import Axes

from lbsd_jax.auditing import tables
from lbsd_jax.auditing.evidence import BLIND, SHUFFLED
from lbsd_jax.auditing.findings import judged_splits, score_of
from lbsd_jax.auditing.results import Results, as_stored
from lbsd_jax.report import output
from lbsd_jax.report.drawing import COLORS, GREY, Drawing, legend, named, panels, short
from lbsd_jax.report.examples import Album
from lbsd_jax.report.formats import Table

FIXED_NAMES = ("index.html", "audit.json", "tables.md", "tables.tex", "tables/paper.tex")
_WITHOUT = {SHUFFLED: ("x", "images shuffled"), BLIND: ("+", "blank image")}
_THUMBNAIL = (320, 320)


def _draw_scores(panel: Axes, results: Results, split: str) -> None:
    controls = {name: own["overall"] for name, own in results["controls"][split].items()}
    if coarse := results["splits"][split]["types_are_coarse"]:
        panel.axvspan(0, controls["best_fixed"], color="#E4E4E4", lw=0)
        panel.plot([], [], "s", color="#D0D0D0", **named("a fixed guess's reach"))
    if coarse or results["priors_from"] == "train":
        panel.axvline(controls["prior"], color=GREY, ls=":", **named("the prior"))
    for row, model in enumerate(results["models"]):
        score, low, high = score_of(results, "extracted", split, model)
        if low is not None and high is not None:
            panel.plot([low, high], [row, row], color="black")
        panel.plot(score, row, "o", color="black", **named("score"))
        for view, (marker, label) in _WITHOUT.items():
            if own := results["diagnosis"][split][model].get(view):
                panel.plot([own["value"], score], [row, row], ":", color="black", lw=0.6)
                panel.plot(own["value"], row, marker, color=COLORS[2], ms=6, **named(label))
    panel.set_title("Against blind guesses", loc="left")


def _draw_lean(panel: Axes, results: Results, split: str) -> None:
    for row, own in enumerate(results["diagnosis"][split].values()):
        if "common" not in own:
            continue
        sides = [own[side]["value"] for side in ("common", "rare")]
        panel.plot(sides, [row, row], color=GREY)
        panel.plot(sides[0], row, "o", color=COLORS[0], **named("common answers"))
        panel.plot(sides[1], row, "D", color=COLORS[1], **named("rare answers"))
    panel.set_title("Common and rare answers", loc="left")


def _figures(results: Results) -> Iterator[Drawing]:
    models, names = results["models"], list[str]()
    for split in judged_splits(results):
        drawn = [_draw_scores]
        if any("common" in measures for measures in results["diagnosis"][split].values()):
            drawn.append(_draw_lean)
        figure, axes = panels(len(drawn), 0.55 + 0.2 * len(models))
        for panel, draw in zip(axes, drawn, strict=True):
            draw(panel, results, split)
            panel.set(xlim=(-2, 102), ylim=(len(models) - 0.5, -0.5))
            panel.set_yticks(range(len(models)), [short(model, 16) for model in models])
        axes[-1].set_xlabel("percent")
        legend(figure, axes)
        names.append(output.file_name(split, names))
        note = "Extracted answers. The score has its 95% interval."
        yield Drawing(f"audit-{names[-1]}", f"Seeing or guessing, on {split}", note, figure)


def _worst(results: Results, album: Album) -> Iterator[dict[str, Any]]:
    splits = judged_splits(results)
    for split in splits:
        for model, groups in results["worst"][split].items():
            for group in groups:
                examples = [
                    as_stored(example) | {"photo": album.photo(example["image_id"])}
                    for example in group["examples"]
                ]
                for example in filter(lambda own: own["photo"], examples):
                    example["photo"].thumbnail(_THUMBNAIL)
                title = (
                    f"{model}{f' on {split}' * (len(splits) > 1)}: {group['extracted']:.1f} where "
                    f"{group['column']} is “{group['value']}” ({group['questions']:,} questions)"
                )
                yield {"title": title, "examples": examples}


def scope(results: Results) -> str:
    about = [results["splits"][split] for split in judged_splits(results)]
    benchmark = f" of {results['benchmark']}" * bool(results["benchmark"])
    count = sum(own["questions"] for own in about)
    return f"{count:,} questions{benchmark}. In percent: {results['metric']}."


def files_of(results: Results, album: Album) -> output.Files:
    """Returns an audit's files. The page embeds the photographs of `album` beside its examples."""
    files: output.Files = {}
    parts, named_tables = tables.parts(results), dict[str, Table]()
    for table in (table for own in parts.values() for table in own):
        named_tables[output.file_name(table.name, named_tables)] = table
    texts = {
        "audit.json": json.dumps(as_stored(results), indent=1, ensure_ascii=False) + "\n",
        "tables/paper.tex": tables.paper_table(results),
        "index.html": output.render(
            "audit.html",
            scope=scope(results),
            findings=results["findings"],
            figures=output.add_figures(_figures(results), files),
            parts=parts,
            worst=[*_worst(results, album)],
            has_photos=not album.is_empty,
        ),
    }
    files |= output.table_files(named_tables, [])
    return files | {name: output.encoded(text) for name, text in texts.items()}
