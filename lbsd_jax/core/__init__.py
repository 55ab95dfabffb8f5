"""The papers as pure functions, for a training loop of your own.

    students = (Student(UpDn(words, answers), LMH(), optax.adamax(2e-3)),) * 2  # Two make it LBSD.
    state = init_state(key, batch, students=students)
    state, metrics = train_step(state, batch, key, students=students)
    logits = predict(state, batch, students=students)

`step.py` has the step, `models/` the networks, `methods/` the ways to debias them, and `losses/`
the equations. Nothing here reads a file or knows a flag.
"""

from lbsd_jax.core.batch import type_prior
from lbsd_jax.core.losses.causal import (
    calibration_loss,
    natural_direct_effect,
    natural_indirect_effect,
    total_effect,
    total_indirect_effect,
)
from lbsd_jax.core.losses.introd import introd_loss, ood_weight
from lbsd_jax.core.losses.lbsd import (
    generalization_uncertainty,
    mutual_loss,
    topk_entropy,
    topk_uncertainty,
)
from lbsd_jax.core.losses.objectives import (
    Sigmoid,
    Softmax,
    bias_product_loss,
    learned_mixin_loss,
    plain_loss,
    reweight_loss,
)
from lbsd_jax.core.methods.base import Context, Heads, Method, Part, Plain
from lbsd_jax.core.methods.causal import CFVQA, RUBi
from lbsd_jax.core.methods.css import CSS
from lbsd_jax.core.methods.dvqa import DVQA
from lbsd_jax.core.methods.genb import GenB
from lbsd_jax.core.methods.gge import GGE
from lbsd_jax.core.methods.introd import IntroD
from lbsd_jax.core.methods.margins import RMLVQA, AdaVQA
from lbsd_jax.core.methods.priors import LM, LMH, BiasProduct, Reweight
from lbsd_jax.core.models.backbone import Encoded
from lbsd_jax.core.models.smrl import SMRL
from lbsd_jax.core.models.updn import SSL, UpDn
from lbsd_jax.core.step import init_state, predict, train_step, with_teacher
from lbsd_jax.core.student import Student

__all__ = [
    "CFVQA", "CSS", "DVQA", "GGE", "LM", "LMH", "RMLVQA", "SMRL", "SSL", "AdaVQA", "BiasProduct",
    "Context", "Encoded", "GenB", "Heads", "IntroD", "Method", "Part", "Plain", "RUBi", "Reweight",
    "Sigmoid", "Softmax", "Student", "UpDn", "bias_product_loss", "calibration_loss",
    "generalization_uncertainty", "init_state", "introd_loss", "learned_mixin_loss", "mutual_loss",
    "natural_direct_effect", "natural_indirect_effect", "ood_weight", "plain_loss", "predict",
    "reweight_loss", "topk_entropy", "topk_uncertainty", "total_effect", "total_indirect_effect",
    "train_step", "type_prior", "with_teacher",
]  # fmt: skip
