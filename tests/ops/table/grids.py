from functools import partial

import torch
from support.rows import gradient_of, row, shaped

# interpolationMode, paddingMode and alignCorners
MODES = {
    2: [(0, 0, False), (0, 2, True), (1, 1, False), (2, 2, False), (2, 0, True)],
    3: [(0, 1, True), (1, 2, False)],
}
# A position of up to 8 has an error of about 8 units. Neighbours differ by up to twice the largest value.
BOUND = {"ulps": 32, "cancels": True}


def samples(make, rank):
    for modes in MODES[rank]:
        yield make(2, 3, *(4, 5, 3)[:rank]), make(2, *(3, 4, 2)[:rank], rank, low=-2, high=2), *modes
    yield make(1, 20, *[3] * rank), make(1, *[2] * rank, rank, low=-2, high=2), *MODES[rank][0]
    yield make(0, 3, *[2] * rank), make(0, *[2] * rank, rank), *MODES[rank][0]


def backward_samples(make, rank):
    for x, grid, *modes in samples(make, rank):
        yield make(*x.shape[:2], *grid.shape[1:-1]), x, grid, *modes, (True, True)


def backward(gradient, x, grid, *options):
    return (
        gradient_of(lambda x: torch.grid_sampler(x, grid, *options[:3]), x, gradient),
        gradient_of(lambda grid: torch.grid_sampler(x, grid, *options[:3]), grid, gradient),
    )


for rank in MODES:
    row(f"GridSampler{rank}D", partial(samples, rank=rank), torch.grid_sampler, **BOUND)
    row(f"GridSampler{rank}DBackward", partial(backward_samples, rank=rank), backward, **BOUND)
row(
    "AffineGrid",
    shaped(((2, 2, 3), (2, 1, 4, 9), False), ((1, 3, 4), (1, 2, 3, 1, 4), True)),
    torch.affine_grid_generator,
    ulps=4,
    cancels=True,
)
