"""An LSTM cell after its matrix products. The gates are input, forget, candidate and output."""

from softcann import graph
from softcann.graph import Value
from softcann.ops.checks import expect, expect_shape
from softcann.ops.operator import operator


def _gates_shape(cell: Value) -> tuple[int, int]:
    expect(cell.ndim == 2, f"cx has shape {list(cell.shape)}; expected a batch of vectors.")
    return cell.shape[0], 4 * cell.shape[1]


def _four(gates: Value) -> list[Value]:
    width = gates.shape[1] // 4
    return [gates[:, at * width : (at + 1) * width].widened() for at in range(4)]


@operator("ThnnFusedLstmCell")
def lstm_cell(
    from_input: Value, from_hidden: Value, cell: Value, input_bias: Value | None, hidden_bias: Value | None
) -> tuple[Value, ...]:
    """The new hidden state, the new cell, and the gates after their activations."""
    shape = _gates_shape(cell)
    expect_shape("inputGates", from_input, shape)
    expect_shape("hiddenGates", from_hidden, shape)
    total = from_input + from_hidden
    for name, bias in {"inputBias": input_bias, "hiddenBias": hidden_bias}.items():
        if bias is not None:
            expect_shape(name, bias, shape[1:])
            total += bias
    activations = graph.sigmoid, graph.sigmoid, graph.tanh, graph.sigmoid
    gates = graph.concatenate([activate(x) for activate, x in zip(activations, _four(total), strict=True)], 1)
    input_gate, forget_gate, candidate, output_gate = _four(gates)
    new_cell = forget_gate * cell + input_gate * candidate
    return tuple(x.labelled(cell.dtype) for x in (output_gate * graph.tanh(new_cell), new_cell, gates))


@operator("ThnnFusedLstmCellBackward")
def lstm_cell_backward(
    of_hidden: Value | None,
    of_new_cell: Value | None,
    cell: Value,
    new_cell: Value,
    gates: Value,
    has_bias: bool,
) -> tuple[Value | None, ...]:
    """The gradients of the gates before their activations, of the old cell, and of either bias."""
    expect_shape("storage", gates, _gates_shape(cell))
    zeros = graph.zeros(cell.shape, cell.dtype)
    of_hidden, of_new_cell = (zeros if x is None else x for x in (of_hidden, of_new_cell))
    for name, x in {"gradHy": of_hidden, "gradC": of_new_cell, "cy": new_cell}.items():
        expect_shape(name, x, cell.shape)
    input_gate, forget_gate, candidate, output_gate = _four(gates)
    tanh_cell = graph.tanh(new_cell.widened())
    total = of_hidden * output_gate * (1 - tanh_cell * tanh_cell) + of_new_cell
    parts = [
        total * candidate * input_gate * (1 - input_gate),
        total * cell * forget_gate * (1 - forget_gate),
        total * input_gate * (1 - candidate * candidate),
        of_hidden * tanh_cell * output_gate * (1 - output_gate),
    ]
    of_gates = graph.concatenate(parts, 1).labelled(cell.dtype)
    of_bias = graph.sum(of_gates, [0])[0] if has_bias else None
    return of_gates, (total * forget_gate).labelled(cell.dtype), of_bias
