"""Short runs on the built-in data, which show whether this machine's devices train correctly."""

import contextlib
import gc
import io
import os
import subprocess
import sys
import tempfile
import traceback
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import numpy as np

from lbsd_jax import Config, console, load, train
from lbsd_jax.training.assembly import made_by
from lbsd_jax.training.devices import Devices

# Without dropout, whose draws differ by device, and too slow to learn for rounding to add up.
_RUN: dict[str, Any] = {
    "dataset": "scenes",
    "question_size": 16,
    "joint_size": 32,
    "word_size": 8,
    "epochs": 1,
    "learning_rate": 1e-4,
    "dropout": False,
    "precision": "float32",
    "pack_questions": False,  # It compiles in half the time, and changes only rounding.
}


def _product_error() -> float:
    """Returns a product's relative error: about 1e-7 in float32, 3e-4 in TF32, 2e-3 in bfloat16."""
    devices = Devices(Config(devices=1, precision="float32"))
    a, b = np.random.default_rng(0).normal(size=(2, 512, 512)).astype(np.float32)
    product = devices.compile(lambda a, b, _: a @ b, "product")(a, b, None)
    exact = a.astype(float) @ b
    return float(np.linalg.norm(product - exact) / np.linalg.norm(exact))


class _Runs:
    """Named runs in one folder. A name that has been trained is resumed, not trained again."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def loss(self, name: str, **changes: Any) -> float:
        """Trains quietly, and returns the last epoch's loss."""
        with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()):
            run = train(Config(workdir=str(self._folder / name), **_RUN | changes))
        return run.metrics[-1]["loss_1"]

    def gap(self, name: str, **changes: Any) -> float:
        """Returns how far a variant's loss is from that of one device in float32."""
        return abs(
            self.loss(name, **changes) / self.loss("one", devices=1, pack_questions=True) - 1
        )

    def gap_to_cpu(self) -> float:
        settings = _RUN | {"workdir": self._folder / "cpu", "devices": 1}
        flags = [f"--{name}={value}" for name, value in settings.items()]
        command = [sys.executable, "-m", "experiments.custom", *flags]
        environment = os.environ | {"JAX_PLATFORMS": "cpu"}
        subprocess.run(command, env=environment, check=True, capture_output=True)
        cpu_loss = load(self._folder / "cpu").metrics[-1]["loss_1"]
        return abs(cpu_loss / self.loss("one", devices=1, pack_questions=True) - 1)

    def gap_after_moving(self) -> float:
        """Compares a run that moves from all devices to one with a run that stays on one."""
        self.loss("moved")
        moved = self.loss("moved", devices=1, epochs=2)
        return abs(moved / self.loss("unbroken", devices=1, epochs=2) - 1)

    def bytes_left(self) -> float:
        """Returns the size of the arrays that a finished run leaves on the devices."""
        gc.collect()
        before = sum(array.nbytes for array in jax.live_arrays())
        gc.disable()  # A cycle would hold the device until the collector happened to run.
        try:
            self.loss("usual", students="css", dropout=True, precision="auto", device_features=True)
            return sum(array.nbytes for array in jax.live_arrays()) - before
        finally:
            gc.enable()


def main() -> int:
    """Prints a line for each check, goes on after a failure, and returns the exit status."""
    console.say(console.table(list(made_by(Devices(Config())).items()), labels=2) + "\n")
    failed = False
    with tempfile.TemporaryDirectory() as folder:
        runs = _Runs(Path(folder))
        checks: dict[str, tuple[Callable[[], float], float]] = {
            "a float32 product's error": (_product_error, 1e-5),
            "loss against a CPU's": (runs.gap_to_cpu, 1e-3),
            "loss on all devices against one": (lambda: runs.gap("moved"), 1e-3),
            "loss after moving from all devices to one": (runs.gap_after_moving, 1e-3),
            "loss with micro-batches": (lambda: runs.gap("micro", micro_batches=2), 1e-3),
            "loss with bfloat16 products": (lambda: runs.gap("half", precision="bfloat16"), 2e-2),
            "bytes left on the device by a run of CSS": (runs.bytes_left, 1e4),
        }
        if jax.device_count() == 1:  # These two would compare a run with itself.
            checks = {name: check for name, check in checks.items() if "all devices" not in name}
        for name, (measure, limit) in checks.items():
            try:
                value = measure()
                passed, result = value <= limit, f"{value:.2g}, of at most {limit:g}"
            except Exception:  # Any error belongs in the report.
                passed, result = False, traceback.format_exc()
            console.say(f"{'passed' if passed else 'FAILED'}  {name}: {result}")
            failed |= not passed
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
