"""Adds a study's finished runs to a CSV file, and prints each row's means as a Markdown table.

    python -m experiments.record runs/table3 docs/measured/vqacp_v1.csv

The file has a line for each run. It outlives the run folders, so a long study can be trained a few
rows at a time, on any machines. The tables of the results page are printed from such files.
"""

import csv
import statistics
import sys
from pathlib import Path

from tabulate import tabulate

from lbsd_jax.training.runs.folder import RunFolder

Line = dict[str, str]
FIGURES = ("holdout", "test", "yes/no", "number", "other", "shuffled", "adjusted")
COLUMNS = ("row", "seed", *FIGURES, "collapsed", "holdout_by_epoch")


def _figures(holdout: dict[str, float], test: dict[str, float]) -> dict[str, float]:
    by_answer_type = {name: test[name] for name in ("yes/no", "number", "other")}
    return {"holdout": holdout["overall"], "test": test["overall"], **by_answer_type}


def lines_of(run: RunFolder) -> list[Line]:
    """Returns the line of a run's first student, and one for each of its controls."""
    results, model = run.results(), "student_1"
    figures = _figures(results["scores"]["holdout"][model], results["scores"]["test"][model])
    figures["shuffled"] = results["shuffled_images"]["test"][model]["overall"]
    for point in results["adjustment_curve"].get(model, ()):
        if point["adjustment"] == 1:
            figures["adjusted"] = point["test"]
    by_epoch = " ".join(str(epoch[f"holdout/{model}"]) for epoch in run.metrics())
    about = {"row": run.path.parent.name, "seed": run.config.seed, "holdout_by_epoch": by_epoch}
    lines = [about | figures | {"collapsed": "; ".join(results.get("collapse", {}).get(model, ()))}]
    for control, test in results["controls"]["test"].items():
        lines.append({"row": control} | _figures(results["controls"]["holdout"][control], test))
    return [{name: str(line.get(name, "")) for name in COLUMNS} for line in lines]


def read(path: Path) -> list[Line]:
    return list(csv.DictReader(path.read_text("utf-8").splitlines())) if path.exists() else []


def means(lines: list[Line]) -> dict[str, dict[str, str]]:
    """Returns each row's number of seeds, and its mean figures to one decimal."""
    rows = {}
    for row in dict.fromkeys(line["row"] for line in lines):
        runs = [line for line in lines if line["row"] == row]
        rows[row] = {"seeds": str(len(runs)) if runs[0]["seed"] else ""}
        for name in FIGURES:
            values = [float(run[name]) for run in runs if run[name]]
            rows[row][name] = f"{statistics.mean(values):.1f}" if values else ""
    return rows


def record(study: Path, path: Path) -> None:
    lines = {(line["row"], line["seed"]): line for line in read(path)}
    for results in sorted(study.glob("*/*/seed*/results.json")):
        if results.parent.parent.name.startswith("teacher-"):  # IntroD's, and no row of a table.
            continue
        for line in lines_of(RunFolder(results.parent)):
            lines.setdefault((line["row"], line["seed"]), line)
    ordered = [lines[key] for key in sorted(lines)]
    with path.open("w", encoding="utf-8", newline="") as file:
        writer = csv.DictWriter(file, COLUMNS, lineterminator="\n")
        writer.writeheader()
        writer.writerows(ordered)
    table = [{"row": row, **figures} for row, figures in means(ordered).items()]
    print(tabulate(table, "keys", "pipe", disable_numparse=True))


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    record(*map(Path, sys.argv[1:]))
