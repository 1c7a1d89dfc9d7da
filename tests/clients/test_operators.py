"""torch_npu's own fused operators, a chip's refusals, and a part of PyTorch's operator database."""

import subprocess
import sys

import pytest
import torch
import torch_npu
from support.processes import TESTS
from torch.nn import functional
from torch.nn.utils import rnn


def normal(*shape):
    return torch.randn(shape, generator=torch.Generator().manual_seed(sum(shape) + len(shape)))


def attention(query, key, value):
    return (query @ key.mT / query.shape[-1] ** 0.5).softmax(-1) @ value


def rotated(x, cos, sin):
    first, second = x.chunk(2, -1)
    return x * cos + torch.cat([-second, first], -1) * sin


WITH_GRADIENTS = {
    "rms_norm": (
        lambda x, gamma: torch_npu.npu_rms_norm(x, gamma, 1e-5)[0],
        lambda x, gamma: functional.rms_norm(x, gamma.shape, gamma, 1e-5),
        [(2, 5, 96), (96,)],
    ),
    "swiglu": (torch_npu.npu_swiglu, lambda x: functional.silu(x[:, :40]) * x[:, 40:], [(7, 80)]),
    "rotary_mul": (torch_npu.npu_rotary_mul, rotated, [(2, 5, 3, 64), (1, 5, 1, 64), (1, 5, 1, 64)]),
    "fusion_attention": (
        lambda *operands: torch_npu.npu_fusion_attention(*operands, 3, "BNSD", scale=32**-0.5)[0],
        attention,
        [(2, 3, 20, 32), (2, 3, 33, 32), (2, 3, 33, 32)],
    ),
}


@pytest.mark.parametrize("name", WITH_GRADIENTS)
def test_fused_operators_and_their_gradients(name):
    fused, reference, shapes = WITH_GRADIENTS[name]

    def results(function, move):
        inputs = [move(normal(*shape) + number / 4).requires_grad_() for number, shape in enumerate(shapes)]
        output = function(*inputs)
        gradients = torch.autograd.grad(output, inputs, move(normal(*output.shape).flip(-1)))
        return [each.detach().cpu().double() for each in (output, *gradients)]

    torch.testing.assert_close(
        results(fused, lambda x: x.npu()), results(reference, torch.Tensor.double), rtol=1e-5, atol=1e-5
    )


def test_fused_operators_for_inference():
    x, y, gamma = normal(6, 96), normal(96, 6).T, normal(96)
    normed, _, total = torch_npu.npu_add_rms_norm(x.npu(), y.npu(), gamma.npu(), 1e-5)
    torch.testing.assert_close(
        (normed.cpu(), total.cpu()), (functional.rms_norm(x + y, [96], gamma, 1e-5), x + y)
    )
    operands = [
        each.half() for each in (normal(1, 4, 1, 64), normal(1, 4, 50, 64), normal(1, 4, 50, 64).flip(2))
    ]
    options = {"num_heads": 4, "input_layout": "BNSD", "scale": 0.125}
    got = torch_npu.npu_fused_infer_attention_score(*(each.npu() for each in operands), **options)[0]
    torch.testing.assert_close(
        got.cpu(), attention(*(each.double() for each in operands)).half(), rtol=2e-3, atol=1e-3
    )


def test_quantised_products():
    x, weight, scale = (
        normal(5, 64).half(),
        (normal(64, 32) * 30).to(torch.int8),
        normal(32).abs() / 50 + 0.01,
    )
    codes, row_scales = torch_npu.npu_dynamic_quant(x.npu())
    torch.testing.assert_close(row_scales.cpu(), x.float().abs().amax(1) / 127)
    assert (codes.cpu() - x.float() / row_scales.cpu()[:, None]).abs().max() <= 0.5 + 1e-4
    options = {"pertoken_scale": row_scales, "output_dtype": torch.float16}
    got = torch_npu.npu_quant_matmul(codes, weight.npu(), scale.npu(), **options)
    exact = codes.cpu().double() @ weight.double() * scale * row_scales.cpu()[:, None]
    torch.testing.assert_close(got.cpu(), exact.half())
    got = torch_npu.npu_weight_quant_batchmatmul(x.npu(), weight.npu(), scale.half().npu())
    exact = x.double() @ weight.double() * scale.half()
    torch.testing.assert_close(got.cpu().double(), exact, rtol=0, atol=2.0**-10 * float(exact.abs().max()))


def test_refusals_and_slow_steps_are_those_in_a_910b_s_logs(run):
    code = """
import torch, torch_npu
for call in (
    lambda: torch.ones(2, dtype=torch.float64).npu().expm1(),
    lambda: torch.ones(2, dtype=torch.complex64).npu()[torch.tensor([1]).npu()],
):
    try:
        call()
    except RuntimeError as error:
        print(error)
torch.tensor([3, 1, 2]).npu().argsort()
"""
    done = run(code, "--chip", "910B")
    assert (
        "Expm1 on 910B: self is float64; expected one of float16, bfloat16, float32, int64, bool." in done.out
    )
    assert "Index on 910B: self is complex64" in done.out
    assert ["Sort int64" in each["message"] for each in done.report["slow_steps"]] == [True]


def test_a_part_of_the_operator_database():
    options = [
        "--part",
        "60",
        "--samples",
        "4",
        "--dtype",
        "float32",
        "bfloat16",
        "--mode",
        "strided",
        "gradients",
    ]
    command = [sys.executable, TESTS.parent / "tools/op_db.py", *options]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout + done.stderr
    assert " agrees" in done.stdout


@pytest.mark.filterwarnings("ignore:Cannot create tensor with internal format")
def test_an_lstm_trains_and_infers():
    def results(device):
        torch.manual_seed(0)
        lstm, x = torch.nn.LSTM(7, 6).to(device), normal(5, 3, 7).to(device).requires_grad_()
        output, states = lstm(x)
        loss = output.square().sum() + sum(states).sum()
        gradients = torch.autograd.grad(loss, [x, *lstm.parameters()])
        return [each.detach().cpu() for each in (output, *states, *gradients, lstm.eval()(x)[0])]

    torch.testing.assert_close(results("npu"), results("cpu"), rtol=1e-5, atol=1e-5)


@pytest.mark.filterwarnings("ignore:Cannot create tensor with internal format")
def test_an_lstm_infers_on_packed_sequences_and_cann_refuses_their_gradient():
    def results(device):
        torch.manual_seed(0)
        output, states = torch.nn.LSTM(7, 6).to(device)(
            rnn.pack_padded_sequence(normal(5, 3, 7).to(device), [5, 3, 2])
        )
        return [rnn.pad_packed_sequence(output)[0], *states]

    on_npu = results("npu")
    torch.testing.assert_close([each.cpu() for each in on_npu], results("cpu"), rtol=1e-5, atol=1e-5)
    with pytest.raises(RuntimeError, match="dy has shape"):  # torch_npu passes three dims, and CANN takes two
        on_npu[0].sum().backward()


def test_batch_norm_without_running_statistics_mixes_two_meanings_of_save_invstd():
    """torch_npu runs this overload on the CPU, which saves 1 / std, and its gradient as a chip's operator."""
    x, gradient = normal(2, 4, 3, 5)

    def gradient_of(function, device):
        leaf = x.to(device).requires_grad_()
        return torch.autograd.grad(function(leaf)[0], leaf, gradient.to(device))[0].cpu()

    def native(leaf):
        return torch.native_batch_norm(leaf, None, None, None, None, True, 0.1, 1e-5)

    def legit(leaf):
        return torch.ops.aten._native_batch_norm_legit(leaf, None, None, True, 0.1, 1e-5)

    torch.testing.assert_close(gradient_of(native, "npu"), gradient_of(native, "cpu"))
    _, mean, saved = native(x.detach())
    if "950" not in torch.npu.get_device_name():  # which takes it for the variance
        saved = (saved + 1e-5).rsqrt()
    statistics = None, None, None, mean, saved, True, 1e-5, [True, False, False]
    expected = torch.ops.aten.native_batch_norm_backward(gradient, x.detach(), *statistics)[0]
    torch.testing.assert_close(gradient_of(legit, "npu"), expected)


def test_a_spectrogram():
    def spectrogram(device):
        window = torch.hann_window(400).to(device)
        return torch.stft(normal(2, 4000).to(device), 400, 160, window=window, return_complex=True).cpu()

    torch.testing.assert_close(spectrogram("npu"), spectrogram("cpu"), rtol=1e-5, atol=1e-4)
