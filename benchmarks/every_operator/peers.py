"""PyTorch's counterpart of each operator, in the operator's own dtype.

Most references of the test table are one call of PyTorch's, with some conversions around it. That call is
recorded and replayed; for a gradient it is the backward pass alone. A reference that takes several calls
would flatter softcann, so its operator has a function here, or else no counterpart.
"""

import re
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from support import attention
from support.rows import over_tensors
from torch.nn import functional
from torch.overrides import TorchFunctionMode

aten = torch.ops.aten

# Calls that only inspect or prepare a tensor.
_INCIDENTAL = re.compile(r"__get__|__len__|double|to|is_\w+|requires_grad_|new_empty|item|dim|size|numel")


class Peer(NamedTuple):
    call: Callable[[], object]
    reset: Callable[[], object]


class _Recorder(TorchFunctionMode):
    """Lists the calls that a reference makes, and keeps it from widening its tensors."""

    def __init__(self, dtype):
        super().__init__()
        self.dtype, self.calls = dtype, []

    def __torch_function__(self, function, types, args=(), kwargs=None):
        if function is torch.Tensor.double:
            return args[0] if args[0].is_floating_point() else args[0].float()
        call = partial(function, *args, **kwargs or {})
        if call.keywords.get("dtype") is torch.float64:
            call = partial(call, dtype=self.dtype)
        if function is torch.autograd.grad:
            self.calls = [call := partial(call, retain_graph=True)]
        elif not _INCIDENTAL.fullmatch(function.__name__):
            self.calls.append(call)
        return call()


def _recorded(reference, dtype, arguments):
    with _Recorder(getattr(torch, dtype)) as recorder:
        reference(*arguments)
    return recorder.calls[0] if len(recorder.calls) == 1 else None


def _foreach(name, *arguments):
    """PyTorch's function for lists, which takes its scalars as numbers."""
    operation = re.sub("Scalar.*|List.*|Inplace", "", name.removeprefix("Foreach")).lower()
    arguments = [each.tolist() if isinstance(each, torch.Tensor) else each for each in arguments]
    if operation in ("add", "sub") and len(arguments) == 3:
        return partial(getattr(torch, f"_foreach_{operation}"), *arguments[:2], alpha=arguments[2])
    return partial(
        getattr(torch, "_foreach_zero_" if operation == "zero" else f"_foreach_{operation}"), *arguments
    )


def _attention(name, *arguments):
    call = attention.by_name(name, arguments)
    operands = [call[each][0] if "Infer" in name else call[each] for each in ("key", "value")]
    layout, is_gradient = call["inputLayout"], "Grad" in name
    leaves = [attention.as_bnsd(x, layout, 0).requires_grad_(is_gradient) for x in (call["query"], *operands)]
    forward = partial(functional.scaled_dot_product_attention, *leaves, scale=call["scaleValue"])
    if not is_gradient:
        return forward
    gradient = attention.as_bnsd(call["dy"], layout, 0)
    return partial(torch.autograd.grad, forward(), leaves, gradient, retain_graph=True)


def _reduction(function):
    return lambda x, dims, correction, keep: function(x, dims, correction=correction, keepdim=keep)


def _weighted(function):
    return lambda addend, x, y, beta, alpha, _: function(addend, x, y, beta=beta, alpha=alpha)


def _scaled(function):
    return lambda x, y, alpha: function(x, y, alpha=alpha)


def _leading(function, count):
    return lambda *arguments: function(*arguments[:count])


def _adamw(weight, mean, variance, _, gradient, step, rate, beta1, beta2, decay, eps, *__):
    options = {"lr": rate, "beta1": beta1, "beta2": beta2, "weight_decay": decay, "eps": eps}
    lists = [weight], [gradient], [mean], [variance], [], [step[0]]
    torch._fused_adamw_(*lists, **options, amsgrad=False, maximize=False)


def _sgd(weights, gradients, velocities, scale, decay, momentum, rate, dampening, *_):
    options = {"weight_decay": decay, "momentum": momentum, "lr": rate, "dampening": dampening}
    flags = dict.fromkeys(["nesterov", "maximize", "is_first_step"], False)
    torch._fused_sgd_(weights, gradients, velocities, **options, **flags, grad_scale=scale[0])


# By the operator's name without "Inplace". Each function takes the operator's arguments.
_FUNCTIONS = {
    "Add": _scaled(torch.add),
    "Adds": _scaled(torch.add),
    "AddV3": _scaled(torch.add),
    "Sub": _scaled(torch.sub),
    "Subs": _scaled(torch.sub),
    "Rsub": _scaled(torch.rsub),
    "Rsubs": _scaled(torch.rsub),
    "AddRelu": _scaled(torch._add_relu),
    "Addcdiv": lambda *arguments: torch.addcdiv(*arguments[:3], value=arguments[3]),
    "Addcmul": lambda *arguments: torch.addcmul(*arguments[:3], value=arguments[3]),
    "Addbmm": _weighted(torch.addbmm),
    "Addmm": _weighted(torch.addmm),
    "Addmv": _weighted(torch.addmv),
    "Baddbmm": _weighted(torch.baddbmm),
    "Aminmax": lambda x, dims, keep: x.aminmax(dim=dims[0], keepdim=keep),
    "AminmaxAll": torch.aminmax,
    "AminmaxDim": lambda x, dim, keep: x.aminmax(dim=dim, keepdim=keep),
    "AmpUpdateScale": torch._amp_update_scale_,
    "ApplyAdamWV2": _adamw,
    "BatchNormElemt": lambda x, weight, bias, *saved: functional.batch_norm(x, *saved[:2], weight, bias),
    "Bernoulli": _leading(torch.Tensor.bernoulli_, 2),
    "BernoulliTensor": _leading(torch.Tensor.bernoulli_, 2),
    "Cast": lambda x, dtype: x.to(getattr(torch, dtype), copy=True),
    "Copy": torch.Tensor.copy_,
    "CtcLoss": torch._ctc_loss,
    "CtcLossBackward": aten._ctc_loss_backward,
    "DropoutV3": lambda x, _, p, *__: torch.native_dropout(x, p, True),
    "Embedding": torch.embedding,
    "EmbeddingBag": aten._embedding_bag,
    "Equal": torch.equal,
    "Expand": torch.expand_copy,
    "FakeQuantPerChannelAffineCachemask": aten.fake_quantize_per_channel_affine_cachemask,
    "FillScalar": torch.Tensor.fill_,
    "FillTensor": torch.Tensor.fill_,
    "ForeachCopy": lambda members: [each.clone() for each in members],
    "ForeachNonFiniteCheckAndUnscale": torch._amp_foreach_non_finite_check_and_unscale_,
    "Frac": torch.frac,
    "FusedSgd": _sgd,
    "GatherV2": torch.index_select,
    "Gelu": partial(functional.gelu, approximate="tanh"),
    "GeluV2": _leading(functional.gelu, 1),
    "HardsigmoidBackward": aten.hardsigmoid_backward,
    "HardswishBackward": aten.hardswish_backward,
    "HardswishBackwardV2": aten.hardswish_backward,
    "IndexAdd": lambda *arguments: torch.index_add(*arguments[:4], alpha=arguments[4]),
    "IndexFillTensor": lambda x, dim, index, value: x.index_fill(dim, torch.tensor(index), value),
    "IndexPutImpl": _leading(torch.index_put_, 4),
    "KlDiv": _leading(torch.kl_div, 3),
    "Kthvalue": torch.kthvalue,
    "LSTM": lambda x, params, states, _, *options: torch.lstm(x, states, params, *options),
    "MaskedScatter": torch.Tensor.masked_scatter_,
    "MaskedSelect": torch.masked_select,
    "MaxPool": lambda x, kernel, stride, _, pads, *__: functional.max_pool2d(x, kernel, stride, pads[:2]),
    "MaxPool2dWithMask": functional.max_pool2d_with_indices,
    "Multinomial": _leading(torch.multinomial, 3),
    "NLLLoss": aten.nll_loss_forward,
    "NLLLoss2d": aten.nll_loss2d_forward,
    "Normal": _leading(torch.Tensor.normal_, 3),
    "NormalFloatTensor": _leading(torch.normal, 2),
    "NormalTensorFloat": _leading(torch.normal, 2),
    "NormalTensorTensor": _leading(torch.normal, 2),
    "One": lambda x: x.fill_(1),
    "OneHot": _leading(functional.one_hot, 2),
    "Permute": lambda x, dims: x.permute(dims).contiguous(),
    "Polar": torch.polar,
    "RReluWithNoise": _leading(aten.rrelu_with_noise, 5),
    "Random": _leading(torch.Tensor.random_, 3),
    "RandomWithoutFromTo": _leading(torch.Tensor.random_, 1),
    "Randperm": _leading(torch.randperm, 1),
    "Real": torch.clone,
    "Reciprocal": torch.reciprocal,
    "RmsNorm": lambda x, gamma, epsilon: torch.rms_norm(x, gamma.shape, gamma, epsilon),
    "SimThreadExponential": lambda x, _, rate, *__: x.exponential_(rate),
    "Slice": torch.slice_copy,
    "SplitWithSize": torch.split_with_sizes_copy,
    "Std": _reduction(torch.std),
    "StdMeanCorrection": _reduction(torch.std_mean),
    "Stft": lambda x, window, *sizes: torch.stft(x, *sizes[:3], window, center=False, return_complex=True),
    "Topk": torch.topk,
    "Trace": torch.trace,
    "TriangularSolve": lambda right, matrix, upper, *_: torch.linalg.solve_triangular(
        matrix, right, upper=upper
    ),
    "Uniform": _leading(torch.Tensor.uniform_, 3),
    "UniqueConsecutive": _leading(torch.unique_consecutive, 3),
    "VarCorrection": _reduction(torch.var),
    "VarMean": _reduction(torch.var_mean),
}
# These have references of one call or one backward pass, which is not PyTorch's form of the operator.
_WITHOUT = re.compile(
    r"DropoutGenMask.*|FastGeluBackward|ForeachRoundOff.*|NormalFloatFloat|Rotary.*|SwiGluGrad|Thnn.*"
)


def _as_torch(array):
    is_foreign = array.dtype.name == "bfloat16"
    tensor = torch.from_numpy(np.array(array.view(np.int16) if is_foreign else array))
    return tensor.view(torch.bfloat16) if is_foreign else tensor


def _in_place(call):
    """The in-place form of a recorded call, if PyTorch has one."""
    method = getattr(torch.Tensor, f"{call.func.__name__}_", None)
    return partial(method, *call.args, **call.keywords) if method else call


def _call(row, dtype, arguments):
    name = row.name.removeprefix("Inplace")
    if _WITHOUT.fullmatch(name):
        return None
    if name in _FUNCTIONS:
        return partial(_FUNCTIONS[name], *arguments)
    if name.startswith("Foreach"):
        return _foreach(name, *arguments)
    if name.startswith(("Flash", "FusedInfer")):
        return _attention(name, *arguments)
    call = _recorded(row.reference, dtype, arguments)
    return _in_place(call) if call and name != row.name else call


def peer_of(row, dtype, arguments):
    """PyTorch's call for a sample, or None if it has no such operator, or none for this dtype."""
    tensors = [over_tensors(_as_torch, each) for each in arguments]
    updated = tensors[0] if row.name.startswith("Inplace") else torch.empty(0)
    try:
        if call := _call(row, dtype, tensors):
            peer = Peer(
                call, partial(updated.copy_, _as_torch(arguments[0])) if updated.numel() else _nothing
            )
            peer.call()
            return peer
    except RuntimeError:
        if dtype == "float32":  # which PyTorch always takes, so the fault is here
            raise
    return None


def _nothing():
    pass
