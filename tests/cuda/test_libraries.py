"""The real PyTorch, CuPy and JAX, on a real GPU."""

import os

import numpy as np
import pytest
from support.gpu.machine import has_gpu

import softcann as sc

pytestmark = pytest.mark.skipif(not has_gpu(), reason="needs an NVIDIA GPU")

VALUES = np.random.default_rng(0).normal(size=(512, 384)).astype(np.float32)
HALVES = VALUES.T.astype(np.float16)


@pytest.fixture
def torch():
    torch = pytest.importorskip("torch")
    if not torch.cuda.is_available():
        pytest.skip("needs PyTorch's CUDA build")
    return torch


def test_torch_on_its_default_stream(torch):
    x = torch.from_numpy(VALUES).cuda()
    y = sc.cast(x.T, "float16")
    result = y.torch()
    assert (sc.tensor(x).address, result.data_ptr(), result.device) == (x.data_ptr(), y.address, x.device)
    assert np.array_equal(result.cpu().numpy(), HALVES)
    codes = torch.from_dlpack(sc.cast(x, "float8_e4m3fn"))
    assert torch.equal(codes.view(torch.uint8), x.to(torch.float8_e4m3fn).view(torch.uint8))
    assert sc.cast(x[:0], "int8").torch().shape == (0, 384)


def test_torch_on_a_busy_stream(torch):
    with torch.cuda.stream(torch.cuda.Stream()):
        x, out = torch.zeros((2, 1 << 26), device="cuda")
        for step in range(1, 4):
            for _ in range(50):
                x += 0.25
            sc.ceil(x, out=out)
            total = out + sc.cast(x, "float64").torch()
            assert total.unique().tolist() == [np.ceil(12.5 * step) + 12.5 * step]


def test_cupy_on_a_stream_of_its_own():
    cupy = pytest.importorskip("cupy")
    with cupy.cuda.Stream(non_blocking=True):
        x, out = cupy.asarray(VALUES / 2) * 2, cupy.empty(HALVES.shape, cupy.float16)
        assert sc.tensor(x).address == x.data.ptr
        assert np.array_equal(sc.cast(x.T, "float16", out=out).get(), HALVES)
        assert np.array_equal(cupy.from_dlpack(sc.cast(x.T, "float16")).get(), HALVES)


def test_jax():
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    jax = pytest.importorskip("jax")
    if jax.default_backend() != "gpu":
        pytest.skip("needs JAX's CUDA plugin")
    x = jax.numpy.asarray(VALUES / 2) * 2
    assert sc.tensor(x).address == x.unsafe_buffer_pointer()
    assert np.array_equal(jax.numpy.from_dlpack(sc.cast(sc.tensor(x).T, "float16")), HALVES)
