"""Times BERT's fine-tuning on SQuAD by turns with `transformers`, on the same batches."""

import collections
import functools
import itertools
import statistics
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np

from experiments.speed.timing import by_turns, ratio
from lbsd_jax import Config, console
from lbsd_jax.benchmarks.base import benchmark_of
from lbsd_jax.data.batches import EpochSeed
from lbsd_jax.errors import missing_extra
from lbsd_jax.training.assembly import make_trainer
from lbsd_jax.training.checkpoints import Progress
from lbsd_jax.training.devices import Devices
from lbsd_jax.training.feed import feed
from lbsd_jax.training.predictor import Predictor
from lbsd_jax.training.spec import RunSpec, resolve


def _transformers_turn(encoder: str, shards: Sequence[dict[str, Any]]) -> Callable[[bool], None]:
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
    names = {"tokens": "input_ids", "segments": "token_type_ids", "token_mask": "attention_mask"}
    batches = []
    for shard in jax.device_get(shards):
        arrays = {theirs: shard[ours] for ours, theirs in names.items()}
        arrays["start_positions"], arrays["end_positions"] = shard["positions"].T
        batches.append(
            {k: torch.tensor(np.array(v, np.int64), device=device) for k, v in arrays.items()}
        )

    def turn(autocast: bool) -> None:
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
    dataset = benchmark_of(config.dataset).open(config)
    spec = RunSpec.of(config := resolve(config, dataset))
    dataset, devices, draw = spec.with_holdouts(dataset), Devices(config), EpochSeed(0, 0)
    task = spec.task(spec.learn(dataset))
    trainer = make_trainer(Predictor(spec, task, devices, dataset), dataset)
    body = spec.backbone.pretrained(task, dataset)
    trainer.start(trainer.fresh_state([body], config.encoder), Progress())
    plan = trainer.examples.plan(config.batch_size, 1, draw)
    shards = list(itertools.islice(feed(trainer.examples, plan, draw, devices), steps))

    def ours() -> None:
        collections.deque(map(trainer.advance, shards), maxlen=0)
        trainer.wait()

    devices.announce()
    theirs = _transformers_turn(config.encoder, shards)
    contestants: dict[str, Callable[[], None]] = {"lbsd-jax": ours}
    contestants["transformers float32"] = functools.partial(theirs, False)
    if devices.mixed_precision:
        contestants["transformers bfloat16"] = functools.partial(theirs, True)
    rounds = by_turns(contestants, turns)
    rows = [["", "s a step", "its time over ours (range)"]]
    for name in contestants:
        took = statistics.median(found[name] for found in rounds) / steps
        rows.append([name, f"{took:.2f}", ratio(rounds, name, "lbsd-jax")])
    lengths = sorted({shard["tokens"].shape[1] for shard in shards})
    console.say(f"{config.encoder}, batches of {config.batch_size} at lengths {lengths}")
    console.say(console.table(rows))
