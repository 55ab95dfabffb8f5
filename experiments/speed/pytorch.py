"""LBSD with two LMH students in PyTorch, written as this field's code runs it.

Each question has its own copy of its image, and the GRU runs through every position. To be fair,
the batches are ready in the device's memory, and the optimiser has its fastest built-in form.
On a GPU, launching kernels can take longer than running them, which a CUDA graph avoids.
"""

import contextlib
import functools
import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from lbsd_jax import Config

Batch = Mapping[str, Tensor]

# All layers and settings share `WeightNorm.forward`. Past the usual limit it would run uncompiled.
torch._dynamo.config.recompile_limit = 64


class WeightNorm(nn.Module):
    def __init__(self, params: Mapping[str, Any]) -> None:
        super().__init__()
        self.v = _parameter(params["kernel"].T)
        self.g, self.bias = _parameter(params["gain"]), _parameter(params["bias"])

    def forward(self, x: Tensor) -> Tensor:
        return F.linear(x, self.v * (self.g / self.v.norm()), self.bias)


def _parameter(array: Any) -> nn.Parameter:
    return nn.Parameter(torch.tensor(np.array(array, order="C")))


class Student(nn.Module):
    """UpDn with the LMH loss, starting from the given lbsd-jax parameters."""

    def __init__(self, params: Mapping[str, Any]) -> None:
        super().__init__()
        body, gru = params["body"], params["body"]["question"]["gru"]
        self.embedding = _parameter(body["question"]["embedding"])
        self.gru = nn.GRU(len(gru["input_kernel"]), len(gru["state_kernel"]), batch_first=True)
        for side, suffix in (("input", "ih"), ("state", "hh")):
            setattr(self.gru, f"weight_{suffix}_l0", _parameter(gru[f"{side}_kernel"].T))
            setattr(self.gru, f"bias_{suffix}_l0", _parameter(gru[f"{side}_bias"]))
        nets = {name: body[name] for name in ("question_net", "image_net")}
        layers = body["attention"] | nets | params["head"]
        self.layers = nn.ModuleDict({name: WeightNorm(layer) for name, layer in layers.items()})
        method = params["method"]
        self.smoothing = _parameter(method["smoothing"])
        self.gate_weight = _parameter(method["gate"]["kernel"].T)
        self.gate_bias = _parameter(method["gate"]["bias"])

    def forward(self, batch: Batch) -> tuple[Tensor, Tensor]:
        """Returns the logits and LMH's gate."""
        layers, words, regions = self.layers, batch["words"], batch["regions"]
        states, _ = self.gru(F.embedding(words, self.embedding) * (words > 1)[..., None])
        question = states[:, -1]
        both = layers["image"](regions).relu() * layers["question"](question).relu()[:, None]
        scores = layers["score"](F.dropout(both, 0.2, self.training))
        if "region_mask" in batch:
            scores = scores.masked_fill(~batch["region_mask"][..., None], -math.inf)
        image = (scores.softmax(dim=1) * regions).sum(dim=1)
        joint = layers["question_net"](question).relu() * layers["image_net"](image).relu()
        logits = layers["output"](F.dropout(layers["hidden"](joint).relu(), 0.5, self.training))
        return logits.float(), F.softplus(F.linear(joint, self.gate_weight, self.gate_bias).float())

    def task_loss(self, logits: Tensor, gate: Tensor, batch: Batch) -> Tensor:
        smoothing, prior = self.smoothing.sigmoid(), batch["prior"]
        shift = gate * ((prior + smoothing).log() - (1 - prior + smoothing).log())
        entropy = F.softplus(shift) - shift.sigmoid() * shift
        fit = F.binary_cross_entropy_with_logits(logits + shift, batch["targets"], reduction="none")
        return fit.sum(dim=1).mean() + 0.36 * entropy.mean()


def _uncertainty(logits: Tensor) -> Tensor:
    log_p = logits.detach().topk(3).values.log_softmax(dim=1)
    return -(log_p.exp() * log_p).sum(dim=1) / math.log(3)


class Pair(nn.Module):
    def __init__(self, params: tuple[Mapping[str, Any], ...]) -> None:
        super().__init__()
        self.students: Any = nn.ModuleList(map(Student, params))

    def forward(self, batch: Batch) -> Tensor:
        """Returns the two students' losses."""
        outputs = [student(batch) for student in self.students]
        gu = (_uncertainty(outputs[0][0]) - _uncertainty(outputs[1][0])).abs().exp()
        log_p = [logits.log_softmax(dim=1) for logits, _ in outputs]
        losses = []
        for i, student in enumerate(self.students):
            kl = F.kl_div(log_p[i], log_p[1 - i].detach(), reduction="none", log_target=True)
            losses.append(student.task_loss(*outputs[i], batch) + 2 * (gu * kl.sum(dim=1)).mean())
        return torch.stack(losses)


class Baseline:
    """One PyTorch setting, with a function for a training step and one for inference."""

    def __init__(self, params: tuple[Mapping[str, Any], ...], setting: str, config: Config) -> None:
        self.device = "cuda" if torch.cuda.is_available() else "cpu"
        self._pair = Pair(params).to(self.device)
        self._losses: Callable[[Batch], Tensor] = self._pair
        if "eager" not in setting:
            self._losses = torch.compile(self._pair)
        self._half = "bfloat16" in setting
        self._dropout = config.dropout
        adam = functools.partial(torch.optim.Adam, fused=True)
        optimizer: Any = adam if config.optimizer == "adam" else torch.optim.Adamax
        self._replays = "graph" in setting
        self._graph: torch.cuda.CUDAGraph | None = None
        self._optimizer = optimizer(
            self._pair.parameters(), config.learning_rate, capturable=self._replays
        )

    def load(self, batch: Mapping[str, Any]) -> Batch:
        loaded = {name: torch.tensor(np.array(x), device=self.device) for name, x in batch.items()}
        if self._half and self.device == "cuda":  # Ours, too, keeps them there in 16 bits.
            loaded["regions"] = loaded["regions"].bfloat16()
        return loaded

    def _precision(self) -> contextlib.AbstractContextManager:
        return torch.autocast(self.device, torch.bfloat16, enabled=self._half)

    def wait(self) -> None:
        if self.device == "cuda":
            torch.cuda.synchronize()

    def train(self, batch: Batch) -> None:
        """Takes a step. A graph always reads the tensors of its first batch."""
        if not self._replays:
            return self._step(batch)
        self._graph = self._graph or self._capture(batch)
        self._graph.replay()

    def _capture(self, batch: Batch) -> torch.cuda.CUDAGraph:
        """Records a step, after a few that compile it and make the optimiser's state."""
        stream, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
        self.wait()
        with torch.cuda.stream(stream):
            for _ in range(3):
                self._step(batch)
        # By default, a call from one of JAX's threads would spoil the recording.
        with torch.cuda.graph(graph, stream=stream, capture_error_mode="thread_local"):
            self._step(batch)
        return graph

    def _step(self, batch: Batch) -> None:
        self._pair.train(self._dropout)
        self._optimizer.zero_grad()
        with self._precision():
            losses = self._losses(batch)
        losses.sum().backward()
        for student in self._pair.students:
            nn.utils.clip_grad_norm_(student.parameters(), 0.25)
        self._optimizer.step()

    @torch.inference_mode()
    def infer(self, batch: Batch) -> None:
        self._pair.eval()
        with self._precision():
            for student in self._pair.students:
                student(batch)[0].argmax(dim=1)
