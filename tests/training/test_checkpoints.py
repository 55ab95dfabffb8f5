import os

import numpy as np

from lbsd_jax.training import checkpoints


def test_an_outdated_checkpoint_is_emptied_for_drives_trash_but_a_linked_copy_is_not(tmp_path):
    folder, arrays = tmp_path / "checkpoints", {"w": np.arange(1000.0)}
    saver = checkpoints.Saver(folder, checkpoints.Progress())
    for step in (1, 2):
        saver.save(checkpoints.Progress(step), arrays, arrays)
    os.link(folder / "1/meta/metadata", tmp_path / "copy")
    largest = max((p for p in folder.glob("1/**/*") if p.is_file()), key=os.path.getsize)
    with largest.open("rb") as in_trash:
        saver.save(checkpoints.Progress(3), arrays, arrays)
        saver.close()
        assert in_trash.read() == b""
    assert sorted(os.listdir(folder)) == ["2", "3"] and (tmp_path / "copy").stat().st_size
