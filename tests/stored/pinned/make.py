"""How `runs.zip` was made, once, by the first release (ef17d8e). It is never made again.

    python make.py /tmp/lbsd-pins

Each run is stored twice: stopped by a signal in mid-epoch, and as the arrays of an unbroken one.
"""

import json
import os
import shutil
import signal
import sys
from pathlib import Path

import numpy as np
from tests.text import toy as text_toy

import lbsd_jax
from experiments import FLAG_FILES
from lbsd_jax.api.training import default_workdir
from lbsd_jax.cli import study
from lbsd_jax.training import checkpoints
from lbsd_jax.training.trainer import Trainer
from tests import toy

HERE, ROOT = Path(__file__).parent, Path(sys.argv[1])
VQA = toy.SIZES | {"data_dir": "vqa/data"}
TEXT = {"data_dir": "text/data", "max_length": 24, "batch_size": 10, "epochs": 2, "devices": 1}
TEXT |= {"precision": "float32", "learning_rate": 1e-3}
RUNS = {
    "lmh": VQA | {"students": "lmh,lmh"},
    "css": VQA | {"students": "css,lmh"},
    "introd": VQA | {"students": "introd", "teacher": "study/custom/lmh/seed0"},
    "frozen": VQA
    | {"students": "introd", "teacher": "study/custom/lmh/seed0"}
    | {"options": {"introd.classifier_only": True}},
    "sequential": VQA
    | {"students": "css,gge", "update_order": "sequential", "random_image_weight": 1},
    "smrl": VQA | {"students": "rubi", "backbone": "smrl"},
    # Unpacked, since that release did not see an edit of packed words.
    "own": VQA | {"students": "reworded", "imports": ["own_method.py"], "pack_questions": False},
    "squad": TEXT | {"dataset": "squad", "students": "lm,plain", "encoder": "text/encoder"},
    "nli": TEXT | {"dataset": "nli", "students": "lmh", "encoder": "text/encoder"},
}
STUDY = [
    "--benchmarks=custom",
    "--data_dir=vqa/data",
    "--workdir=study",
    "--seeds=0,1",
    *toy.FLAGS,
    "--row=lmh --students=lmh",
    "--row=introd --students=introd --train_teacher=lm",
]
NAMED = [
    {"dataset": "scenes"},
    {"dataset": "scenes", "students": "plain", "seed": 3, "epochs": 2},
    {"dataset": "custom", "students": "css,rubi", "top_k": 2, "joint_size": 64, "use_gu": False},
    {"dataset": "custom", "options": {"lmh.entropy_weight": "0.2"}},
    {"dataset": "vqa_v2", "options": {"lmh.entropy_weight": 0.2, "lmh.learn_smoothing": "true"}},
    {"dataset": "squad", "students": "introd", "train_teacher": "lm", "teacher_epochs": 1},
    {"dataset": "nli", "students": "introd", "teacher": "/runs/teacher", "backbone": "xlnet"},
]


def stopping(trainer, shard, advance=Trainer.advance):
    advance(trainer, shard)
    if trainer.progress.step == 3:
        os.kill(os.getpid(), signal.SIGTERM)


for name in ("vqa", "text", "unbroken"):
    (ROOT / name).mkdir(parents=True)
os.chdir(ROOT)
shutil.copy(HERE / "own_method.py", ROOT)
toy.prepare(ROOT / "vqa")
text_toy.prepare(ROOT / "text")
text_toy.write_encoder(ROOT / "text/encoder")
assert study.main(FLAG_FILES, STUDY) == 0
for name, settings in RUNS.items():
    run = lbsd_jax.train(lbsd_jax.Config(workdir="scratch", **settings))
    params, optimizer = checkpoints.read_newest(run.workdir / "checkpoints", "params", "optimizer")[
        1
    ]
    np.savez(
        f"unbroken/{name}.npz", **params, **{f"optimizer/{k}": v for k, v in optimizer.items()}
    )
    Path(f"unbroken/{name}.json").write_text(json.dumps([run.results, run.metrics]))
    shutil.rmtree("scratch")
    Trainer.advance, advance = stopping, Trainer.advance
    try:
        lbsd_jax.train(lbsd_jax.Config(workdir=f"stopped/{name}", **settings))
    except lbsd_jax.Interrupted:
        Trainer.advance = advance
names = [[settings, default_workdir(lbsd_jax.Config(**settings))] for settings in NAMED]
Path("settings.json").write_text(json.dumps({"runs": RUNS, "study": STUDY, "names": names}))
shutil.make_archive(str(HERE / "runs"), "zip", ROOT)
