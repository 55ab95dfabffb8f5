"""The epoch loop: what is reported, selected and saved, and how training stops."""

import contextlib
import functools
import math
import signal
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from lbsd_jax import console
from lbsd_jax.config import Machine
from lbsd_jax.errors import Interrupted, LbsdError, handling
from lbsd_jax.training.checkpoints import Saver
from lbsd_jax.training.optimizers import learning_rates
from lbsd_jax.training.runs.folder import RunFolder
from lbsd_jax.training.scoring import Split
from lbsd_jax.training.trainer import Trainer

OnMetrics = Callable[[dict[str, float]], object]
REPORT_EVERY = 20  # Steps.
_AGREE_EVERY = 20  # Several hosts ask each other about saving or stopping after this many steps.


def _to_tensorboard(writer: Any, metrics: dict[str, float]) -> None:
    for name in metrics.keys() - {"step"}:
        writer.add_scalar(name, metrics[name], int(metrics["step"]))


class Watcher:
    """Hands on the means since it last did. It never waits: it reads what the host has already."""

    def __init__(self, trainer: Trainer, receivers: Sequence[OnMetrics]) -> None:
        self._trainer, self._receivers = trainer, receivers
        self._rates = learning_rates(trainer.settings, trainer.steps_per_epoch)
        self._sums = dict(trainer.progress.sums)  # The epoch's, when it last did.

    def after_step(self) -> None:
        trainer, size = self._trainer, self._trainer.settings.batch_size
        sums = trainer.progress.sums
        if sums.get("examples", 0) - self._sums.get("examples", 0) >= REPORT_EVERY * size:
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


def _epoch_line(metrics: Mapping[str, float], epochs: int, splits: Mapping[str, Split]) -> str:
    def both(name: str, digits: int) -> str:
        keys = (key for key in (f"{name}_1", f"{name}_2") if key in metrics)
        return " ".join(f"{metrics[key]:.{digits}f}" for key in keys)

    parts = [f"epoch {metrics['epoch']:>{len(str(epochs))}}/{epochs}", f"loss {both('loss', 3)}"]
    parts += [f"{name.upper()} {metrics[name]:.3f}" for name in ("kl", "gu") if name in metrics]
    parts += [f"{name} {both(f'{name}/student', 2)}" for name in splits]
    return "   ".join([*parts, f"{metrics['seconds']:.0f} s"])


def _close_epoch(trainer: Trainer, splits: Mapping[str, Split], select: str) -> dict:
    """Scores the holdouts, adds the epoch to the history, and selects it if it is the best."""
    progress = trainer.progress
    sums, progress.sums = progress.sums, {}
    examples = sums.pop("examples")
    metrics: dict[str, float] = {"epoch": len(progress.history) + 1, "step": progress.step}
    metrics |= {name: value / examples for name, value in sums.items()}
    for name, split in splits.items():
        headlines = split.headlines(trainer.params)
        metrics |= {f"{name}/{model}": score for model, score in headlines.items()}
    if select == "reweighted_holdout":
        headlines = splits["holdout"].headlines(trainer.params, reweighted=True)
        metrics |= {f"{select}/{model}": score for model, score in headlines.items()}
    if select != "last":
        score = metrics[f"{select}/student_1"]
        if progress.best is None or score > progress.best["score"]:
            progress.best = {"step": progress.step, "epoch": metrics["epoch"], "score": score}
    progress.history.append(metrics)
    return metrics


@contextlib.contextmanager
def _recording(
    trainer: Trainer, folder: RunFolder, machine: Machine, on_metrics: OnMetrics | None
) -> Iterator[tuple[Callable[[], object], Watcher]]:
    """Yields a function that saves the state, and a watcher. Only the first host writes."""
    if not trainer.devices.is_main_host:
        yield trainer.settled, Watcher(trainer, [])  # The first host needs this one's parts.
        return
    with contextlib.ExitStack() as stack:
        saver = stack.enter_context(contextlib.closing(Saver(folder.checkpoints, trainer.progress)))
        receivers = [on_metrics] if on_metrics else []
        if machine.tensorboard:
            import tensorboardX

            first_lost = trainer.progress.step + 1  # What a killed attempt logged there is hidden.
            writer = tensorboardX.SummaryWriter(f"{folder}/tensorboard", purge_step=first_lost)
            receivers.append(functools.partial(_to_tensorboard, stack.enter_context(writer)))

        def save() -> None:
            params, optimizers = zip(*trainer.settled(), strict=True)
            saver.save(trainer.progress, params, optimizers)
            folder.write_metrics(trainer.progress.history)

        yield save, Watcher(trainer, receivers)


@contextlib.contextmanager
def stop_requests() -> Iterator[threading.Event]:
    """Yields an event that SIGTERM or Ctrl-C sets. A second Ctrl-C stops at once."""
    requested = threading.Event()

    def handle(number: int, frame: Any) -> None:
        if requested.is_set() and number == signal.SIGINT:
            raise KeyboardInterrupt
        requested.set()

    with handling(handle, signal.SIGINT, signal.SIGTERM):
        yield requested


def fit(
    trainer: Trainer,
    splits: Mapping[str, Split],
    folder: RunFolder,
    select: str,
    machine: Machine,
    on_metrics: OnMetrics | None = None,
) -> None:
    """Trains to the last epoch, scoring `splits` after each."""
    devices, progress, steps = trainer.devices, trainer.progress, trainer.total_steps
    stride = _AGREE_EVERY if devices.hosts > 1 else 1
    with (
        stop_requests() as requested,
        _recording(trainer, folder, machine, on_metrics) as (save, watcher),
        console.progress("training", total=steps, initial=progress.step, unit="step") as bar,
    ):

        def stop_if_asked() -> None:
            if devices.any_host(requested.is_set()):
                save()
                raise Interrupted(
                    f"Stopped at step {progress.step:,} of {steps:,}, unfinished. The state is "
                    f"saved in {folder}; the same command continues."
                )

        try:
            while progress.step < steps:
                began = saved = time.monotonic()
                for _ in trainer.epoch():
                    bar.update()
                    if progress.step % trainer.steps_per_epoch == 0:
                        continue  # An epoch's last state is saved with its scores, or not at all.
                    watcher.after_step()
                    if progress.step % stride:
                        continue
                    if devices.any_host(time.monotonic() - saved > machine.checkpoint_seconds):
                        save()
                        saved = time.monotonic()
                    stop_if_asked()
                sums = dict(progress.sums)
                metrics = _close_epoch(trainer, splits, select)
                metrics["seconds"] = round(time.monotonic() - began, 2)
                save()
                watcher.after_epoch(sums, metrics)
                console.say(_epoch_line(metrics, trainer.settings.epochs, splits))
                stop_if_asked()
        except FloatingPointError:
            raise LbsdError(
                f"The loss or the weights stopped being finite by step {progress.step:,}, and "
                f"that state was not saved in {folder}. Try a lower --learning_rate or "
                "--precision=float32, in a new --workdir."
            ) from None
