"""Opens the answers that earlier releases saved."""

from pathlib import Path
from typing import Any

from lbsd_jax.auditing.probes import picture_digest
from lbsd_jax.data.pictures import Album

Record = dict[str, Any]


def to_format_3(path: Path, version: int, records: list[Record], album: Album) -> list[Record]:
    """Returns the file's header and records. Whose they are was guessed, so no model is named."""
    written, results = path.stat().st_mtime, path.parents[1] / "audit.json"
    header = {"finished": results.exists() and results.stat().st_mtime >= written}
    if version == 1:  # It named a picture by its id, which is good until the file changes.
        named = {record["image_id"] for record in records} - {""}
        digests = {"": ""}
        for image_id in filter(album.has, named):
            if album.source(image_id).path.stat().st_mtime <= written:
                digests[image_id] = picture_digest(image_id, album)
        # The others stay, under a name that no picture has.
        records = [r | {"picture": digests.get(r["image_id"], "changed")} for r in records]
    return [header, *records]
