"""Times block FP8 to bfloat16 against a PyTorch script and `cp`, and checks that the bytes agree.

    python benchmarks/checkpoint.py [--folder /dev/shm] [--gigabytes 1.1] [--runs 5]

Needs the `bench` extra, Linux, and room in the folder for seven times the checkpoint. Each contender is a
process of its own. This one imports nothing large, because a child's peak memory starts from its parent's.
"""

import argparse
import json
import math
import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

BLOCK = 128
SHARDS = 4
# DeepSeek-V3's experts, and an attention projection whose last row of blocks is short.
LAYER = {
    "gate_proj": (2048, 7168),
    "up_proj": (2048, 7168),
    "down_proj": (7168, 2048),
    "kv_a_proj": (576, 7168),
}
TEN_TIMES = {"o_proj": (71680, 16384)}  # ten times its largest projection, and eighty times an expert's


def generate(folder: str, layer: str, layers_per_shard: str, shards: str) -> None:
    import torch
    from safetensors.torch import save_file

    torch.manual_seed(0)
    pool = (torch.randn(1 << 22) * 100).clamp(-448, 448).to(torch.float8_e4m3fn).view(torch.uint8)
    Path(folder).mkdir()
    weight_map = {}
    for shard in range(int(shards)):
        tensors = {}
        for number in range(int(layers_per_shard)):
            prefix = f"model.layers.{shard * int(layers_per_shard) + number}"
            tensors[f"{prefix}.norm.weight"] = torch.rand(7168).bfloat16()
            for name, (rows, columns) in json.loads(layer).items():
                codes = pool.roll(len(tensors)).repeat(-(-rows * columns // len(pool)))[: rows * columns]
                tensors[f"{prefix}.{name}.weight"] = codes.view(torch.float8_e4m3fn).view(rows, columns)
                grid = -(-rows // BLOCK), -(-columns // BLOCK)
                tensors[f"{prefix}.{name}.weight_scale_inv"] = torch.rand(grid) * 1e-3 + 1e-5
        file = f"model-{shard + 1:05}-of-{int(shards):05}.safetensors"
        save_file(tensors, Path(folder, file))
        weight_map |= dict.fromkeys(tensors, file)
    settings = {"quant_method": "fp8", "fmt": "e4m3", "weight_block_size": [BLOCK, BLOCK]}
    Path(folder, "config.json").write_text(json.dumps({"quantization_config": settings}))
    Path(folder, "model.safetensors.index.json").write_text(json.dumps({"weight_map": weight_map}))


def with_pytorch(source: str, destination: str) -> None:
    """The usual script, made quicker by broadcasting in place where the blocks are whole."""
    import torch
    from safetensors.torch import load_file, save_file

    started = time.perf_counter()
    Path(destination).mkdir()
    for file in sorted(Path(source).glob("*.safetensors")):
        tensors = load_file(file)
        for name in [name for name, tensor in tensors.items() if tensor.dtype == torch.float8_e4m3fn]:
            values, scale = tensors[name].float(), tensors.pop(f"{name}_scale_inv")
            rows, columns = values.shape
            if rows % BLOCK or columns % BLOCK:
                values *= scale.repeat_interleave(BLOCK, 0).repeat_interleave(BLOCK, 1)[:rows, :columns]
            else:
                values.view(rows // BLOCK, BLOCK, columns // BLOCK, BLOCK).mul_(scale[:, None, :, None])
            tensors[name] = values.bfloat16()
        save_file(tensors, Path(destination, file.name), {"format": "pt"})
    print(time.perf_counter() - started)


def compare(first: str, second: str) -> None:
    import torch
    from safetensors.torch import load_file

    for file in Path(first).glob("*.safetensors"):
        expected, actual = load_file(file), load_file(Path(second, file.name))
        assert expected.keys() == actual.keys(), file.name
        for name, tensor in expected.items():
            assert (tensor.dtype, tensor.shape) == (actual[name].dtype, actual[name].shape), name
            assert torch.equal(tensor.view(torch.int16), actual[name].view(torch.int16)), name


def child(function, *arguments) -> list[str]:
    return [sys.executable, __file__, function.__name__, *map(str, arguments)]


def softcann(source: Path, destination: Path, format: str = "bfloat16") -> list[str]:
    program = "from softcann.cli import main; main()"
    return [sys.executable, "-c", program, "convert", str(source), str(destination), "--to", format]


def measure(command: list[str], output: Path, runs: int) -> tuple[float, float, list[str]]:
    """The least seconds, the most resident MB, and what each run printed. The last output stays."""
    seconds, megabytes, printed = math.inf, 0.0, []
    for _ in range(runs):
        shutil.rmtree(output, ignore_errors=True)
        started = time.perf_counter()
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
            printed.append(process.stdout.read())
            _, status, usage = os.wait4(process.pid, 0)
        if status:
            sys.exit(f"Failed: {command}")
        seconds = min(seconds, time.perf_counter() - started)
        megabytes = max(megabytes, usage.ru_maxrss * 1024 / 1e6)
    return seconds, megabytes, printed


def gigabytes_in(folder: Path) -> float:
    return sum(path.stat().st_size for path in folder.iterdir()) / 1e9


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--folder", default="/dev/shm", help="where to work, ideally a RAM disk")
    parser.add_argument("--gigabytes", type=float, default=1.1, help="the least size of the FP8 checkpoint")
    parser.add_argument("--runs", type=int, default=5, help="how many runs to take the best of")
    options = parser.parse_args()

    def row(label: str, seconds: float, megabytes: float | None = None) -> None:
        print(
            f"| {label} | {seconds:.2f} s | {'' if megabytes is None else f'{megabytes:,.0f} MB'} |",
            flush=True,
        )

    with tempfile.TemporaryDirectory(dir=options.folder, prefix="softcann-") as scratch:
        source, ours, other, large = (Path(scratch, name) for name in ("source", "ours", "other", "large"))
        layers = math.ceil(options.gigabytes * 1e9 / SHARDS / sum(map(math.prod, LAYER.values())))
        subprocess.run(child(generate, source, json.dumps(LAYER), layers, SHARDS), check=True)
        print("| run | time | peak memory |\n|---|---|---|")
        seconds, megabytes, _ = measure(softcann(source, ours), ours, options.runs)
        row("`softcann convert --to bfloat16`", seconds, megabytes)
        sizes = f"{gigabytes_in(source):.2f} GB to {gigabytes_in(ours):.2f} GB"
        theirs, megabytes, printed = measure(child(with_pytorch, source, other), other, options.runs)
        subprocess.run(child(compare, other, ours), check=True)
        row("the PyTorch script", theirs, megabytes)
        row("the PyTorch script, less its start-up", min(map(float, printed)))
        copying = measure(["cp", "-r", str(ours), str(other)], other, options.runs)[0]
        row("`cp` of the output", copying)
        shutil.rmtree(other)
        row("`softcann convert --to int8`", *measure(softcann(source, ours, "int8"), ours, options.runs)[:2])
        shutil.rmtree(source)
        subprocess.run(child(generate, large, json.dumps(TEN_TIMES), 1, 1), check=True)
        label = f"`softcann convert --to bfloat16` of one {gigabytes_in(large):.2f} GB tensor"
        row(label, *measure(softcann(large, ours), ours, options.runs)[:2])
    print(f"\n{sizes}, byte-identical, {len(os.sched_getaffinity(0))} cores, best of {options.runs}.")
    print(
        f"{theirs / seconds:.1f} times as fast as the script; {seconds / copying:.2f} times the time of cp."
    )


if __name__ == "__main__":
    CHILDREN = {function.__name__: function for function in (generate, with_pytorch, compare)}
    if sys.argv[1:] and sys.argv[1] in CHILDREN:
        CHILDREN[sys.argv[1]](*sys.argv[2:])
    else:
        main()
