"""Rows, saved as this field's tools and users save them."""

import csv
import gzip
import json

import numpy as np
import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq


def save(path, rows, printed=str, encoding="utf-8"):
    """The name says the format. `printed` is how a flat format gets a list."""
    path.parent.mkdir(parents=True, exist_ok=True)
    if path.suffix == ".json":
        path.write_text(json.dumps(rows))
    elif path.suffix == ".gz":
        path.write_bytes(gzip.compress("".join(json.dumps(r) + "\n" for r in rows).encode()))
    elif path.suffix == ".parquet":
        pq.write_table(pa.Table.from_pylist(rows), path)
    else:
        cells = [
            [printed(c) if isinstance(c, list | dict) else c for c in r.values()] for r in rows
        ]
        if path.suffix == ".xlsx":
            book = openpyxl.Workbook()
            for row in [list(rows[0]), *cells]:
                book.active.append(row)
            book.save(path)
        else:
            with path.open("w", encoding=encoding, newline="") as file:
                csv.writer(file, delimiter=",\t"[path.suffix == ".tsv"]).writerows(
                    [rows[0], *cells]
                )
    return path


def _keyed(folder, rows):
    keyed = {r["question_id"]: {k: v for k, v in r.items() if k != "question_id"} for r in rows}
    return save(folder / "keyed.json", keyed)


def _shards(folder, rows):
    for i, row in enumerate(rows):
        save(folder / f"shards/val-{i:05}-of-{len(rows):05}.parquet", [row])
    return folder / "shards"


FORMS = {
    **{
        kind: lambda folder, rows, kind=kind: save(folder / f"t.{kind}", rows)
        for kind in ("json", "jsonl.gz", "csv", "tsv", "xlsx", "parquet")
    },
    "csv from numpy": lambda f, rows: save(f / "t.csv", rows, lambda c: str(np.array(c))),
    "csv with json": lambda f, rows: save(f / "t.csv", rows, json.dumps, "utf-16"),
    "under another key": lambda f, rows: save(f / "t.json", {"version": 1, "items": rows}),
    "keyed": _keyed,
    "shards": _shards,
}
