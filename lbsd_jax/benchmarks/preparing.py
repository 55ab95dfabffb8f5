"""`lbsd prepare`: from the user's files, or from downloads, to a prepared data set."""

import contextlib
import dataclasses
import os
import shlex
import shutil
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from lbsd_jax import console
from lbsd_jax.benchmarks.base import BENCHMARKS, Benchmark, Request, Sources
from lbsd_jax.config import flag_name
from lbsd_jax.data import migrate, overlap, prepared, store
from lbsd_jax.data.features import named
from lbsd_jax.data.features.extractors.base import extractor_for
from lbsd_jax.data.request import FeatureOptions
from lbsd_jax.errors import UserError, some
from lbsd_jax.io import download, files, storage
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


def describe_downloads(requests: Sequence[Request], for_runs: float) -> str:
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


def check_downloads(requests: Sequence[Request]) -> None:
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


_ALWAYS = ("name", "data_dir", "download", "mirror", "encoding", "replace")


def _signature(request: Request, sources: Sources) -> dict[str, Any]:
    """Returns a record that changes whenever preparing again could give other questions."""
    stamps, paths = {}, []
    for role, group in sources.items():
        stamps[role] = [[str(file.path.resolve()), file.member, *file.stamp()] for file in group]
        for file in group:
            paths += [file.path, *file.shards]
    features = [str(local(path).resolve()) for path in request.features]
    names = [field.name for field in dataclasses.fields(FeatureOptions) if field.name != "imports"]
    extraction = {k: getattr(request, k) for k in names if getattr(request, k) is not None}
    renames = {users_name: our_name for our_name, users_name in request.renames.pairs}
    options = [renames, request.group, request.skip_missing_images, extraction]
    if request.encoding:
        options.append(request.encoding)
    if request.ood:
        options.append({"ood": list(request.ood)})
    # A copy may keep a file's size and time. The order of the splits says which test is judged.
    digests = [storage.file_digest(path) for path in dict.fromkeys(paths)]
    exact = storage.digest([digests, list(sources), sorted(request.renames.pairs), request.dataset])
    return {"files": stamps, "features": features, "options": options, "exact": exact}


def _recorded_sources(folder: Path) -> dict[str, Any] | None:
    """Returns the signature that a folder's data was prepared with, unless it is damaged."""
    with contextlib.suppress(storage.Damaged):
        return (prepared.read_manifest(folder) or {}).get("sources")
    return None


def _up_to_date(benchmark: Benchmark, request: Request, folder: Path, signature: Any) -> bool:
    before = _recorded_sources(folder)
    with contextlib.suppress(storage.Damaged, store.Absent):  # Those are made again.
        if before and before == migrate.as_recorded(signature, before):
            return benchmark.is_current(request, benchmark.open(request.place))
    return False


def _stamps(signature: dict[str, Any]) -> Iterator[tuple[str, str, Any, list]]:
    """Yields the role, path, archive member and stamp of each file of questions."""
    for role, stamps in signature["files"].items():
        if role != "glove":
            yield from ((role, path, member, stamp) for path, member, *stamp in stamps)


def _check_replaceable(request: Request, folder: Path, now: dict[str, Any]) -> None:
    """Refuses to replace data, unless it came from the same paths, or the same files, moved."""
    is_ours = (folder / "lbsd.json").exists() or (folder / "arrays/train.npz").exists()
    if any(folder.glob("*")) and not is_ours:
        raise UserError(f"{folder} holds files that are not ours. Choose another --data_dir.")
    before = _recorded_sources(folder)
    if not before or request.replace:
        return
    places = [(role, path, member) for role, path, member, _ in _stamps(now)]
    contents = [(role, member, stamp) for role, _, member, stamp in _stamps(now)]
    lost = [
        path
        for role, path, member, stamp in _stamps(before)
        if (role, path, member) not in places and (role, member, stamp) not in contents
    ]
    lost += [p for p in before["features"] if p not in now["features"] and Path(p).exists()]
    if lost:
        raise UserError(
            f"{folder} was prepared from other files ({some(lost, limit=3, width=200)}), and runs "
            "may need it. Choose another --data_dir or --dataset, or add --replace."
        )


def check_same_features(request: Request, folder: Path, model: str | None = None) -> None:
    """Refuses features, or a `model`, other than those that a folder's data was prepared with."""
    if not (before := _recorded_sources(folder)):
        return
    recorded = [*map(Path, before["features"])]
    if name := named.name_of(request.features):  # It was recorded as a path in that day's folder.
        is_same = [path.name for path in recorded] == [name]
    else:
        is_same = all(local(path).resolve() in recorded for path in request.features)
    if not is_same or model not in (None, before["options"][3].get("model")):
        raise UserError(
            f"{folder} was prepared with other features ({some(recorded, width=200)}), and keeps "
            "them. Leave out --features and --model, choose another --data_dir, or replace them "
            "with `lbsd prepare --replace`."
        )


def _name(request: Request) -> str:
    name = request.dataset or request.name
    taken = {*BENCHMARKS.classes, "features", "downloads"} - {request.name}
    folder = prepared.folder_of(request.data_dir, name).parent.name
    if not prepared.NAME.fullmatch(name) or folder in taken:
        raise UserError(
            f"--dataset cannot be {name!r}. Choose a name of letters, digits, - and _, other than "
            f"{', '.join(sorted(taken))}."
        )
    return name


def carry_out(request: Request) -> str:
    """Prepares what a request asks for, unless it is prepared, and returns a line about it."""
    kind, name = BENCHMARKS[request.name], _name(request)
    benchmark = kind(name)
    folder = benchmark.folder_in(request.data_dir)
    for field in dataclasses.fields(Request):
        taken = field.name in {*benchmark.options, *_ALWAYS}
        if not taken and getattr(request, field.name) != field.default:
            raise UserError(
                f"`lbsd prepare {request.name}` does not use --{flag_name(field.name)}. "
                "Leave it out."
            )
    request.renames.check_ours(benchmark.columns, others=True)
    before = None if request.replace else _recorded_sources(folder)
    if request.download and not request.features and {"source", "features"} <= benchmark.options:
        if before:
            return f"{name} is prepared in {folder}, and keeps its features without --replace."
        request = dataclasses.replace(request, features=(named.BOTTOM_UP,))
    if before and named.name_of(request.features):
        check_same_features(request, folder)
    check_downloads([request])
    sources = benchmark.find(request)
    if before and request.download and not (request.source or request.first_sentence_ids):
        sources = migrate.without_newer_downloads(sources, before["files"])
    signature = _signature(request, sources)
    origins = {role: group[0] for role, group in sources.items()}
    # Jobs that start together take turns, unless the folder is read-only.
    is_writable = os.access(next(filter(Path.exists, folder.parents)), os.W_OK)
    with storage.locked(folder.parent / ".lock") if is_writable else contextlib.nullcontext():
        if _up_to_date(benchmark, request, folder, signature):
            console.say("The sources have not changed since they were prepared.")
            overlap.check(benchmark.open(request.place), benchmark.asks, origins)
        else:
            _check_replaceable(request, folder, signature)
            from lbsd_jax.data import records  # TFDS is slow to import.

            if folder.exists():
                console.say("The sources or options have changed: preparing again.")
            dataset = benchmark.read(request, sources)
            overlap.check(dataset, benchmark.asks, origins)
            ours = prepared.files_of(folder)
            with storage.replacing_folder(folder, keep=lambda path: path not in ours) as draft:
                prepared.save(dataset, draft, folder, signature)
                records.build(folder.parent.name, benchmark.fields, dataset.splits, draft)
            del dataset  # It is about to be opened from the disk.
        console.say(benchmark.describe(benchmark.open(request.place)))
    return f"Prepared {name} in {folder}."


def _recommended(request: Request) -> str:
    """Returns the flag file for a user's own data, which is that of the tutorial on deploying."""
    dataset = BENCHMARKS["custom"](request.dataset or "custom").open(request.place)
    kind = dataset.features.extractor["kind"]
    if kind not in ("siglip", "imported", "objects"):
        console.say("For photographs, --model=google/siglip2-base-patch16-224 is recommended.")
    return "siglip_plain" if kind == "siglip" else "plain_alone"


def prepare(name: str, data_dir: str | Path, **options: Any) -> None:
    """Does what `lbsd prepare` does. The options are its flags, with lists for repeated ones."""
    options = {option: value for option, value in options.items() if value is not None}
    request = Request(name=name, data_dir=local(data_dir), **options)
    with files.encoding(request.encoding):
        outcome = carry_out(request)
    dataset = request.dataset or name
    has_module = dataset == "custom" or "source" in BENCHMARKS[name].options
    module = dataset if has_module else f"custom --dataset={dataset}"
    method = "lmh" if name != "custom" else _recommended(request)
    console.say(
        f"\n{outcome} Train with:\n  python -m experiments.{module} --flagfile={method}.flags "
        f"--data_dir={shlex.quote(str(request.data_dir))}"
    )
