"""PyTorch's GRU, run directly or once for each distinct prefix in a batch."""

import functools
from collections.abc import Sequence

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from lbsd_jax.core.models.layers import uniform
from lbsd_jax.core.models.products import is_mixed, kernel_gradient, matmul, mixed_precision

Gates = Float[Array, "rows gates"]  # Reset, update and candidate, side by side.
State = Float[Array, "rows size"]
Levels = Sequence[Int[Array, " _nodes"]]  # An index for each node, position by position.
ByLevel = Sequence[Gates]  # A row for each node, position by position.


def gru_step(from_input: Gates, from_state: Gates, state: State) -> State:
    """Returns the next state, given the projections of the input and of the state."""
    input_reset, input_update, input_new = jnp.split(from_input, 3, axis=-1)
    state_reset, state_update, state_new = jnp.split(from_state, 3, axis=-1)
    reset, update = nn.sigmoid(input_reset + state_reset), nn.sigmoid(input_update + state_update)
    return (1 - update) * jnp.tanh(input_new + reset * state_new) + update * state


def _walk(
    mixed: bool, kernel: Array, biases: ByLevel, inputs: ByLevel, parents: Levels
) -> tuple[State, list[State]]:
    """Runs down a prefix tree. Returns the last level's states, and those of the earlier levels."""
    zeros = jnp.zeros((len(inputs[0]), len(kernel)), kernel.dtype)
    states = [gru_step(inputs[0], biases[0], zeros)]
    for bias, from_input, parent in zip(biases[1:], inputs[1:], parents[1:], strict=True):
        with mixed_precision(mixed):
            from_state = matmul(states[-1], kernel) + bias  # Once for a node, not for each child.
        states.append(gru_step(from_input, from_state[parent], states[-1][parent]))
    return states[-1], states[:-1]


def _walk_forward(
    mixed: bool, kernel: Array, biases: ByLevel, inputs: ByLevel, parents: Levels
) -> tuple[State, tuple]:
    walk = functools.partial(_walk, mixed, kernel, parents=parents)
    state, pullback, earlier_states = jax.vjp(walk, biases, inputs, has_aux=True)
    return state, (pullback, earlier_states)


def _walk_backward(mixed: bool, saved: tuple, grad: State) -> tuple:
    """Forms the kernel's gradient as one product over all positions, from the biases' gradients."""
    pullback, earlier_states = saved
    to_biases, to_inputs = pullback(grad)
    states, to_gates = jnp.concatenate(earlier_states), jnp.concatenate(to_biases[1:])
    return kernel_gradient(mixed, states, to_gates), to_biases, to_inputs, None


# Autodiff's own backward pass would add up one kernel-sized gradient for each position.
_last_states = jax.custom_vjp(lambda *arguments: _walk(*arguments)[0], nondiff_argnums=(0,))
_last_states.defvjp(_walk_forward, _walk_backward)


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
        """Returns the same states from a prefix tree, given the vectors of its distinct words."""
        projected = matmul(vectors, self.input_kernel) + self.input_bias
        ends = np.cumsum([len(level) for level in node_words[:-1]])
        inputs = jnp.split(projected[jnp.concatenate(node_words)], ends)
        # Each parent node has its own copy of the bias, whose gradient `_walk_backward` reads.
        parent_levels = (inputs[0], *inputs[:-1])
        biases = [jnp.broadcast_to(self.state_bias, level.shape) for level in parent_levels]
        return _last_states(is_mixed(), self.state_kernel, biases, inputs, parents)[leaves]
