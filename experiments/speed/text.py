"""Times BERT's fine-tuning on SQuAD by turns with `transformers`, on the same batches."""

import itertools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np

from experiments.speed import workload
from experiments.speed.timing import by_turns, median, ratio
from lbsd_jax import Config, console
from lbsd_jax.errors import missing_extra
from lbsd_jax.training.assembly import make_trainer
from lbsd_jax.training.checkpoints import Progress
from lbsd_jax.training.devices import Devices
from lbsd_jax.training.feed import feed
from lbsd_jax.training.predictor import Predictor
from lbsd_jax.training.tasks.base import EpochSeed


def _transformers_turn(
    encoder: str, shards: Sequence[dict[str, Any]], autocast: bool
) -> Callable[[], None]:
    """Returns a function that trains on each shard once, with `autocast` in bfloat16."""
    try:
        import torch
        import transformers
    except ImportError as error:
        raise missing_extra("The comparison", "parity") from error
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    device = "cuda" if torch.cuda.is_available() else "cpu"
    model: Any = transformers.AutoModelForQuestionAnswering.from_pretrained(encoder)
    optimizer = torch.optim.Adam(model.to(device).train().parameters(), 3e-5, fused=True)
    keys = {"input_ids": "tokens", "token_type_ids": "segments", "attention_mask": "token_mask"}
    batches = []
    for shard in jax.device_get(shards):
        arrays = {name: shard[key] for name, key in keys.items()}
        arrays["start_positions"], arrays["end_positions"] = shard["positions"].T
        arrays = {name: np.array(array, np.int64) for name, array in arrays.items()}
        batches.append({name: torch.tensor(array, device=device) for name, array in arrays.items()})

    def turn() -> None:
        for batch in batches:
            optimizer.zero_grad()
            with torch.autocast(device, torch.bfloat16, enabled=autocast):
                loss = model(**batch).loss
            loss.backward()
            torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
            optimizer.step()
        loss.item()

    return turn


def compare(config: Config, *, steps: int, turns: int) -> None:
    """Prints the seconds that a step takes here and in `transformers`, at equal precision."""
    spec, task, dataset, _ = workload.prepared(config)
    config, devices, draw = spec.config, Devices(spec.config), EpochSeed(0, 0)
    trainer = make_trainer(Predictor(spec, task, devices, dataset), dataset)
    body = spec.backbone.pretrained(task, dataset)
    trainer.start(trainer.fresh_state([body], config.encoder), Progress())
    plan = trainer.examples.plan(config.batch_size, 1, draw)
    shards = list(itertools.islice(feed(trainer.examples, plan, draw, devices), steps))

    def lbsd_turn() -> None:
        for shard in shards:
            trainer.advance(shard)
        trainer.wait()

    devices.announce()
    batches = [shard.unpacked() for shard in shards]
    transformers_turn = _transformers_turn(config.encoder, batches, devices.mixed_precision)
    contestants = {"lbsd-jax": lbsd_turn, "transformers": transformers_turn}
    rounds = by_turns(contestants, turns)
    rows = [["", "s a step", "its time over ours (range)"]]
    for name in contestants:
        step_seconds = median(rounds, name) / steps
        rows.append([name, f"{step_seconds:.2f}", ratio(rounds, name, "lbsd-jax")])
    lengths = sorted({batch["tokens"].shape[1] for batch in batches})
    console.say(f"{config.encoder}, batches of {config.batch_size} at lengths {lengths}")
    console.say(console.table(rows))
