import numpy as np
import pytest
import torch
from support.calls import INVALID, refused, two_phase
from support.rows import Maker, assert_close, widened
from torch.nn.utils import rnn

LENGTHS, STEPS, BATCH, FEATURES, WIDTH = [5, 3, 3, 1], 5, 4, 7, 6
BATCH_SIZES = np.int64([4, 3, 3, 1, 1])


def network(layers, directions):
    """The input with its padding, the parameters, the first states, and the options."""
    make, params = Maker("float32", "packed"), []
    for run in range(layers * directions):
        inputs = FEATURES if run < directions else directions * WIDTH
        params += [make(4 * WIDTH, *shape, low=-0.5, high=0.5) for shape in [[inputs], [WIDTH], [], []]]
    states = list(make(2, layers * directions, BATCH, WIDTH, low=-1, high=1))
    return make(STEPS * BATCH, FEATURES), params, states, (True, layers, 0.0, True, directions == 2)


def forward(x, params, states, options, batch_sizes=BATCH_SIZES):
    output = np.ones((STEPS, BATCH, WIDTH * (1 + options[-1])), np.float32)
    last = np.ones((2, *states[0].shape), np.float32)
    saved = [*map(list, np.ones((7, len(states[0]), STEPS, BATCH, WIDTH), np.float32))]
    two_phase("LSTM", x, params, states, batch_sizes, *options, False, output, *last, *saved)
    return [output, *last], saved


@pytest.mark.parametrize(("layers", "directions"), [(1, 1), (2, 2)])
def test_packed_sequences_agree_with_pytorch(layers, directions):
    x, params, states, options = network(layers, directions)
    results, saved = forward(x, params, states, options)
    incoming = [Maker("float32", number)(*each.shape) for number, each in enumerate(results)]
    gradients = [np.ones_like(each) for each in (x, *states, *params)]
    given = incoming[0].reshape(STEPS * BATCH, -1), *incoming[1:], *saved, BATCH_SIZES
    two_phase("LstmBackward", x, states, params, *given, *options, False, None, *gradients[:3], gradients[3:])

    leaves = [widened(each).requires_grad_() for each in (x, *states, *params)]
    packed = rnn.pack_padded_sequence(leaves[0].view(STEPS, BATCH, -1), LENGTHS)
    data, *last = torch.lstm(packed.data, packed.batch_sizes, leaves[1:3], leaves[3:], *options)
    expected = [rnn.pad_packed_sequence(packed._replace(data=data))[0], *last]
    expected += torch.autograd.grad(expected, leaves, [*map(widened, incoming)])
    for got, wanted in zip(results + gradients, expected, strict=True):
        assert_close(got, wanted.detach().numpy(), ulps=64, cancels=True)  # as in the table


def test_packed_sequences_without_their_padding_are_refused():
    x, *others = network(1, 1)
    with refused(INVALID, naming=["batchSizes", "padding"]):
        forward(x[: sum(LENGTHS)], *others)


@pytest.mark.parametrize("size", [-1, BATCH + 1])
def test_a_batch_size_outside_the_batch_is_refused(size):
    with refused(INVALID, naming=["batchSizes", str(size)]):
        forward(*network(1, 1), np.int64([4, 3, size, 1, 1]))
