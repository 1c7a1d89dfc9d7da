"""Judging one entry of PyTorch's operator database against the CPU. tools/op_db.py runs this."""

import contextlib
import faulthandler
import re

import torch
import torch_npu  # noqa: F401
from torch.testing._internal.common_methods_invocations import op_db
from torch.utils._pytree import tree_leaves, tree_map

HANG_SECONDS = 600
# An element may differ by this share of itself plus this share of the largest (or of 1), which sums need.
TOLERANCES = {torch.float16: 4e-3, torch.bfloat16: 3e-2, torch.complex32: 4e-3}
TOLERANCE = 2e-5
# From the best verdict to the worst. An entry is "unsupported" only if all of its samples are.
_ORDER = ("unsupported", "agrees", "refused", "missing", "differs", "crashes")

torch.npu.conv.allow_hf32 = False  # by default a chip rounds a convolution's operands to about 11 bits


def entries():
    return {".".join(filter(None, [entry.name, entry.variant_test_name])): entry for entry in op_db}


def moved(value, device, mode, dtype=None):
    """A sample's argument as a new leaf on a device, where `dtype` replaces that of narrower floats."""
    if not isinstance(value, torch.Tensor):
        return device if isinstance(value, str | torch.device) and str(value) == "cpu" else value
    plain = value.detach()
    plain = (
        plain.to(dtype) if dtype and plain.is_floating_point() and plain.itemsize < dtype.itemsize else plain
    )
    if mode == "strided" and plain.layout is torch.strided:
        return torch.stack([plain, plain], -1).to(device)[..., 0]
    return plain.to(device, copy=True).requires_grad_(value.requires_grad)


def results_of(entry, sample, device, mode, dtype=None):
    first, args, kwargs = tree_map(
        lambda each: moved(each, device, mode, dtype), (sample.input, sample.args, sample.kwargs)
    )
    torch.manual_seed(0)
    results = entry(first, *args, **kwargs)
    if mode == "gradients":
        inputs = [
            each for each in tree_leaves((first, args, kwargs)) if getattr(each, "requires_grad", False)
        ]
        outputs = [
            each
            for each in tree_leaves(sample.output_process_fn_grad(results))
            if getattr(each, "requires_grad", False)
        ]
        random = torch.Generator().manual_seed(0)
        weights = [
            torch.randn(each.shape, generator=random).to(each.dtype).to(each.device) for each in outputs
        ]
        results = torch.autograd.grad(outputs, inputs, weights, allow_unused=True) if outputs else ()
    return [each.detach().cpu() if isinstance(each, torch.Tensor) else each for each in tree_leaves(results)]


def difference(got, wanted, tolerance, compares_dtypes=True):
    """A description of the first difference between two lists of results, or None."""
    if len(got) != len(wanted):
        return f"{len(got)} results for {len(wanted)}"
    for mine, theirs in zip(got, wanted, strict=True):
        if isinstance(theirs, float | complex):
            mine, theirs = torch.tensor(mine), torch.tensor(theirs)
        if not (isinstance(theirs, torch.Tensor) and isinstance(mine, torch.Tensor)):
            if mine is not theirs and (
                isinstance(mine, torch.Tensor) or isinstance(theirs, torch.Tensor) or mine != theirs
            ):
                return f"{mine!r} for {theirs!r}"[:100]
            continue
        share = max(tolerance, TOLERANCES.get(theirs.dtype, 0))
        is_inexact = theirs.is_floating_point() or theirs.is_complex()
        try:
            sizes = theirs.to_dense().resolve_conj().to(torch.complex128).abs().nan_to_num(0, 0, 0)
            largest = float(sizes.max()) if sizes.numel() else 0
            bounds = (
                {"rtol": share, "atol": share * max(1, largest)} if is_inexact else {"rtol": 0, "atol": 0}
            )
            torch.testing.assert_close(mine, theirs, equal_nan=True, check_dtype=compares_dtypes, **bounds)
        except AssertionError as error:
            return " ".join(str(error).split())[:220]
    return None


def classified(error):
    """An exception on the device, as a verdict and its detail."""
    text = " ".join(str(error).split())
    if found := re.search(r"acl\w+(?= or acl\w+ not in)|older.{0,80}|aclop\w+.{0,120}", text):
        return "missing", found[0]
    if found := re.search(r"(?:EZ1001\): |aclnn\w+: )(.*?\[ACL\w+, \d+\])", text):
        return "refused", found[1][:300]
    return ("crashes" if re.search(r"call acl\w+ failed", text) else "unsupported"), text[:300]


def judge_sample(entry, sample, dtype, mode):
    try:
        wanted = results_of(entry, sample, "cpu", mode)
    except Exception:  # the sample needs what a copy loses, or the CPU has no such gradient
        return None
    try:
        got = results_of(entry, sample, "npu", mode)
    except Exception as error:
        return classified(error)
    tolerance = TOLERANCES.get(dtype, TOLERANCE)
    found = difference(got, wanted, tolerance)
    if found and dtype.is_floating_point and "dtype" not in found:
        # The CPU rounds at other steps, so agreeing with its result in a wider dtype is as good.
        wider = torch.float32 if dtype in TOLERANCES else torch.float64
        with contextlib.suppress(RuntimeError):
            found = difference(got, results_of(entry, sample, "cpu", mode, wider), tolerance, False) and found
    return ("differs", f"{found} on {sample.summary()[:260]}") if found else ("agrees", "")


def falls_back(entry, sample, mode):
    """Whether torch_npu computes part of a sample on the CPU. Its warning comes only once, so profile."""
    with torch.autograd.profiler_legacy.profile() as profile, contextlib.suppress(Exception):
        results_of(entry, sample, "npu", mode)
    return any(event.name == "aten::_to_cpu" for event in profile.function_events)


def judge(entry, dtype_name, mode, most_samples):
    """A function that gives the entry's verdict, or None if the CPU has nothing to compare it with."""
    dtype = getattr(torch, dtype_name)
    is_differentiable = entry.supports_autograd and dtype in entry.supported_backward_dtypes("cpu")
    if dtype not in entry.supported_dtypes("cpu") or (mode == "gradients" and not is_differentiable):
        return None

    def run():
        faulthandler.dump_traceback_later(HANG_SECONDS, exit=True)
        torch.manual_seed(0)
        samples = list(entry.sample_inputs("cpu", dtype, requires_grad=mode == "gradients"))
        samples = [each for each in samples if not each.kwargs.get("dropout_p")]  # which are random
        samples = samples[:: -(-len(samples) // most_samples)] if most_samples and samples else samples
        is_fallback = bool(samples) and falls_back(entry, samples[0], mode)
        found = [each for sample in samples if (each := judge_sample(entry, sample, dtype, mode))]
        verdict, detail = max(
            found, key=lambda each: _ORDER.index(each[0]), default=("unsupported", "no sample runs")
        )
        count = sum(each[0] == verdict for each in found)
        faulthandler.cancel_dump_traceback_later()
        if verdict == "agrees":
            return {
                "verdict": "fallback" if is_fallback else verdict,
                "detail": f"{count} of {len(found)} samples",
            }
        return {"verdict": verdict, "detail": f"{count} of {len(found)} samples: {detail}"}

    return run
