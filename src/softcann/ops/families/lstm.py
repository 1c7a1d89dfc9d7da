"""A whole LSTM and its gradient. NumPy takes the time steps of each layer and direction.

CANN's packed sequences keep their padding: the input is (time * batch, features), and `batchSizes` says how
many sequences, from the first, are running at each step. The others keep their state, and output zeros.
"""

from dataclasses import dataclass

import numpy as np

from softcann import graph
from softcann.dtypes import int64
from softcann.graph import Value
from softcann.graph.calls import Array
from softcann.ops.checks import expect, expect_shape
from softcann.ops.families.shapes import stack
from softcann.ops.operator import operator

# What the forward pass keeps of every step: the input, candidate, forget and output gates; the hidden
# state; the cell; and its tanh.
_SAVED = "i", "g", "f", "o", "h", "c", "tanhc"
_HIDDEN, _CELL = _SAVED.index("h"), _SAVED.index("c")


def _projected(x: Array, weight: Array) -> Array:
    """`x @ weight` as one product, where NumPy would make one for each step."""
    return np.tensordot(x, weight, 1)


def _steps(
    x: Array,
    sizes: Array,
    hidden: Array,
    cell: Array,
    input_weight: Array,
    hidden_weight: Array,
    *biases: Array,
) -> tuple[Array, ...]:
    """The tensors of `_SAVED`, for one direction of one layer."""
    saved = np.zeros((len(_SAVED), len(x), *cell.shape), x.dtype)
    projected = _projected(x, input_weight.T) + sum(biases)
    recurrent, width = hidden_weight.T.copy(), cell.shape[1]
    for step, size in enumerate(sizes.tolist()):
        gates = (projected[step, :size] + hidden[:size] @ recurrent).reshape(size, 4, width).swapaxes(0, 1)
        (i, f, _, o), g = 1 / (1 + np.exp(-gates)), np.tanh(gates[2])
        new_cell = f * cell[:size] + i * g
        tanh_cell = np.tanh(new_cell)
        saved[_HIDDEN, step], saved[_CELL, step] = hidden, cell  # for the sequences that are not running
        saved[:, step, :size] = i, g, f, o, o * tanh_cell, new_cell, tanh_cell
        hidden, cell = saved[_HIDDEN, step], saved[_CELL, step]
    return tuple(saved)


def _steps_backward(*arrays: Array) -> tuple[Array, ...]:
    """The gradients of the input, the first hidden state and cell, both weights, and either bias."""
    x, first_hidden, first_cell, input_weight, hidden_weight, sizes, dy, last_dh, last_dc, *saved = arrays
    *gates, hidden, cells, tanh_cells = saved
    of_gates, dh, dc = np.zeros((*x.shape[:2], len(hidden_weight)), x.dtype), last_dh.copy(), last_dc.copy()
    for step, size in reversed([*enumerate(sizes.tolist())]):
        i, g, f, o, tanh = (each[step, :size] for each in (*gates, tanh_cells))
        old = (cells[step - 1] if step else first_cell)[:size]
        of_h = dh[:size] + dy[step, :size]
        of_c = dc[:size] + of_h * o * (1 - tanh * tanh)
        parts = of_c * g * i * (1 - i), of_c * old * f * (1 - f), of_c * i * (1 - g * g)
        of_gates[step, :size] = np.concatenate([*parts, of_h * tanh * o * (1 - o)], 1)
        dh[:size], dc[:size] = of_gates[step, :size] @ hidden_weight, of_c * f
    sources = x, np.concatenate([first_hidden[None], hidden[:-1]])
    of_weights = (np.tensordot(of_gates, each, ((0, 1), (0, 1))) for each in sources)
    return _projected(of_gates, input_weight), dh, dc, *of_weights, of_gates.sum((0, 1))


@dataclass(frozen=True)
class _Network:
    """The checked arguments that both passes share. A *run* is one direction of one layer."""

    x: Value  # with time first
    sizes: Value  # the sequences that are running at each step
    states: list[Value]  # the first hidden state and cell, each with a row for every run
    weights: list[list[Value]]  # by run
    directions: int
    is_batch_first: bool

    @property
    def layers(self) -> list[range]:
        return [range(run, run + self.directions) for run in range(0, len(self.weights), self.directions)]

    @property
    def step_shape(self) -> tuple[int, ...]:
        return self.x.shape[0], *self.states[0].shape[1:]

    def swapped(self, x: Value) -> Value:
        """A tensor with time first in the caller's order of dims, or the reverse."""
        return x.permute((1, 0, 2)) if self.is_batch_first else x

    def ordered(self, run: int, x: Value) -> Value:
        """A tensor with its steps reversed if the run goes backwards in time."""
        return x[::-1] if run % self.directions else x


def _unpacked(x: Value, batch_sizes: Value) -> tuple[Value, Value]:
    """A packed input as (time, batch, features), and its checked batch sizes."""
    steps = batch_sizes.size
    expect(
        x.ndim == 2 and batch_sizes.ndim == 1 and steps and x.shape[0] % steps == 0,
        f"input has shape {list(x.shape)} and batchSizes {list(batch_sizes.shape)}; expected "
        "(time * batch, features) and (time). CANN's packed sequences keep their padding.",
    )
    batch = x.shape[0] // steps
    message = f"batchSizes holds {{}}; expected sizes up to the batch's {batch}, and none negative."
    graph.require((batch_sizes >= 0) & (batch_sizes <= batch), message, batch_sizes)
    return x.unflatten(0, (steps, batch)), batch_sizes


def _network(
    x: Value,
    params: list[Value],
    states: list[Value] | None,
    batch_sizes: Value | None,
    has_bias: bool,
    layers: int,
    dropout: float,
    is_training: bool,
    is_bidirectional: bool,
    is_batch_first: bool,
) -> _Network:
    expect(not (dropout and is_training and layers > 1), "CANN has no dropout between layers. Pass 0.")
    if batch_sizes is None:
        expect(x.ndim == 3, f"input has shape {list(x.shape)}; expected 3 dims.")
        x = x.permute((1, 0, 2)) if is_batch_first else x
        sizes = graph.full(x.shape[:1], x.shape[1], int64)
    else:
        (x, sizes), is_batch_first = _unpacked(x, batch_sizes), False
    expect(x.shape[0], "input has no steps. Give it at least one.")
    directions, each = 1 + is_bidirectional, 2 + 2 * has_bias
    runs = layers * directions
    expect(0 < runs * each == len(params), f"params has {len(params)} members; expected {runs * each}.")
    width = params[1].shape[-1] if params[1].ndim else 0
    for at, param in enumerate(params):
        inputs = x.shape[2] if at < each * directions else directions * width
        expect_shape(f"params[{at}]", param, (4 * width, *[[inputs], [width], [], []][at % each]))
    states = states or [graph.zeros((runs, x.shape[1], width), x.dtype)] * 2
    expect(len(states) == 2, f"hx has {len(states)} members; expected the hidden state and the cell.")
    for state in states:
        expect_shape("hx", state, (runs, x.shape[1], width))
    expect({one.dtype for one in params + states} == {x.dtype}, "params and hx must have input's dtype.")
    weights = [params[at : at + each] for at in range(0, len(params), each)]
    return _Network(x, sizes, states, weights, directions, is_batch_first)


@operator("LSTM")
def lstm(
    x: Value,
    params: list[Value],
    states: list[Value] | None,
    batch_sizes: Value | None,
    has_bias: bool,
    layers: int,
    dropout: float,
    is_training: bool,
    is_bidirectional: bool,
    is_batch_first: bool,
) -> tuple[Value | list[Value] | None, ...]:
    """The output, the last hidden states and cells, and in training the lists of `_SAVED`.

    The output has three dims even if the input is packed.
    """
    options = has_bias, layers, dropout, is_training, is_bidirectional, is_batch_first
    network = _network(x, params, states, batch_sizes, *options)
    x, results = network.x, [(x.dtype, network.step_shape)] * len(_SAVED)
    saved, last = [], []
    for layer in network.layers:
        for run in layer:
            timed = (network.ordered(run, each) for each in (x, network.sizes))
            inputs = [*timed, *(each[run] for each in network.states), *network.weights[run]]
            steps = graph.numpy_calls(_steps, inputs, results)
            last.append((steps[_HIDDEN][-1], steps[_CELL][-1]))
            saved.append([network.ordered(run, each) for each in steps])
        x = graph.concatenate([saved[run][_HIDDEN].widened() for run in layer], 2).labelled(x.dtype)
    if batch_sizes is not None:
        x = graph.where(graph.positions(x.shape, 1) < network.sizes[:, None, None], x, 0)
    lists = (list(each) if is_training else None for each in zip(*saved, strict=True))
    return network.swapped(x), *(stack(list(each), 0) for each in zip(*last, strict=True)), *lists


@operator("LstmBackward")
def lstm_backward(
    x: Value,
    states: list[Value],
    params: list[Value],
    dy: Value | None,
    dh: Value | None,
    dc: Value | None,
    input_gate: list[Value],
    candidate: list[Value],
    forget_gate: list[Value],
    output_gate: list[Value],
    hidden: list[Value],
    cells: list[Value],
    tanh_cell: list[Value],
    batch_sizes: Value | None,
    has_bias: bool,
    layers: int,
    dropout: float,
    is_training: bool,
    is_bidirectional: bool,
    is_batch_first: bool,
    output_mask: tuple[bool, ...] | None,
) -> tuple[Value | list[Value], ...]:
    """The gradients of the input, the first states and the parameters. CANN ignores `outputMask`."""
    options = has_bias, layers, dropout, is_training, is_bidirectional, is_batch_first
    network = _network(x, params, states, batch_sizes, *options)
    saved = input_gate, candidate, forget_gate, output_gate, hidden, cells, tanh_cell
    runs, _, width = state_shape = network.states[0].shape
    for name, members in zip(_SAVED, saved, strict=True):
        expect(len(members) == runs, f"{name} has {len(members)} members; expected {runs}.")
        for member in members:
            expect_shape(name, member, network.step_shape)

    def given(name: str, gradient: Value | None, shape: tuple[int, ...]) -> Value:
        gradient = graph.zeros(shape, x.dtype) if gradient is None else gradient
        expect_shape(name, gradient, shape)
        return gradient

    dy = given("dy", dy, (*x.shape[:-1], network.directions * width))
    dy = network.swapped(dy) if batch_sizes is None else dy.unflatten(0, network.x.shape[:2])
    of_last = given("dh", dh, state_shape), given("dc", dc, state_shape)
    found: dict[int, list[Value]] = {}
    for layer in reversed(network.layers):
        below = hidden[layer[0] - network.directions : layer[0]]
        source = graph.concatenate(below, 2) if layer[0] else network.x
        for run in layer:
            start = run % network.directions * width
            timed = source, network.sizes, dy[:, :, start : start + width], *(each[run] for each in saved)
            own, own_sizes, own_dy, *own_saved = (network.ordered(run, each) for each in timed)
            sources = [own, *(each[run] for each in network.states), *network.weights[run][:2]]
            results = [(x.dtype, each.shape) for each in sources] + [(x.dtype, (4 * width,))]
            inputs = [*sources, own_sizes, own_dy, *(each[run] for each in of_last), *own_saved]
            found[run] = graph.numpy_calls(_steps_backward, inputs, results)
        first, *others = (network.ordered(run, found[run][0]) for run in layer)
        dy = sum(others, first)
    by_run = [found[run] for run in range(runs)]
    of_params = [one for each in by_run for one in each[3:5] + each[5:] * (2 * has_bias)]
    return (
        network.swapped(dy).reshape(x.shape),
        *(stack([each[at] for each in by_run], 0) for at in (1, 2)),
        of_params,
    )
