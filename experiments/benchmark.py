"""Measures LBSD with LMH by turns with PyTorch, by default at the published LMH sizes.

python -m experiments.benchmark
python -m experiments.benchmark --laptop=DATA_DIR
python -m experiments.benchmark --full_size=1 --folder=DIR    (Linux; writes 19 GB there)
python -m experiments.benchmark --commands
python -m experiments.benchmark --squad=DATA_DIR
"""

import dataclasses
import sys
import tempfile
from pathlib import Path
from typing import Any, Literal

from experiments import FLAG_FILES
from lbsd_jax import Config
from lbsd_jax.cli import experiment, parsing
from lbsd_jax.cli.process import prepare_for_training, share_the_gpu
from lbsd_jax.config import setting
from lbsd_jax.data import prepared

PyTorch = Literal[
    "eager float32", "eager bfloat16", "compile float32", "compile bfloat16", "graph bfloat16"
]


@dataclasses.dataclass(frozen=True)
class Flags:
    steps: int | None = setting(None, "Steps in a turn: 2 of these sizes on a CPU, or else more.")
    turns: int = setting(5, "How often each contestant is timed.")
    pytorch: tuple[PyTorch, ...] = setting(
        None, "PyTorch's settings; by default all that suit. `graph` replays a CUDA graph."
    )
    precision: Literal["auto", "float32", "bfloat16"] = setting("auto", "That of lbsd-jax.")
    batch_size: int = setting(512, "Questions in a step.")
    width: int = setting(1024, "The question size and the joint size.")
    laptop: str = setting(None, "Instead, time laptop.flags on the VQA data in this data folder.")
    commands: bool = setting(False, "Instead, time every command, and its call from Python.")
    full_size: float = setting(None, "Instead, measure the commands on this share of VQA-CP v2.")
    squad: str = setting(None, "Instead, time BERT on the SQuAD prepared in this data folder.")
    encoder: str = setting(None, "With --squad: the encoder, if not BERT-base.")
    folder: str = setting(None, "Where generated data goes; by default a temporary folder.")


FLAGS = parsing.flags_of(Flags)


def _laptop_config(data_dir: str) -> Config:
    """Returns LBSD with LMH under laptop.flags, on the folder's first data set."""
    words = ["--flagfile=laptop.flags", "--flagfile=lmh.flags", f"--data_dir={data_dir}"]
    arguments = parsing.read_arguments(words, __doc__, experiment.FLAGS, [FLAG_FILES])
    return experiment.to_config(arguments, next(iter(prepared.names_in(data_dir)), "vqacp_v1"))


def _benchmark() -> None:
    flags = parsing.parse(Flags, parsing.read_arguments(sys.argv[1:], __doc__, FLAGS))
    prepare_for_training()
    share_the_gpu()
    from experiments.speed import commands, compare, full_size, text, workload
    from lbsd_jax.training.devices import Devices

    if flags.squad:
        settings: dict[str, Any] = {
            "encoder": flags.encoder,
            "precision": flags.precision,
            "devices": 1,
        }
        config = Config(dataset="squad", data_dir=flags.squad, students=("plain",), **settings)
        return text.compare(config, steps=flags.steps or 4, turns=flags.turns)
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(flags.folder or temporary)
        if flags.commands:
            return commands.measure(Path(temporary))
        if flags.full_size:
            return full_size.measure(folder, flags.full_size, flags.steps or 100)
        hardware, pytorch = Devices(Config()), flags.pytorch
        if pytorch is None:
            pytorch = ("eager float32", "compile float32")
            if hardware.mixed_precision:  # Elsewhere bfloat16 is emulated, and far slower.
                pytorch += ("eager bfloat16", "compile bfloat16")
                if hardware.platform == "gpu":
                    pytorch += ("graph bfloat16",)
        steps = flags.steps or (2 if hardware.is_cpu and not flags.laptop else 40)
        settings = {"batch_size": flags.batch_size, "precision": flags.precision}
        if flags.laptop:
            work = workload.prepared(_laptop_config(flags.laptop).replace(**settings))
        else:
            settings |= {"question_size": flags.width, "joint_size": flags.width}
            config = workload.reference_config(**settings)
            batches = compare.batches_for(steps, flags.turns)
            work = workload.made_up(config, Path(temporary, "features"), batches)
        compare.compare(work, Path(temporary), steps=steps, turns=flags.turns, pytorch=pytorch)


if __name__ == "__main__":
    sys.exit(parsing.run(_benchmark))
