import math

import torch
from support.rows import row, widened

ORDERS = [2.0, 1.0, 0.0, 3.5, math.inf]


def norm_samples(make):
    x = make(3, 70)
    x[0, 3] = 0
    for p in [*ORDERS, -math.inf, -1.0]:
        yield x, p, [1], False
    yield make(), 2, [], False
    yield make(0, 3), 2.0, [0], True


def renorm_samples(make):
    return [(make(6, 5), 2.0, 0, 5.0), (make(6, 5), math.inf, -1, 3.5), (make(0, 5), 1.0, 1, 1.0)]


def cdist_backward_samples(make):
    x, y = make(2, 4, 6), make(2, 5, 6)
    y[0, 0] = x[0, 0]
    for p in [*ORDERS, 0.5]:
        yield make(2, 4, 5), x, y, make.of(torch.cdist(widened(x), widened(y), p)), p


def cdist_backward(gradient, x, y, distance, p):
    # For an infinite p the distance is matched, so it must be the one that float64 gives.
    distance = torch.cdist(x, y, p) if p == math.inf else distance
    return torch.ops.aten._cdist_backward(gradient, x, y, p, distance)


row("Norm", norm_samples, lambda x, p, dims, keep: torch.linalg.vector_norm(x, p, dims or None, keep), ulps=4)
row(
    "LinalgVectorNorm",
    lambda make: [(make(3, 70), 2.0, [1], False, make.dtype), (make(4, 5), 1, [], True, make.dtype)],
    lambda x, p, dims, keep, _: torch.linalg.vector_norm(x, p, dims or None, keep),
    ulps=4,
)
row("Renorm InplaceRenorm", renorm_samples, torch.renorm, ulps=4)
row(
    "Cdist",
    lambda make: ((make(2, 4, 6), make(5, 6), p, 0) for p in ORDERS),
    lambda x, y, p, _: torch.cdist(x, y, p),
    ulps=4,
)
row("CdistBackward", cdist_backward_samples, cdist_backward, ulps=8, cancels=True)
row(
    "Pdist",
    lambda make: [(make(5, 6), 2.0), (make(5, 6), math.inf), (make(1, 6), 1.0), (make(20, 6), 2.0)],
    torch.pdist,
    ulps=4,
)
