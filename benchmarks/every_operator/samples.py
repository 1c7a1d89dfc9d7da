"""Each operator's arguments at a chosen size.

A size is the side of a square matrix. Every other shape has about as many elements as that matrix. Most rows
of the test table start with a sample of 3 x 70, which is simply stretched. The others have a function here.
"""

import math
import re

import numpy as np
import torch
from support import attention
from support.rows import ROWS, Maker, widened
from torch.nn import functional

SMALL, LARGE = 72, 1152  # about 5,000 and 1,300,000 elements
_SAMPLERS = []  # a pattern of names, a function, and the power of the side that its work grows with


class Stretching(Maker):
    """A maker of tensors in which the dims 3 and 70 become `side`."""

    def __call__(self, *shape, **options):
        return super().__call__(*(self.side if each in (3, 70) else each for each in shape), **options)


class Sized(Maker):
    """A maker of one operator's tensors, with the usual shapes at one size."""

    def __init__(self, dtype, name, side):
        super().__init__(dtype, name)
        self.name, self.side = name, side

    @property
    def rank(self):
        """The spatial dims that the operator's name gives, or 2."""
        found = re.search(r"(\d)[dD]", self.name)
        return int(found[1]) if found else 2

    @property
    def image(self):
        """A batch of 2, with channels and `rank` spatial dims: 2 x 32 x 144 x 144 for a large plane."""
        edge = math.isqrt(18 * self.side)
        return 2, self.side // 36, *{1: [edge * edge], 2: [edge] * 2, 3: [9, edge // 3, edge // 3]}[self.rank]

    @property
    def is_gradient(self):
        return "Backward" in self.name or "Grad" in self.name

    def matrix(self, **options):
        return self(self.side, self.side, **options)

    def positive(self, *shape, **options):
        return self(*shape, low=0.5, high=2, **options)


def _sampler_of(name):
    return next((each for each in _SAMPLERS if re.fullmatch(f"(Inplace)?({each[0]})", name)), None)


def sample_of(row, dtype, side):
    """An operator's arguments in CANN's order, without its pure outputs."""
    if found := _sampler_of(row.name):
        return found[1](Sized(dtype, row.name, side))
    make = Stretching(dtype, row.name)
    make.side = side
    return next(iter(row.samples(make)))


def work_growth(name):
    """How many times more work the large sample is than the small one."""
    found = _sampler_of(name)
    return (LARGE / SMALL) ** (found[2] if found else 2)


def sampler(pattern, function=None, power=2):
    """Register a function of a `Sized` for the operators that match, with their in-place forms."""
    if function is None:
        return lambda function: sampler(pattern, function, power)
    _SAMPLERS.append((pattern, function, power))
    return function


def _output_shape(function, shape, *options):
    return function(torch.zeros(shape), *options).shape


# Elements, reductions and scans

sampler("Equal", lambda make: (x := make.matrix(), x.copy()))
sampler("All|Any", lambda make: (make.matrix(low=1) * make.of(make.name == "All"), [1], False))
sampler("Prod", lambda make: (make.matrix(low=0.999, high=1.001), make.dtype))
sampler("ProdDim", lambda make: (make.matrix(low=0.9, high=1.1), 1, False, make.dtype))
sampler("Cumprod", lambda make: (make.matrix(low=0.9, high=1.1), 1, make.dtype))
sampler(
    "AmpUpdateScale", lambda make: (make.of([8]), make.of([2], "int32"), make.of([0]), 2.0, 0.5, 3), power=0
)
sampler("Trace", lambda make: (make.matrix(),), power=1)
sampler("Renorm", lambda make: (make.matrix(), 2.0, 0, 5.0))
sampler("Cdist", lambda make: (make(make.side, 16), make(make.side, 16), 2.0, 0))
sampler("Pdist", lambda make: (make(make.side, 16), 2.0))
sampler("LinalgCross", lambda make: (make(make.side**2 // 3, 3), make(make.side**2 // 3, 3), -1))
sampler("Prelu", lambda make: (make(*make.image), make(make.image[1])))
sampler("PreluBackward", lambda make: (make(*make.image), make(*make.image), make(make.image[1])))
sampler("Glu|SwiGlu", lambda make: (make.matrix(), -1))
sampler("GeGluV3", lambda make: (make.matrix(), -1, 0, True))
sampler("GluBackward|SwiGluGrad", lambda make: (make(make.side, make.side // 2), make.matrix(), -1))
sampler("ForeachAddc...ScalarList", lambda make: (*([make.matrix(low=1)] * 3 for _ in range(3)), make(3)))
sampler(
    "FakeQuantPerChannelAffineCachemask",
    lambda make: (make.matrix(), make.of([0.25] * make.side), make(make.side, dtype="int32"), 0, -8, 7),
)


@sampler("GeGluV3Backward")
def _geglu_gradient(make):
    gradient, activated = make(2, make.side, make.side // 2)
    return gradient, make.matrix(), activated, -1, 0, True


@sampler("CdistBackward")
def _distance_gradient(make):
    x, y = make(2, make.side, 16)
    return make.matrix(), x, y, make.of(torch.cdist(widened(x), widened(y))), 2.0


# Making and moving

sampler("Arange|Range", lambda make: (0.0, make.side**2 / 1024, 1 / 1024))
sampler("Linspace", lambda make: (0.0, (make.side**2 - 1) / 1024, make.side**2))
sampler("LogSpace", lambda make: (-3.0, 4.0, make.side**2, 10.0))
sampler("Eye", lambda make: (make.side, make.side))
sampler("FillDiagonal", lambda make: (make.matrix(), 7.0, False), power=1)
sampler("Expand", lambda make: (make(make.side, 1), (make.side, make.side)))
sampler("Cat|Stack", lambda make: (list(make(make.side // 8, make.side, 8)), 0))
sampler("SplitWithSize", lambda make: (make.matrix(), [8] * (make.side // 8), 0))
sampler("Permute", lambda make: (make(*make.image), (0, 2, 3, 1)))
sampler("ChannelShuffle", lambda make: (make(*make.image), 2))
sampler("Tril|Triu", lambda make: (make.matrix(), 1))
sampler("Flip", lambda make: (make.matrix(), (0, 1)))
sampler("Repeat", lambda make: (make(make.side // 2, make.side // 2), (2, 2)))
sampler("RepeatInterleaveInt", lambda make: (make(make.side**2 // 2), 2, make.side**2))
sampler("RepeatInterleaveIntWithDim", lambda make: (make(make.side // 2, make.side), 2, 0, make.side))
sampler("ConstantPadNd", lambda make: (make(*make.image), (1,) * 4, 3.0))
sampler(r"Re\w+Pad\dd", lambda make: (make(*make.image), (1,) * 2 * make.rank))
sampler(
    "OneHot",
    lambda make: (make.indices(make.side, below=make.side), make.side, *make.of([[1], [0]]), -1),
)
sampler("UnfoldGrad", lambda make: (make(make.side, make.side // 2 - 1, 4), (make.side, make.side), -1, 4, 2))


@sampler(r"Re\w+Pad\ddBackward")
def _padding_gradient(make):
    padded = (*make.image[:2], *(length + 2 for length in make.image[2:]))
    return make(*padded), make(*make.image), (1,) * 2 * make.rank


@sampler("RepeatInterleave(|Tensor|WithDim|Grad)")
def _repeats(make):
    is_flat = make.name in ("RepeatInterleave", "RepeatInterleaveTensor")
    repeats = make.indices(make.side ** (1 + is_flat), below=3)
    total = int(repeats.sum())
    if make.is_gradient:
        return make(total, make.side), repeats, 0
    if make.name.endswith("Tensor"):
        return make.of(repeats), total
    return make.matrix(), repeats, *[0] * (not is_flat), total


# Gathers and scatters


def _elements(make):
    return make.indices(make.side, make.side, below=make.side)


def _slices(make):
    return make.indices(make.side, below=make.side)


def _half_of_the_slices(make):
    return make.random.permutation(make.side)[: make.side // 2]


sampler("IndexSelect|GatherV2", lambda make: (make.matrix(), 0, _slices(make)))
sampler("Gather", lambda make: (make.matrix(), 1, _elements(make)))
sampler("Take", lambda make: (make.matrix(), _elements(make) * make.side + _elements(make)))
sampler("Index", lambda make: (make.matrix(), [_slices(make)]))
sampler("IndexPutImpl", lambda make: (make.matrix(), [_slices(make)], make.matrix(), True, False))
sampler("Scatter", lambda make: (make.matrix(), 1, _elements(make), make.matrix(), 0))
sampler("ScatterValue", lambda make: (make.matrix(), 1, _elements(make), 2.0, 0))
sampler("ScatterAdd", lambda make: (make.matrix(), 1, _elements(make), make.matrix()))
sampler("ScatterReduce", lambda make: (make.matrix(), 1, _elements(make), make.matrix(), 3, True))
sampler("IndexCopy", lambda make: (make.matrix(), 0, make.random.permutation(make.side), make.matrix()))
sampler("IndexAdd", lambda make: (make.matrix(), 0, _slices(make), make.matrix(), 2.0))
sampler("IndexFill", lambda make: (make.matrix(), 0, _half_of_the_slices(make), 3.0))
sampler("IndexFillTensor", lambda make: (make.matrix(), 0, _half_of_the_slices(make).tolist(), 3.0))
sampler("Put", lambda make: (make.matrix(), _elements(make) * make.side, make.matrix(), True))
sampler("Embedding", lambda make: (make.matrix(), _slices(make)))
sampler("EmbeddingDenseBackward", lambda make: (make.matrix(), _slices(make), make.side, 0, False))
sampler("EmbeddingRenorm", lambda make: (make.matrix(), _slices(make), 9.0, 2.0))
sampler("MaskedSelect", lambda make: (make.matrix(), make.matrix(dtype="bool")))
sampler("MaskedScatter", lambda make: (make.matrix(), make.matrix(dtype="bool"), make.matrix()))
sampler("Nonzero(V2)?", lambda make: (make.of(make.matrix(dtype="bool")),))
sampler(
    "EmbeddingBag",
    lambda make: (make.matrix(), _slices(make), np.arange(0, make.side, 8), False, 0, False, None, False, -1),
)

# Sorting, searching and counting

sampler("Unique", lambda make: (make.of(_elements(make)), True, True))
sampler("Unique2", lambda make: (make.of(_elements(make)), True, True, True))
sampler("UniqueDim", lambda make: (make.of(make.indices(make.side**2 // 64, 64, below=2)), True, True, 0))
sampler("UniqueConsecutive", lambda make: (make.of(_elements(make) % 2), True, True, 1000))
sampler("SearchSorted", lambda make: (np.sort(make.matrix()), make.matrix(), False, False, None))
sampler("SearchSorteds", lambda make: (np.sort(make(make.side**2)), 1.5, False, False, None))
sampler("Bucketize", lambda make: (make.matrix(), np.sort(make(64)), False, False))
sampler("Histc", lambda make: (make.matrix(), 64, -4.0, 4.0))
sampler("Bincount", lambda make: (make(make.side**2, low=0, high=100), None, 0))

# Random numbers

_SEED = 7, 4

sampler("Uniform|Normal", lambda make: (make.matrix(), 0.5, 2.0, *_SEED))
sampler("Bernoulli", lambda make: (make.matrix(), 0.25, *_SEED))
sampler("BernoulliTensor", lambda make: (make.matrix(), make.matrix(low=0, high=1), *_SEED))
sampler("Random", lambda make: (make.matrix(), 0, 100, *_SEED))
sampler("RandomWithoutFromTo", lambda make: (make.matrix(), *_SEED))
sampler("SimThreadExponential", lambda make: (make.matrix(), make.side**2, 2.0, *_SEED))
sampler("Randperm", lambda make: (make.side**2, *_SEED))
sampler("Multinomial", lambda make: (make.matrix(low=0), 1, False, *_SEED))
sampler("RReluWithNoise", lambda make: (make.matrix(), make.matrix(), 0.125, 0.625, True, *_SEED))
sampler("DropoutGenMask", lambda make: ([make.side] * 2, 0.25, *_SEED))
sampler("DropoutGenMaskV2", lambda make: ([make.side] * 2, 0.25, *_SEED, "bfloat16"))
sampler("DropoutV3", lambda make: (make.matrix(), None, 0.25, *_SEED))
sampler(
    "DropoutDoMask|DropoutV3Grad",
    lambda make: (make.matrix(), make(-(-(make.side**2) // 128) * 16, high=256, dtype="uint8"), 0.25),
)


@sampler("Normal(Float|Tensor){2}")
def _normal(make):
    mean = make.matrix() if make.name.startswith("NormalTensor") else 0.5
    return mean, make.matrix(low=1) if make.name.endswith("Tensor") else 2.0, *_SEED


# Windows


@sampler(r"AvgPool\dd(Backward)?")
def _average_pooling(make):
    options = *([each] * make.rank for each in (3, 2, 1)), False, True
    pooled = _output_shape(getattr(functional, f"avg_pool{make.rank}d"), make.image, *options)
    return *[make(*pooled)] * make.is_gradient, make(*make.image), *options, 0, *[0] * (make.rank == 2)


@sampler(r"MaxPool\dd\w+")
def _max_pooling(make):
    x, options = make(*make.image), (*([each] * make.rank for each in (3, 2, 1, 1)), False)
    if not make.is_gradient:
        return x, *options
    forward = ROWS[make.name.removesuffix("Backward")]
    maxima, indices = forward.reference(widened(x), *options)
    return make(*maxima.shape), x, make.of(indices, forward.outputs[1]), *options


@sampler(r"Adaptive\w+")
def _adaptive_pooling(make):
    x, counts = make(*make.image), [7] * make.rank
    if not make.is_gradient:
        return x, counts
    _, indices = getattr(functional, f"adaptive_max_pool{make.rank}d")(widened(x), counts, True)
    return make(*indices.shape), x, *[make.of(indices, "int32")] * ("Max" in make.name)


@sampler(r"MaxUnpool\w+")
def _unpooling(make):
    large, lengths = make(*make.image), list(make.image[2:])
    _, indices = getattr(functional, f"max_pool{make.rank}d_with_indices")(widened(large), 2)
    arguments = make(*indices.shape), indices.numpy(), lengths, *[[2] * 3, [0] * 3] * (make.rank == 3)
    return (large, *arguments) if make.is_gradient else (*arguments, *[large] * (make.rank == 3))


@sampler(r"Upsample\w+")
def _resizing(make):
    """To twice the size, or with antialiasing to half of it."""
    shapes = [(*make.image[:2], *(length // 2 for length in make.image[2:])), make.image]
    old, new = shapes[::-1] if "AA" in make.name else shapes
    options = [False] * ("Nearest" not in make.name) + [0.0] * make.rank
    if make.name in ("UpsampleNearest1d", "UpsampleNearest2d"):
        options = []
    return (make(*new), new[2:], old, *options) if make.is_gradient else (make(*old), new[2:], *options)


@sampler(r"GridSampler\w+")
def _grid(make):
    x, grid = make(*make.image), make(2, *make.image[2:], make.rank, low=-1, high=1)
    return (
        (make(*x.shape), x, grid, 0, 0, False, (True, True)) if make.is_gradient else (x, grid, 0, 0, False)
    )


_ONES = [1, 1]
_PATCHES = [3, 3], _ONES, _ONES, _ONES  # the kernel, dilation, padding and stride

sampler("MaxPool", lambda make: (make(*make.image), [3, 3], [2, 2], 0, [1] * 4, [1] * 4, 0))
sampler(
    "Stft", lambda make: (make(make.side // 36, 36 * make.side), make(400), 400, 160, 400, False, True, True)
)
sampler("AffineGrid", lambda make: (make(2, 2, 3), (2, 1, make.side // 2, make.side // 2), False))
sampler("Im2col", lambda make: (make(*make.image), *_PATCHES))
sampler(
    "Im2colBackward",
    lambda make: (make(*_output_shape(functional.unfold, make.image, *_PATCHES)), make.image[2:], *_PATCHES),
)
sampler(
    "ConvDepthwise2d",
    lambda make: (make(*make.image), make(make.image[1], 1, 3, 3), [3, 3], None, *[_ONES] * 3, 0),
)


@sampler("Convolution(Backward)?", power=3)
def _convolution(make):
    channels, options = make.image[1], (*[_ONES] * 3, False, [0, 0], 1)
    x, weight = make(*make.image), make(channels, channels, 3, 3)
    if make.is_gradient:
        return make(*x.shape), x, weight, [channels], *options, [True] * 3, 0
    return x, weight, make(channels), *options, 0


@sampler("ConvTbc(Backward)?")
def _time_batch_channel(make):
    shape = make.side, make.side // 36, 36
    return *[make(*shape)] * make.is_gradient, make(*shape), make(3, 36, 36), make(36), 1, 0


# Norms and losses

_EPSILON = 1e-3


@sampler(r"BatchNorm\w*")
def _batch_norm(make):
    x, gradient, channels = make(*make.image), make(*make.image), make.image[1]
    vectors, saved = make.positive(5, channels), make.positive(4, channels, dtype="float32")
    parts = make.positive(2, make.side // 9, channels, dtype="float32")
    return {
        "": (x, *vectors[:4], True, 0.25, _EPSILON),
        "Backward": (gradient, x, *vectors[:3], *saved[:2], True, _EPSILON, [True] * 3),
        "Stats": (x, _EPSILON),
        "Reduce": (x,),
        "Elemt": (x, *vectors[:4], _EPSILON),
        "ReduceBackward": (gradient, x, *vectors[:3], True, True, True),
        "ElemtBackward": (gradient, x, *vectors, make.of([x.size // channels], "int32")),
        "GatherStatsWithCounts": (
            x,
            *parts,
            *saved[:2],
            0.25,
            _EPSILON,
            make.of([4] * len(parts[0]), "float32"),
        ),
    }[make.name.removeprefix("BatchNorm")]


@sampler("(Fast)?LayerNorm(Backward)?")
def _layer_norm(make):
    x, vectors = make.matrix(), make(2, make.side)
    if make.is_gradient:
        saved = make.positive(2, make.side, 1, dtype="float32")
        return make.matrix(), x, [make.side], *saved, *vectors, [True] * 3
    return x, [make.side], *vectors, _EPSILON


@sampler("GroupNorm(Backward)?")
def _group_norm(make):
    x, (batch, channels, *lengths) = make(*make.image), make.image
    sizes = batch, channels, math.prod(lengths), 2
    if make.is_gradient:
        return make(*x.shape), x, *make.positive(2, batch, 2), make(channels), *sizes, [True] * 3
    return x, *make(2, channels), *sizes, _EPSILON


@sampler(r"NLLLoss\w*")
def _likelihood(make):
    shape = make.image if "2d" in make.name else (make.side, make.side)
    target = make.indices(shape[0], *shape[2:], below=shape[1])
    arguments = make(*shape), target, make.positive(shape[1]), 1, -100
    return (make(), *arguments, make.of(2.5)) if make.is_gradient else arguments


@sampler("MultilabelMarginLoss")
def _margins(make):
    """Four labels in each row."""
    return make.matrix(), np.where(np.arange(make.side) < 4, _elements(make), -1), 0


@sampler("CtcLoss(Backward)?")
def _ctc(make):
    steps, batch, labels = math.isqrt(32 * make.side), make.side // 36, math.isqrt(2 * make.side) // 2
    log_probs = make.of(widened(make(steps, batch, 32)).log_softmax(2))
    arguments = make(batch, labels, low=1, high=32, dtype="int64"), [steps] * batch, [labels] * batch
    if not make.is_gradient:
        return log_probs, *arguments, 0, False
    saved = ROWS["CtcLoss"].reference(widened(log_probs), widened(arguments[0]), *arguments[1:], 0, False)
    return make(batch), log_probs, *arguments, *map(make.of, saved), 0, False


# Products and linear algebra

_DEPTH = 256


def _factors(make, *batch):
    return make(*batch, make.side, _DEPTH), make(*batch, _DEPTH, make.side)


def _well_conditioned(make):
    """A symmetric, positive definite matrix with a third of the side."""
    x = make(make.side // 3, make.side // 3, low=-1, high=1, dtype="float64")
    return make.of(x @ x.T / len(x) + np.eye(len(x)))


sampler("Matmul|Mm", lambda make: (*_factors(make), 0))
sampler("BatchMatMul", lambda make: (*_factors(make, 2), 0))
sampler(
    "Addmm|Addbmm", lambda make: (make.matrix(), *_factors(make, *[2] * ("bmm" in make.name)), 2.0, 3.0, 0)
)
sampler("Baddbmm", lambda make: (make(2, make.side, make.side), *_factors(make, 2), 2.0, 3.0, 0))
sampler("Mv", lambda make: (make.matrix(), make(make.side), 0))
sampler("Addmv", lambda make: (make(make.side), make.matrix(), make(make.side), 2.0, 3.0, 0))
sampler("Dot", lambda make: tuple(make(2, make.side**2)))
sampler("Addr", lambda make: (make.matrix(), *make(2, make.side), 2.0, 3.0))
sampler("TransMatmulWeight", lambda make: (make.matrix(),))
sampler("Inverse|Slogdet", lambda make: (_well_conditioned(make),), power=3)
sampler("LinalgCholesky", lambda make: (_well_conditioned(make), False), power=3)
sampler("LinalgQr", lambda make: (_well_conditioned(make), 0), power=3)
sampler("Svd", lambda make: (_well_conditioned(make), False, True), power=3)
sampler("TriangularSolve", lambda make: (*[_well_conditioned(make)] * 2, False, False, False), power=3)

# Quantisation


def _codes(make, *shape):
    return make(*shape, low=-128, high=128, dtype="int8")


@sampler("WeightQuantBatchMatmulV.")
def _weight_quantised(make):
    operands = make(8, make.side), _codes(make, make.side, make.side), make(make.side)
    return *operands, *[None] * 4, 0, *[0] * make.name.endswith("3")


@sampler("QuantMatmulV5")
def _quantised(make):
    scales = make(2, make.side, low=0.001, high=0.01, dtype="float32")
    return (
        _codes(make, make.side, _DEPTH),
        _codes(make, _DEPTH, make.side),
        *scales,
        *[None] * 5,
        False,
        False,
        0,
    )


sampler("TransQuantParamV2", lambda make: tuple(make(2, make.side**2)))
sampler("ConvertWeightToINT4Pack", lambda make: (make.matrix(low=-8, high=8),))

# Attention and recurrence


@sampler(r"Flash\w+|FusedInfer\w+")
def _attention(make):
    """Four heads of 64 features, over half the side."""
    is_packed, length = "VarLen" in make.name or "Unpadding" in make.name, make.side // 2
    case = attention.tensors(make, "TND" if is_packed else "BNSD", 1, 4, 4, length, length, 64, 64)
    if "Infer" in make.name:
        lists = {name: [case[name]] for name in ("key", "value")}
        return attention.in_order(make.name, case | lists | {"numHeads": 4, "numKeyValueHeads": 4})
    case |= {"headNum": 4} | dict.fromkeys(["actualSeqQLen", "actualSeqKvLen"] * is_packed, (length,))
    case = attention.with_forward_results(make, make.name, case) if make.is_gradient else case
    return attention.in_order(make.name, case)


@sampler("ScaledMaskedSoftmax(Backward)?")
def _masked_softmax(make):
    scores = make(1 + make.is_gradient, 2, 2, make.side // 4, make.side, low=0, high=1)
    return *scores, make(2, 1, make.side // 4, make.side, dtype="bool"), 0.5, False


@sampler("RotaryPositionEmbedding(Grad)?")
def _rotary(make):
    shape = 1, make.side, make.side // 72, 72
    return make(*shape), *make(2, 1, make.side, 1, 72), *[make(*shape)] * make.is_gradient, 0


@sampler("ThnnFusedLstmCell(Backward)?")
def _lstm_cell(make):
    states = make(4, make.side, make.side // 4)
    if make.is_gradient:
        return *states, make.matrix(low=0, high=1), True
    return make.matrix(), make.matrix(), states[0], *make(2, make.side)


@sampler("LSTM|LstmBackward")
def _lstm(make):
    """One layer of 64 units."""
    steps, batch, width = make.side // 18, make.side // 36, 64
    params = [make(4 * width, *shape, low=-0.1, high=0.1) for shape in [[width], [width], [], []]]
    x, states = make(steps, batch, width), list(make(2, 1, batch, width, low=-1, high=1))
    options = None, True, 1, 0.0, True, False, False
    if not make.is_gradient:
        return x, params, states, *options
    results = ROWS["LSTM"].reference(widened(x), [*map(widened, params)], [*map(widened, states)], *options)
    saved = ([*map(make.of, members)] for members in results[3:])
    return x, states, params, make(*x.shape), *make(2, 1, batch, width), *saved, *options, None


sampler("TransformBiasRescaleQkv", lambda make: (make(1, make.side, make.side), make(make.side), 2))
