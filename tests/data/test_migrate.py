"""Stores in which the first release swapped the axes of `x`."""

import re
import shlex
import shutil

import numpy as np
import pytest

import lbsd_jax
from lbsd_jax.data import migrate, store
from lbsd_jax.data.features.fill import origin_of
from lbsd_jax.io import files
from tests import toy


def fill_as_first_release(folder, size, images=range(1, 4), packed=False, **more):
    """Saves `x` as [12, size], and returns a store that holds it as [size, 12]."""
    (sources := folder / "my features").mkdir()
    for image in images:
        np.savez(sources / f"{image}.npz", x=toy.features(image, 12, size), **more)
    if packed:
        sources = shutil.make_archive(str(folder / "features"), "zip", sources)
    with store.appending(folder / "old", store.IMPORTED) as writer:
        for source in files.walk(sources):
            name = source.name.removesuffix(".npz")
            image = store.Image(name, toy.features(int(name), 12, size).T)
            writer.add(image, origin_of(source), None)
    return store.FeatureStore(folder / "old")


def mend(message, lbsd):
    """Runs the message's command, and returns the store that it says to train with."""
    lbsd(*shlex.split(re.search("`(.*)`", message)[1])[1:])
    return re.search(r"train with --features=(\S+)\. ", message)[1]


@pytest.mark.parametrize(
    ("size", "more"),
    [(512, {}), (512, {"packed": True}), (8, {"boxes": np.full((12, 4), 0.5)})],
    ids=["by its shape", "from an archive", "by its source's boxes"],
)
def test_the_fault_is_found_and_the_remedy_works(size, more, tmp_path, lbsd):
    old = fill_as_first_release(tmp_path, size, **more)
    with pytest.raises(lbsd_jax.UserError, match=f"{size} regions of 12") as refusal:
        migrate.refuse_transposed(old)
    new = store.FeatureStore(tmp_path / mend(str(refusal.value), lbsd))
    migrate.refuse_transposed(new)
    np.testing.assert_array_equal(new.image(0).regions, old.image(0).regions.T)


def test_a_copy_of_the_store_is_refused_even_without_its_sources(tmp_path, lbsd):
    old = fill_as_first_release(tmp_path, 512)
    shutil.rmtree(tmp_path / "my features")
    lbsd("features", old.folder, f"--out={tmp_path / 'copy'}")
    with pytest.raises(lbsd_jax.UserError, match=r"--axes=regions,size .* where they are now"):
        migrate.refuse_transposed(store.FeatureStore(tmp_path / "copy"))


@pytest.mark.parametrize(
    ("more", "flags"), [({}, ["--axes=regions,size"]), ({"num_boxes": 512}, [])]
)
def test_many_narrow_regions_that_were_meant_pass(more, flags, tmp_path, lbsd):
    np.savez(tmp_path / "1.npz", x=toy.features(1, 512, 12), **more)
    lbsd("features", tmp_path / "1.npz", f"--out={tmp_path / 'store'}", *flags)
    features = store.FeatureStore(tmp_path / "store")
    migrate.refuse_transposed(features)
    assert features.image(0).regions.shape == (512, 12)


@pytest.mark.slow
def test_an_old_run_goes_on_and_a_new_one_is_refused(tmp_path, lbsd, monkeypatch):
    old = fill_as_first_release(tmp_path, 8, range(1, 53), boxes=np.full((12, 4), 0.5))
    lbsd(*toy.write_sources(tmp_path)[:-1], f"--features={old.folder}")
    data, settings = tmp_path / "data", {"students": "plain", "epochs": 1}
    with monkeypatch.context() as as_before:
        as_before.setattr(migrate, "refuse_transposed", lambda _: None)
        run = toy.train(data, tmp_path / "run", **settings)
    scores = run.results["scores"]
    assert run.evaluate()["scores"] == scores
    assert len(toy.train(data, run.workdir, **settings | {"epochs": 2}).metrics) == 2
    with pytest.raises(lbsd_jax.UserError, match="transposed") as refusal:
        toy.train(data, tmp_path / "new", **settings)
    new = toy.train(data, tmp_path / "new", features=mend(str(refusal.value), lbsd), **settings)
    assert new.ask(toy.features(41), "What color is it?").answer
