"""Times the import of a made-up archive in LXMERT's layout: FOLDER [GIGABYTES]. For Linux."""

import base64
import resource
import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path

import numpy as np

from experiments.speed.timing import seconds


def write_archive(path: Path, size: float) -> None:
    """Writes features so sparse that an image packs to about 205 kB, as a published one does."""
    random = np.random.default_rng(0)
    boxes = base64.b64encode(np.ones((36, 4), np.float32).data)
    with (
        zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive,
        archive.open("train2014_obj36.tsv", "w", force_zip64=True) as file,
    ):
        number = 0
        while path.stat().st_size < size:
            regions = np.maximum(random.standard_normal((36, 2048), np.float32), 0)
            fields = [b"COCO_train2014_%012d\t480\t640" % number, *[boxes] * 4, b"36", boxes]
            file.write(b"\t".join([*fields, base64.b64encode(regions.data)]) + b"\r\n")
            number += 1


if __name__ == "__main__":
    with tempfile.TemporaryDirectory(dir=sys.argv[1]) as folder:
        path = Path(folder, "train2014_obj36.zip")
        write_archive(path, 1e9 * float(sys.argv[2] if sys.argv[2:] else 2))
        command = [sys.executable, "-m", "lbsd_jax", "features", str(path), f"--out={folder}/store"]
        wall, size = seconds(lambda: subprocess.run(command, check=True)), path.stat().st_size / 1e6
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    print(
        f"{size:,.0f} MB at {size / wall:.0f} MB/s, or {size / sum(usage[:2]):.0f} MB a second of "
        f"CPU time, in {usage.ru_maxrss / 1e6:.2f} GB of memory."
    )
