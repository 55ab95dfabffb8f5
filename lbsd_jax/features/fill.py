"""Streams any mix of sources into a store, continuing where an earlier call stopped."""

import collections
import shutil
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path

from lbsd_jax import console
from lbsd_jax.data import store
from lbsd_jax.data.image_ids import PHOTO_SUFFIXES, ImageIndex
from lbsd_jax.data.request import FeatureOptions
from lbsd_jax.errors import UserError, some
from lbsd_jax.features import coco, layouts, objects
from lbsd_jax.features.extractors.base import Extractor, extractor_for
from lbsd_jax.features.rows import Row
from lbsd_jax.io import files, photos
from lbsd_jax.io.paths import local

_PHOTOS_PER_COMMIT = 128
# Is given the images that the store would hold, with their names, before any is read.
Check = Callable[[ImageIndex, list[str]], object]


def _check_space(folder: Path, needed: int) -> None:
    free = shutil.disk_usage(folder).free
    if needed > free:
        raise UserError(
            f"{folder} needs about {needed / 1e9:.1f} GB more, and its disk has {free / 1e9:.1f} "
            "GB free. Free some space, or choose another --out."
        )


def _skipping(action: Callable[[], None], options: FeatureOptions) -> bool:
    """Runs `action`, and tells whether it went through."""
    try:
        action()
    except UserError as error:
        if not options.skip_bad_rows:
            raise
        console.warn(f"Skipped. {error}")
        return False
    return True


def _foresee(
    writer: store.StoreWriter, coming: Sequence[tuple[str, str]], check: Check | None
) -> None:
    if check:
        entries = {entry["name"]: entry for entry in writer.entries}
        entries |= {name: {"name": name, "source": at, "row": None} for name, at in coming}
        check(store.index_of([*entries.values()]), [*entries])


def _import_rows(
    writer: store.StoreWriter, found: layouts.Found, options: FeatureOptions
) -> Iterator[store.Image | None]:
    """Adds the rows that the store lacks, and yields each, or None for one that is passed over."""
    origin, added = found.origin, []

    def add(row: Row) -> None:
        writer.add(image := row.decode(), origin, row.number)
        added.append(image)

    done, several = writer.rows_done(origin) or 0, False
    for row in found.rows():
        several = row.number is not None
        if row.number is None or row.number > done:
            _skipping(partial(add, row), options)
        yield added.pop() if added else None
    if several:
        writer.finish(origin)


def _import(
    found: Sequence[layouts.Found], out: Path, options: FeatureOptions, check: Check | None
) -> None:
    with store.appending(out, store.IMPORTED) as writer:
        todo = [item for item in found if writer.rows_done(item.origin) is not None]
        coming = [(name, item.origin.source) for item in todo for name in item.names or ()]
        _foresee(writer, coming, check if all(item.names for item in todo) else None)
        # Namesakes go first, so that a collision is refused before the long work.
        times = collections.Counter(name for name, _ in coming)
        todo.sort(
            key=lambda item: not any(times[n] > 1 or writer.holds(n) for n in item.names or ())
        )
        lost = collections.defaultdict(list)
        begun = writer.bytes_from(item.origin for item in todo)
        _check_space(out, sum(item.stored_bytes for item in todo) - begun)
        with console.progress("importing", unit=" images") as bar:
            for item in todo:
                for image in _import_rows(writer, item, options):
                    if image and image.boxes_lost:
                        lost[image.boxes_lost].append(image.name)
                    bar.update()
    for cause, names in lost.items():
        console.warn(
            f"The boxes of {len(names):,} images are left out ({some(names)}): {cause}. "
            "Only pictures of attention need them."
        )


def extract(
    named: dict[str, files.Source],
    out: Path,
    extractor: Extractor,
    options: FeatureOptions,
    check: Check | None = None,
) -> None:
    """Adds the photographs that the store lacks, or that changed, under their names."""
    with store.appending(out, extractor.description) as writer:
        todo = [
            name for name in named if writer.rows_done(layouts.origin_of(named[name])) is not None
        ]
        _foresee(writer, [(name, layouts.origin_of(named[name]).source) for name in todo], check)
        todo.sort(key=lambda name: not writer.holds(name))
        _check_space(out, len(todo) * len(extractor.boxes()) * extractor.size * 2)
        squares = {}

        def read(name: str) -> None:
            squares[name] = extractor.square(photos.read_photo(named[name]))

        done = len(named) - len(todo)
        with console.progress("extracting", total=len(named), initial=done, unit=" images") as bar:
            for start in range(0, len(todo), extractor.batch_size):
                names = todo[start : start + extractor.batch_size]
                squares.clear()
                good = [name for name in names if _skipping(partial(read, name), options)]
                for name, regions in zip(good, extractor(list(squares.values())), strict=True):
                    image = store.Image(name, regions, extractor.boxes())
                    writer.add(image, layouts.origin_of(named[name]), None)
                if start % _PHOTOS_PER_COMMIT == 0:
                    writer.commit()
                bar.update(len(names))


def _object_categories(out: Path, annotated: Sequence[coco.CocoFile]) -> list[str]:
    """Returns the categories of a new store, or those of one that these files are added to."""
    needed = sorted({name for file in annotated for name in file.categories.values()})
    held = store.read_header(out)["extractor"].get("categories") if store.is_store(out) else None
    if held is None:
        return needed
    if new := sorted(set(needed) - set(held)):
        raise UserError(
            f"{out} was made without the categories {some(new)}, so its regions have no feature "
            "for them. Give all the annotation files in one command, with another --out."
        )
    return held


def _import_objects(sources: Sequence[files.Source], out: Path, options: FeatureOptions) -> bool:
    """Adds annotated objects, and tells whether any of the files has COCO's layout."""
    finished = store.finished_sources(out)
    waiting = [source for source in sources if layouts.origin_of(source) not in finished]
    annotated = [file for file in map(coco.read, waiting) if file]
    if not annotated:
        return len(waiting) < len(sources)
    categories = _object_categories(out, annotated)
    total = sum(len(file.images) for file in annotated)
    with (
        store.appending(out, objects.description(categories)) as writer,
        console.progress("importing", total=total, unit=" images") as bar,
    ):
        for file in annotated:
            rows = partial(objects.rows, file, categories)
            source = layouts.Found(layouts.origin_of(file.source), rows, 0, None)
            for _ in _import_rows(writer, source, options):
                bar.update()
    return True


def _merge(other: store.FeatureStore, out: Path) -> None:
    """Copies another store's images, each still under the file that it first came from."""
    with store.appending(out, other.extractor) as writer:
        origins = [store.Origin(entry["source"], entry["stamp"]) for entry in other.entries]
        _check_space(out, 2 * other.size * int(other.counts.sum()) - writer.bytes_from(origins))
        for row, origin in enumerate(console.progress("copying", iterable=origins, unit=" images")):
            done, number = writer.rows_done(origin), other.entries[row]["row"]
            if done is not None and (number is None or number > done):
                writer.add(other.image(row), origin, number)


def _named(roots: Sequence[Path]) -> dict[files.Source, str]:
    """Names each file by its path below the folder, or within the archive, that the user gave."""
    return {
        source: source.member
        or source.path.relative_to(root if root.is_dir() else root.parent).as_posix()
        for root in roots
        for source in files.walk(root)
    }


def _photos(sources: dict[files.Source, str]) -> dict[str, files.Source]:
    named: dict[str, files.Source] = {}
    for source, name in sources.items():
        if source.suffix in PHOTO_SUFFIXES and named.setdefault(name, source) != source:
            raise UserError(
                f"{named[name]} and {source} have one name. Give the folder that holds "
                "both, unpacked, so that their subfolders tell them apart."
            )
    return named


def fill_store(
    paths: Sequence[str], out: Path, options: FeatureOptions, check: Check | None = None
) -> store.FeatureStore:
    """Fills the store `out` from photographs, feature files, annotations or other stores."""
    roots = [local(path) for path in paths]
    for root in filter(store.is_store, roots):
        _merge(store.FeatureStore(root), out)
    if not (roots := [root for root in roots if not store.is_store(root)]):
        return store.FeatureStore(out)
    sources = _named(roots)
    named, found = _photos(sources), layouts.recognise(sources, options.axes)
    if named and found:
        raise UserError(
            f"There are both photographs ({next(iter(named.values()))}) and feature files "
            f"({found[0].origin.source}). A store holds one kind: give only one."
        )
    annotations = list(filter(coco.may_hold_objects, sources))
    # A JSON file that merely lies in a folder of photographs or features is passed over.
    asked_for = [s for s in annotations if s.path in roots and not s.member]
    if (named or found) and (mixed := next(filter(coco.read, asked_for), None)):
        raise UserError(
            f"{mixed} holds annotated objects, and the other sources hold photographs or features. "
            "A store holds one kind: give only one. To draw attention on the photographs, give "
            "them to `lbsd report --images`."
        )
    if named:
        extract(named, out, extractor_for(out, options), options, check)
    elif found:
        _import(found, out, options, check)
    elif not _import_objects(annotations, out, options):
        raise UserError(
            f"{', '.join(paths)}: no photographs or features here. Known layouts are bottom-up "
            "TSV, HDF5, folders of .npz, .npy, .bin or .pth files, and COCO's instances_*.json."
        )
    return store.FeatureStore(out)
