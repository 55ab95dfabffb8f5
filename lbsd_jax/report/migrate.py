"""Which files of a folder are ours, where an earlier release listed no digests, or nothing."""

import re
from collections.abc import Collection
from pathlib import Path
from typing import Any

from lbsd_jax.io import storage

PROBES = "probes"  # They are questions and no result, so they may lie beside one.
Listed = dict[str, dict[str, list[str]]]  # By command and then by name, the digests that we wrote.
_WRITING_TIME = 10  # Seconds. A file that is much newer than its list was edited.


def upgrade_list(path: Path, stored: Any, names: Collection[str]) -> Listed:
    """Returns the list at `path` as it is today. Without one, any of `names` may be ours."""
    if stored and stored["format"] > 1:
        return stored["files"]
    out, page, listed = path.parent, path.with_name("index.html"), Listed()
    title = page.is_file() and re.search(rb"<title>lbsd-jax (\w+)</title>", page.read_bytes())
    kind = title[1].decode() if title else None
    if not stored:
        present = [name for name in names if kind == "report" and (out / name).is_file()]
        ours = {name: [storage.file_digest(out / name)] for name in present}
        return {"report": ours} if ours else {}
    kind = kind or ("audit" if "audit.json" in stored["files"] else "report")
    finished = path.stat().st_mtime + _WRITING_TIME
    for name in stored["files"]:
        if (out / name).is_file() and (out / name).stat().st_mtime <= finished:
            command = PROBES if name == "blank.png" or name.endswith(".jsonl") else kind
            listed.setdefault(command, {})[name] = [storage.file_digest(out / name)]
    return listed
