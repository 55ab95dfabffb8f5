"""PyTorch's GRU, run directly or once for each distinct prefix in a batch."""

from collections.abc import Sequence

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from lbsd_jax.models.layers import uniform
from lbsd_jax.models.precision import matmul

Gates = Float[Array, "rows gates"]  # Reset, update and candidate, side by side.
State = Float[Array, "rows size"]
Levels = Sequence[Int[Array, " _nodes"]]  # An index for each node, position by position.


def gru_step(from_input: Gates, from_state: Gates, state: State) -> State:
    (input_r, input_u, input_n), (state_r, state_u, state_n) = (
        jnp.split(gates, 3, axis=-1) for gates in (from_input, from_state)
    )
    reset, update = nn.sigmoid(input_r + state_r), nn.sigmoid(input_u + state_u)
    return (1 - update) * jnp.tanh(input_n + reset * state_n) + update * state


def _walk(
    kernel: Array, biases: Sequence[Gates], inputs: Sequence[Gates], parents: Levels
) -> tuple[State, list[State]]:
    """Returns the last level's states, and the states that each later level started from."""
    zeros = jnp.zeros((len(inputs[0]), len(kernel)), kernel.dtype)
    state, starts = gru_step(inputs[0], biases[0], zeros), []
    for bias, from_input, parent in zip(biases[1:], inputs[1:], parents[1:], strict=True):
        starts.append(state[parent])
        state = gru_step(from_input, matmul(starts[-1], kernel) + bias, starts[-1])
    return state, starts


@jax.custom_vjp
def walk_prefixes(
    kernel: Array, biases: Sequence[Gates], inputs: Sequence[Gates], parents: Levels
) -> State:
    """Runs the recurrence down a tree of prefixes.

    Autodiff would add one kernel-sized gradient per position. This rule forms the kernel's
    gradient as a single product over all positions, from the gradient of each node's bias.
    """
    return _walk(kernel, biases, inputs, parents)[0]


def _walk_forward(
    kernel: Array, biases: Sequence[Gates], inputs: Sequence[Gates], parents: Levels
) -> tuple[State, tuple]:
    state, pullback, starts = jax.vjp(
        lambda biases, inputs: _walk(kernel, biases, inputs, parents), biases, inputs, has_aux=True
    )
    return state, (pullback, starts)


def _walk_backward(saved: tuple, cotangent: State) -> tuple:
    pullback, starts = saved
    to_biases, to_inputs = pullback(cotangent)
    to_kernel = matmul(jnp.concatenate(starts).T, jnp.concatenate(to_biases[1:]))
    return to_kernel, to_biases, to_inputs, None


walk_prefixes.defvjp(_walk_forward, _walk_backward)


class Gru(nn.Module):
    """Returns the last state. Padding is not masked: its zero input still moves the state."""

    size: int
    inputs: int

    def setup(self) -> None:
        init, gates = uniform(self.size), 3 * self.size
        self.input_kernel = self.param("input_kernel", init, (self.inputs, gates))
        self.state_kernel = self.param("state_kernel", init, (self.size, gates))
        self.input_bias = self.param("input_bias", init, (gates,))
        self.state_bias = self.param("state_bias", init, (gates,))

    def __call__(self, vectors: Float[Array, "rows words inputs"]) -> State:
        kernel, bias = self.state_kernel, self.state_bias

        def step(state: State, from_input: Gates) -> tuple[State, None]:
            return gru_step(from_input, matmul(state, kernel) + bias, state), None

        inputs = matmul(vectors.swapaxes(0, 1), self.input_kernel) + self.input_bias
        return jax.lax.scan(step, jnp.zeros((len(vectors), self.size), inputs.dtype), inputs)[0]

    def packed(
        self,
        vectors: Float[Array, "words inputs"],
        node_words: Levels,
        parents: Levels,
        leaves: Int[Array, " rows"],
    ) -> State:
        """Gives the same states from a prefix tree, projecting each distinct word once."""
        projected = matmul(vectors, self.input_kernel) + self.input_bias
        ends = np.cumsum([len(level) for level in node_words[:-1]])
        inputs = jnp.split(projected[jnp.concatenate(node_words)], ends)
        biases = [jnp.broadcast_to(self.state_bias, level.shape) for level in inputs]
        return walk_prefixes(self.state_kernel, biases, inputs, parents)[leaves]
