"""Figures for TensorBoard and for a user's function, while a run trains."""

import contextlib
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path

from lbsd_jax.training.optimizers import learning_rates
from lbsd_jax.training.trainer import Trainer

OnMetrics = Callable[[dict[str, float]], object]
EVERY = 20  # Steps.


@contextlib.contextmanager
def tensorboard(folder: Path, step: int) -> Iterator[OnMetrics]:
    """Yields a function that logs there. What a lost attempt logged after `step` is hidden."""
    import tensorboardX

    with tensorboardX.SummaryWriter(str(folder), purge_step=step + 1) as writer:

        def log(metrics: dict[str, float]) -> None:
            for name in metrics.keys() - {"step"}:
                writer.add_scalar(name, metrics[name], int(metrics["step"]))

        yield log


class Watcher:
    """Hands on the means since it last did. It never waits: it reads what the host has already."""

    def __init__(self, trainer: Trainer, receivers: Sequence[OnMetrics]) -> None:
        self._trainer, self._receivers = trainer, receivers
        self._rates = learning_rates(trainer.settings, trainer.steps_per_epoch)
        self._sums = dict(trainer.progress.sums)  # The epoch's, when it last did.

    def after_step(self) -> None:
        trainer, size = self._trainer, self._trainer.settings.batch_size
        sums = trainer.progress.sums
        if sums.get("examples", 0) - self._sums.get("examples", 0) >= EVERY * size:
            steps_before = len(trainer.progress.history) * trainer.steps_per_epoch
            self._hand_on(steps_before + math.ceil(sums["examples"] / size), sums, {})

    def after_epoch(self, sums: Mapping[str, float], metrics: Mapping[str, float]) -> None:
        """Hands on the epoch's last steps, with its scores and its seconds."""
        scores = {name: value for name, value in metrics.items() if name not in sums}
        self._hand_on(self._trainer.progress.step, sums, scores)
        self._sums = {}

    def _hand_on(self, step: int, sums: Mapping[str, float], scores: Mapping[str, float]) -> None:
        since = {name: total - self._sums.get(name, 0) for name, total in sums.items()}
        examples, self._sums = since.pop("examples"), dict(sums)
        metrics = {"step": step, "learning_rate": float(self._rates[step - 1])}
        metrics |= {name: total / examples for name, total in since.items()}
        for receiver in self._receivers:
            receiver({**metrics, **scores})
