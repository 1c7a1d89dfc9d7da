"""Time softcann on an NVIDIA GPU, beside PyTorch eager, torch.compile and a device copy.

It needs only softcann[cuda] and PyTorch's CUDA build. Each result is first compared with the CPU's.
"""

import argparse
import statistics
from importlib.util import find_spec
from typing import NamedTuple

import numpy as np

import softcann as sc


class Case(NamedTuple):
    operator: str
    source: str
    target: str
    is_transposed: bool = False

    @property
    def name(self):
        dtypes = "->".join(dict.fromkeys((self.source, self.target)))
        return f"{self.operator} {dtypes}{' transposed' * self.is_transposed}"

    def run(self, x, out=None):
        x = x.T if self.is_transposed else x
        return sc.cast(x, self.target, out=out) if self.operator == "cast" else sc.ceil(x, out=out)


def _casts(pairs, is_transposed=False):
    return [Case("cast", *pair.split(">"), is_transposed) for pair in pairs.split()]


CASES = [
    *_casts("float32>float16 float32>bfloat16 bfloat16>float32 float32>int32"),
    Case("ceil", "float32", "float32"),
    *_casts("float32>float8_e4m3fn bfloat16>float8_e4m3fn float8_e4m3fn>bfloat16"),
    *_casts("float32>hifloat8 bfloat16>hifloat8 hifloat8>bfloat16 hifloat8>float32"),
    *_casts("float32>float4_e2m1 bfloat16>float4_e2m1 float4_e2m1>bfloat16"),
    *_casts("float32>float16 bfloat16>float32 bfloat16>float8_e4m3fn bfloat16>hifloat8", is_transposed=True),
]
_CONTENDERS = ("softcann out=", "softcann", "eager", "compiled")
_CARRIED_AS_BYTES = ("hifloat8", "float4_e2m1")  # PyTorch does not convert these
_FLOAT4_TIES = (0.25, 0.75, 1.25, 1.75, 2.5, 3.5, 5.0)


def torch_form(torch, case, device):
    """The case in PyTorch. Where that has no cast, a table or a few comparisons stand in for one."""

    def table(source, target):
        codes = np.arange(
            2 ** getattr(sc, source).bits, dtype=np.uint16 if source == "bfloat16" else np.uint8
        )
        return to_torch(torch, sc.cast(sc.tensor(codes).view(source), target), device)

    def to_float4(x):
        size = x.abs()
        codes = sum(
            (size >= tie if odd % 2 else size > tie).to(torch.uint8) for odd, tie in enumerate(_FLOAT4_TIES)
        )
        codes = codes | x.signbit().to(torch.uint8) << 3
        return codes[:, ::2] | codes[:, 1::2] << 4

    def to_hifloat8(x):
        top = x.view(torch.int32) >> 16 if x.dtype == torch.float32 else x.view(torch.int16).int()
        return entries[top & 0xFFFF]

    def from_bytes(x):
        if case.source == "float4_e2m1":
            x = torch.stack([x & 15, x >> 4], -1).flatten(1)
        return entries[x.int()]

    def plain(x):
        return x.to(getattr(torch, case.target), memory_format=torch.contiguous_format)

    convert = torch.ceil if case.operator == "ceil" else to_float4 if case.target == "float4_e2m1" else plain
    if case.target == "hifloat8":
        entries, convert = table("bfloat16", "hifloat8"), to_hifloat8
    elif case.source in _CARRIED_AS_BYTES:
        entries, convert = table(case.source, case.target)[:: 1 + (case.source == "float4_e2m1")], from_bytes
    return (lambda x: convert(x.T).contiguous()) if case.is_transposed else convert


def to_torch(torch, tensor, device):
    carried = tensor.view("uint8") if tensor.dtype.name in _CARRIED_AS_BYTES else tensor
    return torch.from_dlpack(carried).to(device)


def contenders(torch, case, shape, device):
    """The ways to run a case that give the right bytes, and the bytes that one run must move."""
    values = np.random.default_rng(0).standard_normal(shape, np.float32) * 2
    host = sc.cast(values, case.source)
    expected = case.run(host)
    theirs = to_torch(torch, host, device)
    mine = sc.tensor(theirs).view(case.source)
    out = sc.empty(expected.shape, case.target, device=device)
    eager = torch_form(torch, case, device)
    torch.compiler.reset()  # the cases share code, of which it would compile only a few variants
    compiled = torch.compile(eager, fullgraph=True, dynamic=False)
    calls = {
        "softcann out=": lambda: case.run(mine, out),
        "softcann": lambda: case.run(mine),
        "eager": lambda: eager(theirs),
        "compiled": lambda: compiled(theirs),
    }
    wanted = expected.tobytes()
    right = {name: call for name, call in calls.items() if sc.tensor(call()).tobytes() == wanted}
    if not {"softcann out=", "softcann"} <= right.keys():
        raise SystemExit(f"{case.name}: softcann gives other bytes on {device} than on the CPU.")
    return right, host.nbytes + expected.nbytes


def seconds(torch, call, batches=7, calls=20):
    """The median over batches, by the GPU's clock. Calls in a batch queue up, which hides their launches."""
    times = []
    for _ in range(1 + batches):
        start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
        start.record()
        for _ in range(calls):
            call()
        end.record()
        end.synchronize()
        times.append(start.elapsed_time(end) / 1000 / calls)
    return statistics.median(times[1:])


def report(torch, cases, shape):
    source, target = torch.randint(0, 256, (2, 4 * shape[0] * shape[1]), dtype=torch.uint8, device="cuda")
    ceiling = 2 * source.numel() / seconds(torch, lambda: target.copy_(source))
    print(f"{torch.cuda.get_device_name()}, PyTorch {torch.__version__}, shape {shape}")
    print(f"A device copy moves {ceiling / 1e9:.0f} GB/s, counting reads and writes. Times are in µs.\n")
    print(f"| case | {' | '.join(_CONTENDERS)} | of the copy | against the better PyTorch |")
    print("|---|--:|--:|--:|--:|--:|--:|")
    for case in cases:
        calls, moved_bytes = contenders(torch, case, shape, "cuda:0")
        times = {name: seconds(torch, call) for name, call in calls.items()}
        cells = [f"{times[name] * 1e6:.1f}" if name in times else "wrong" for name in _CONTENDERS]
        peers = [times[name] / times["softcann"] for name in ("eager", "compiled") if name in times]
        cells.append(f"{moved_bytes / times['softcann out='] / ceiling:.0%}")
        cells.append(f"{min(peers):.2f}x" if peers else "-")
        print(f"| {case.name} | {' | '.join(cells)} |", flush=True)


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.cuda", description=__doc__)
    parser.add_argument("text", nargs="?", default="", help="run only the cases whose name holds this")
    parser.add_argument("--side", type=int, default=8192, help="tensors are SIDE by 2 * SIDE (default 8192)")
    options = parser.parse_args()
    cases = [case for case in CASES if options.text in case.name]
    if not cases or options.side < 1:
        parser.error(f"give a positive side, and part of one of: {', '.join(case.name for case in CASES)}")
    if find_spec("torch"):
        import torch

        if torch.cuda.is_available():
            return report(torch, cases, (options.side, 2 * options.side))
    print("No GPU benchmark: it needs an NVIDIA GPU and PyTorch's CUDA build.")


if __name__ == "__main__":
    main()
