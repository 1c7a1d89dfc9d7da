"""What a product does as it packs: reading a convolution's windows, and rounding to HF32.

Operands hold whole numbers, so that every sum is exact.
"""

import numpy as np
import pytest
import torch

import softcann as sc
from softcann import aclnn


def whole_numbers(shape, dtype="float32", most=3):
    values = np.random.default_rng(shape).integers(-most, most + 1, shape)
    return torch.from_numpy(values).to(getattr(torch, dtype))


def convolved(x, weight, bias, padding, dilation, groups, cube_math_type=0):
    out, ones = x.new_empty((len(x), len(weight), *x.shape[2:])), [1] * len(dilation)
    arguments = x, weight, bias, ones, padding, dilation, False, [0], groups, out, cube_math_type
    size, executor = aclnn.aclnnConvolutionGetWorkspaceSize(*arguments)
    assert "_taps" in str(executor)
    aclnn.aclnnConvolution(bytearray(size), size, executor, None)
    return out


@pytest.mark.parametrize(
    ("dtype", "lengths", "kernel", "dilation", "groups"),
    [
        ("float32", (23, 29), (3, 3), (1, 1), 1),
        ("bfloat16", (23, 29), (3, 5), (2, 1), 2),
        ("float32", (17, 16), (3, 3), (1, 1), 2),
        ("float16", (700,), (7,), (3,), 1),
        ("float32", (7, 9, 11), (3, 1, 3), (1, 1, 2), 2),
    ],
)
def test_a_convolution_that_keeps_its_size(dtype, lengths, kernel, dilation, groups):
    x = whole_numbers((2, 8, *lengths), dtype).flip(0).transpose(0, 1).contiguous().transpose(0, 1)
    weight, bias = whole_numbers((10, 8 // groups, *kernel), dtype), whole_numbers((10,), dtype)
    padding = [size // 2 * apart for size, apart in zip(kernel, dilation, strict=True)]
    options = [1] * len(kernel), padding, dilation, False, [0] * len(kernel), groups
    wanted = torch.convolution(x.double(), weight.double(), bias.double(), *options).to(x.dtype)
    assert torch.equal(convolved(x, weight, bias, padding, dilation, groups), wanted)


def test_uneven_padding_channels_last_and_a_nan_that_stays_in_its_windows():
    x = whole_numbers((1, 4, 30, 30)).contiguous(memory_format=torch.channels_last)
    x[0, 0, 5, -1] = torch.nan  # in memory, it borders on the next row's first pixel
    weight = whole_numbers((3, 4, 2, 3))
    wanted = torch.conv2d(torch.nn.functional.pad(x.double(), (2, 0, 0, 1)), weight.double()).float()
    torch.testing.assert_close(
        convolved(x, weight, None, [0, 1, 2, 0], [1, 1], 1), wanted, rtol=0, atol=0, equal_nan=True
    )


def in_hf32(x):
    """910B's 12 significant bits, ties to even."""
    fraction, exponent = np.frexp(x.double().numpy())
    return torch.from_numpy(np.ldexp(np.rint(fraction * 2**12), exponent - 12))


@pytest.mark.parametrize("rows", [1, 3, 40])
@pytest.mark.parametrize("is_transposed", [False, True])
@pytest.mark.parametrize("long_side", [0, 1])
def test_every_product_kernel_rounds_both_operands_to_hf32(rows, is_transposed, long_side):
    left = whole_numbers((rows, 48), most=3 if long_side else 30000)
    right = whole_numbers((48, 37), most=30000 if long_side else 3)
    right = right.T.contiguous().T if is_transposed else right
    with sc.use_chip("910B"):
        got = sc.matmul(left, right).torch()
    assert torch.equal(got.double(), in_hf32(left) @ in_hf32(right))
    assert not torch.equal(got, left @ right)


def test_windows_are_rounded_to_hf32():
    x, weight = whole_numbers((1, 4, 25, 25), most=30000), whole_numbers((5, 4, 3, 3))
    with sc.use_chip("910B"):
        got = convolved(x, weight, None, [1, 1], [1, 1], 1, cube_math_type=3)
    assert torch.equal(got.double(), torch.conv2d(in_hf32(x), weight.double(), padding=1))
