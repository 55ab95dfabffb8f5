"""PyTorch's GRU, run directly or once for each distinct prefix in a batch."""

import functools
from collections.abc import Sequence

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from lbsd_jax.models.layers import uniform
from lbsd_jax.models.products import is_mixed, kernel_gradient, matmul, mixed_precision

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
    mixed: bool, kernel: Array, biases: Sequence[Gates], inputs: Sequence[Gates], parents: Levels
) -> tuple[State, list[State]]:
    """Returns the last level's states, and those of the levels before it."""
    zeros = jnp.zeros((len(inputs[0]), len(kernel)), kernel.dtype)
    states = [gru_step(inputs[0], biases[0], zeros)]
    for bias, from_input, parent in zip(biases[1:], inputs[1:], parents[1:], strict=True):
        with mixed_precision(mixed):
            from_state = matmul(states[-1], kernel) + bias  # Once for a node, not for each child.
        states.append(gru_step(from_input, from_state[parent], states[-1][parent]))
    return states[-1], states[:-1]


@functools.partial(jax.custom_vjp, nondiff_argnums=(0,))
def walk_prefixes(
    mixed: bool, kernel: Array, biases: Sequence[Gates], inputs: Sequence[Gates], parents: Levels
) -> State:
    """Runs the recurrence down a tree of prefixes.

    Autodiff would add one kernel-sized gradient per position. This rule forms the kernel's
    gradient as a single product over all positions, from the gradient of each node's bias.
    """
    return _walk(mixed, kernel, biases, inputs, parents)[0]


def _walk_forward(
    mixed: bool, kernel: Array, biases: Sequence[Gates], inputs: Sequence[Gates], parents: Levels
) -> tuple[State, tuple]:
    walk = functools.partial(_walk, mixed, kernel, parents=parents)
    state, pullback, earlier = jax.vjp(walk, biases, inputs, has_aux=True)
    return state, (pullback, earlier)


def _walk_backward(mixed: bool, saved: tuple, cotangent: State) -> tuple:
    pullback, earlier = saved
    to_biases, to_inputs = pullback(cotangent)
    to_kernel = kernel_gradient(mixed, jnp.concatenate(earlier), jnp.concatenate(to_biases[1:]))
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
        shapes = (level.shape for level in (inputs[0], *inputs[:-1]))  # Those of the parents.
        biases = [jnp.broadcast_to(self.state_bias, shape) for shape in shapes]
        return walk_prefixes(is_mixed(), self.state_kernel, biases, inputs, parents)[leaves]
