"""What --download is about to fetch, and the checks that come before its first byte."""

import shutil
from collections.abc import Sequence
from pathlib import Path

from lbsd_jax import console
from lbsd_jax.benchmarks.base import BENCHMARKS
from lbsd_jax.data.features import named
from lbsd_jax.data.features.extractors.base import extractor_for
from lbsd_jax.data.request import Request
from lbsd_jax.errors import UserError
from lbsd_jax.io import download
from lbsd_jax.io.download import Remote
from lbsd_jax.io.paths import local

Plan = dict[Path, Remote]  # By the place that each file goes to.


def _plan(requests: Sequence[Request]) -> Plan:
    """Returns the files of those requests that lack any. Data sets share what they both need."""
    plan: Plan = {}
    for request in requests:
        remotes = BENCHMARKS[request.name](request.name).downloads(request)
        if request.download and request.lacking(remotes):
            plan |= {request.download_path(remote): remote for remote in remotes}
    return plan


def _size(count: float) -> str:
    return f"{count / 1e9:.1f} GB" if count >= 1e9 else f"{max(count / 1e6, 1):.0f} MB"


def _disk(plan: Plan) -> tuple[float, float]:
    """Returns the bytes that are still needed, and those that are free."""
    needed = 0.0
    for path, remote in plan.items():
        left = 0 if path.exists() else max(0, remote.size - download.bytes_so_far(path))
        needed += left + remote.prepared_size
    folders = [next(filter(Path.exists, path.absolute().parents)) for path in plan]
    return needed, min(shutil.disk_usage(folder).free for folder in folders)


def describe(requests: Sequence[Request], for_runs: float) -> str:
    """Lists the downloads and the disk that they need. It asks no server."""
    if not (plan := _plan(requests)):
        return f"Nothing needs downloading. The runs need about {_size(for_runs)} of disk."
    rows, mirror = [["download", "from", "about"]], requests[0].mirror
    for path, remote in plan.items():
        if not path.exists():
            rows.append([str(path), mirror or remote.servers[0].split("/")[2], _size(remote.size)])
    needed, free = _disk(plan)
    if needed <= free < needed + for_runs:
        console.warn("The disk has room for the data, and may not for all the runs beside it.")
    return (
        f"{console.table(rows, labels=2)}\nDisk: about {_size(needed)} for the downloads and the "
        f"prepared data, and {_size(for_runs)} for the runs. {_size(free)} are free."
    )


def check(requests: Sequence[Request]) -> None:
    """Refuses what would fail only after the downloads: a wrong path or model, or a small disk."""
    if not (plan := _plan(requests)):
        return
    for request in requests:
        name = named.name_of(request.features)
        for path in (request.glove, *(() if name else request.features)):
            if path and not local(path).exists():
                raise UserError(
                    f"{path} does not exist. Check the path. The features that can be downloaded "
                    f"are {', '.join(named.FILES)}."
                )
        if name == named.PHOTOGRAPHS and (remotes := named.downloads(request)):
            archives = [*map(request.download_path, remotes)]
            extractor_for(named.store_folder(request, archives), request)
    if mirror := requests[0].mirror:
        plan = {path: download.as_mirrored(remote, path, mirror) for path, remote in plan.items()}
    needed, free = _disk(plan)
    if needed > free:
        raise UserError(
            f"{requests[0].data_dir} needs about {_size(needed)} for the downloads and the "
            f"prepared data, and its disk has {_size(free)} free. Free some space, or choose "
            "another --data_dir."
        )
