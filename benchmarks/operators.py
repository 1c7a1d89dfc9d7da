"""Each family of operators beside PyTorch and JAX: `python -m benchmarks.operators`.

Every library allocates its result, and softcann's is checked against PyTorch's in float64 before it is timed.
Products have a benchmark of their own, `benchmarks.products`.
"""

import argparse
import csv
import itertools
import re
import statistics
from collections import defaultdict
from pathlib import Path
from typing import NamedTuple

from . import machine
from .products import DTYPES, Contender, as_torch, jax, np, torch
from .timing import race

functional, jnp = torch.nn.functional, jax.numpy

import softcann as sc  # noqa: E402
from softcann.arrays.calls import apply  # noqa: E402
from softcann.ops import OPERATORS  # noqa: E402
from softcann.ops.parameters import NEW, New  # noqa: E402

MATRICES = [(384, 704), (2500, 1800), (9000, 3100)]


class Case(NamedTuple):
    family: str
    name: str
    shapes: list  # of the operands. One that is a number stands for so many indices below it
    ours: object
    pytorch: object
    jax: object
    is_bound_by_memory: bool = True


def _attention(q, k, v):
    heads, scale, statistics = q.shape[1], q.shape[-1] ** -0.5, New(sc.float32)
    options = scale, 1.0, 2**31 - 1, 2**31 - 1, heads, "BNSD", 0, 0
    outputs = statistics, statistics, None, New(q.dtype)
    return apply(OPERATORS["FlashAttentionScore"], q, k, v, *[None] * 5, *options, *outputs)[-1]


def _convolution(x, weight):
    options = [1, 1], [weight.shape[-1] // 2] * 2, [1, 1], False, [0, 0], 1
    return apply(OPERATORS["Convolution"], x, weight, None, *options, NEW, 0)


def _jax_attention(*operands):
    dtype = operands[0].dtype
    wide = "float32" if dtype == "float16" else dtype  # JAX has no float16 attention on a CPU
    result = jax.nn.dot_product_attention(*(each.swapaxes(1, 2).astype(wide) for each in operands))
    return result.swapaxes(1, 2).astype(dtype)


def _jax_rms_norm(x, weight):
    wide = x.astype("float32")
    return (wide * jax.lax.rsqrt((wide * wide).mean(-1, keepdims=True) + 1e-6) * weight).astype(x.dtype)


def _jax_layer_norm(x, weight, bias):
    return (jax.nn.standardize(x.astype("float32"), epsilon=1e-5) * weight + bias).astype(x.dtype)


def _on_matrix(shape):
    row = shape[1:]
    for name in ("add", "multiply"):
        yield Case("elements", name, [shape, shape], *(getattr(each, name) for each in (sc, torch, jnp)))
    for name in ("exp", "tanh", "sin"):
        yield Case("elements", name, [shape], *(getattr(each, name) for each in (sc, torch, jnp)))
    yield Case("elements", "silu", [shape], sc.silu, functional.silu, jax.nn.silu)
    yield Case("elements", "gelu", [shape], sc.gelu, functional.gelu, lambda x: jax.nn.gelu(x, False))
    for axis, (name, theirs) in itertools.product(
        (0, 1), [("sum", "sum"), ("max", "amax"), ("argmax", "argmax")]
    ):
        functions = getattr(sc, name), getattr(torch, theirs), getattr(jnp, name)
        yield Case(
            "reductions", f"{name} {axis}", [shape], *(lambda x, f=f, a=axis: f(x, a) for f in functions)
        )
    for axis in (0, 1):
        functions = sc.softmax, torch.softmax, jax.nn.softmax
        yield Case("softmax", f"axis {axis}", [shape], *(lambda x, f=f, a=axis: f(x, a) for f in functions))
        pytorch = lambda x, i, a=axis: x.index_select(a, i)  # noqa: E731
        ours, theirs = (lambda x, i, f=f, a=axis: f(x, i, a) for f in (sc.take, jnp.take))
        yield Case("gathers", f"axis {axis}", [shape, shape[axis]], ours, pytorch, theirs)
        functions = sc.concat, torch.cat, jnp.concatenate
        yield Case(
            "cat", f"axis {axis}", [shape, shape], *(lambda *x, f=f, a=axis: f(x, a) for f in functions)
        )
    yield Case(
        "norms",
        "rms",
        [shape, row],
        sc.rms_norm,
        lambda x, w: functional.rms_norm(x, row, w, 1e-6),
        _jax_rms_norm,
    )
    yield Case(
        "norms",
        "layer",
        [shape, row, row],
        sc.layer_norm,
        lambda x, *w: functional.layer_norm(x, row, *w),
        _jax_layer_norm,
    )


def cases():
    for shape in MATRICES:
        yield from _on_matrix(shape)
    for queries, keys in [(1, 1500), (384, 384), (1200, 1200)]:
        shapes = [(1, 8, queries, 64), *[(1, 8, keys, 64)] * 2]
        yield Case(
            "attention",
            f"{keys} keys",
            shapes,
            _attention,
            functional.scaled_dot_product_attention,
            _jax_attention,
            False,
        )
    for channels, side, window in [(64, 56, 3), (256, 14, 3), (512, 28, 1)]:
        shapes = [(4, channels, side, side), (channels, channels, window, window)]
        pytorch = lambda x, w: functional.conv2d(x, w, padding=w.shape[-1] // 2)  # noqa: E731
        yield Case(
            "convolution",
            f"{window} x {window}",
            shapes,
            _convolution,
            pytorch,
            lambda x, w: jax.lax.conv(x, w, (1, 1), "SAME"),
            False,
        )


def measure(case, dtype, rounds):
    """The best seconds of softcann, of each peer, and of a copy that moves as many bytes."""
    random = np.random.default_rng(0)
    arrays = [
        random.integers(shape, size=shape, dtype=np.int32)
        if isinstance(shape, int)
        else random.standard_normal(shape, np.float32).astype(DTYPES[dtype])
        for shape in case.shapes
    ]
    tensors = [as_torch(each).clone() for each in arrays]
    ours, jitted, on_jax = [*map(sc.tensor, tensors)], jax.jit(case.jax), [*map(jax.device_put, arrays)]
    expected = case.pytorch(
        *(each.double() if each.is_floating_point() else each for each in tensors)
    ).double()
    result = case.ours(*ours)
    bound = max(2 * torch.finfo(tensors[0].dtype).eps, 1e-5) * expected.abs().max()
    if not (result.torch().double() - expected).abs().max() <= bound:
        raise AssertionError(f"{case.family} {case.name} is wrong in {dtype}")
    source, target = torch.ones(2, (sum(each.nbytes for each in arrays) + result.nbytes) // 8)
    calls = {
        "softcann": lambda: case.ours(*ours),
        "PyTorch": lambda: case.pytorch(*tensors),
        "JAX": lambda: jitted(*on_jax).block_until_ready(),
        "copy": lambda: target.copy_(source),
    }
    calls["JAX"]()
    groups = [["softcann"], ["PyTorch", "JAX"], ["copy"] * case.is_bound_by_memory]
    return race([[Contender(name, calls[name]) for name in group] for group in groups], rounds)


def summary(rows):
    print(
        "\n| Family | Cases | Geometric mean | Without float16 | Least | At 0.9x, or 90% of a copy |"
        + "\n"
        + "|---" * 6
        + "|"
    )
    families = defaultdict(list)
    for row in rows:
        families[row["family"]].append(row)
    for family, chosen in (families | {"all": rows}).items():
        ratios = [row["ratio"] for row in chosen]
        others = [row["ratio"] for row in chosen if row["dtype"] != "float16"] or ratios
        holding = sum(row["ratio"] >= 0.9 or row.get("copy", 0) >= 0.9 * row["softcann"] for row in chosen)
        means = (f"{statistics.geometric_mean(each):.2f}" for each in (ratios, others))
        print(f"| {family} | {len(chosen)} | {' | '.join(means)} | {min(ratios):.2f} | {holding} |")


def save(rows, path):
    timed = "softcann", "PyTorch", "JAX", "copy"
    with path.open("w", newline="", encoding="utf-8") as file:
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow(["family", "case", "shape", "dtype", *(f"{name.lower()}_us" for name in timed)])
        for row in rows:
            times = (f"{row[name] * 1e6:.6g}" if name in row else "" for name in timed)
            writer.writerow([row["family"], row["name"], row["shape"], row["dtype"], *times])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("-k", type=re.compile, default="", metavar="REGEX", help="only the matching cases")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--csv", type=Path, metavar="FILE", help="save each case's times")
    options = parser.parse_args()
    print(machine.describe())
    rows = []
    for case, dtype in itertools.product(cases(), DTYPES):
        shape = "x".join(map(str, case.shapes[0]))
        if options.k.search(title := f"{case.family} {case.name} {shape} {dtype}"):
            seconds = measure(case, dtype, options.rounds)
            ratio = min(seconds["PyTorch"], seconds["JAX"]) / seconds["softcann"]
            times = " ".join(f"{name} {each * 1e6:7.0f}" for name, each in seconds.items())
            print(f"{title:48} {ratio:5.2f}x  {times} µs", flush=True)
            rounded = {name: float(f"{each:.3g}") for name, each in (seconds | {"ratio": ratio}).items()}
            rows.append({"family": case.family, "name": case.name, "shape": shape, "dtype": dtype} | rounded)
    summary(rows)
    if options.csv:
        save(rows, options.csv)


if __name__ == "__main__":
    main()
