"""`lbsd prepare`: from the user's files to a prepared data set."""

import contextlib
import dataclasses
import os
import shlex
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from lbsd_jax import console
from lbsd_jax.benchmarks import downloads
from lbsd_jax.benchmarks.base import BENCHMARKS, Benchmark, Request, Sources
from lbsd_jax.columns import Columns
from lbsd_jax.config import flag_name
from lbsd_jax.data import migrate, overlap, prepared, store
from lbsd_jax.data.features import named
from lbsd_jax.data.request import FeatureOptions
from lbsd_jax.errors import UserError, some
from lbsd_jax.io import files, storage
from lbsd_jax.io.paths import local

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


@contextlib.contextmanager
def _one_at_a_time(folder: Path) -> Iterator[None]:
    """Makes jobs that start together take turns, unless the folder is read-only."""
    existing = next(parent for parent in folder.parents if parent.exists())
    writable = os.access(existing, os.W_OK)
    with storage.locked(folder.parent / ".lock") if writable else contextlib.nullcontext():
        yield


def recorded_sources(folder: Path) -> dict[str, Any] | None:
    """Returns the signature that a folder's data was prepared with, unless it is damaged."""
    with contextlib.suppress(storage.Damaged):
        return (prepared.read_manifest(folder) or {}).get("sources")
    return None


def _up_to_date(benchmark: Benchmark, request: Request, folder: Path, signature: Any) -> bool:
    before = recorded_sources(folder)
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
    before = recorded_sources(folder)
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


def _check_same_kind(request: Request, folder: Path, before: dict[str, Any]) -> None:
    """Refuses to download other features in the place of those that the data has."""
    name = named.name_of(request.features)
    if name and [Path(path).name for path in before["features"]] != [name]:
        raise UserError(
            f"{folder} was prepared with other features than {name}, and runs may need it. Choose "
            "another --data_dir, or add --replace."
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
    before = None if request.replace else recorded_sources(folder)
    if request.download and not request.features and {"source", "features"} <= benchmark.options:
        if before:
            return f"{name} is prepared in {folder}, and keeps its features without --replace."
        request = dataclasses.replace(request, features=(named.BOTTOM_UP,))
    if before:
        _check_same_kind(request, folder, before)
    downloads.check([request])
    sources = benchmark.find(request)
    if before and request.download and not (request.source or request.first_sentence_ids):
        sources = migrate.without_newer_downloads(sources, before["files"])
    signature = _signature(request, sources)
    origins = {role: group[0] for role, group in sources.items()}

    def read() -> dict[str, Columns]:
        dataset = benchmark.read(request, sources)
        overlap.check(dataset, benchmark.asks, origins)
        prepared.save(dataset, draft, folder, signature)
        return dataset.splits

    with _one_at_a_time(folder):
        if _up_to_date(benchmark, request, folder, signature):
            console.say("The sources have not changed since they were prepared.")
            overlap.check(benchmark.open(request.place), benchmark.asks, origins)
        else:
            _check_replaceable(request, folder, signature)
            from lbsd_jax.data import records  # TFDS is slow to import.

            if folder.exists():
                console.say("The sources or options have changed: preparing again.")
            ours = prepared.files_of(folder)
            with storage.replacing_folder(folder, keep=lambda path: path not in ours) as draft:
                records.build(folder.parent.name, benchmark.fields, read, draft)
        console.say(benchmark.describe(benchmark.open(request.place)))
    return f"Prepared {name} in {folder}."


def prepare(name: str, data_dir: str | Path, **options: Any) -> None:
    """Does what `lbsd prepare` does. The options are its flags, with lists for repeated ones."""
    options = {option: value for option, value in options.items() if value is not None}
    request = Request(name=name, data_dir=local(data_dir), **options)
    with files.encoding(request.encoding):
        outcome = carry_out(request)
    dataset = request.dataset or name
    module = name if dataset == BENCHMARKS[name].experiment else f"custom --dataset={dataset}"
    console.say(
        f"\n{outcome} Train with:\n  python -m experiments.{module} --flagfile=lmh.flags "
        f"--data_dir={shlex.quote(str(request.data_dir))}"
    )
