"""Test checkpoints and their expected values, made with PyTorch, en_dtypes and the safetensors library."""

import json

import en_dtypes
import numpy as np
import torch
from safetensors import safe_open
from safetensors.torch import load_file, save_file

E4M3 = torch.float8_e4m3fn
INDEX = "model.safetensors.index.json"
UP = "model.layers.0.mlp.up_proj"


def normal(*shape, seed=0, dtype=torch.float32):
    return (torch.randn(shape, generator=torch.Generator().manual_seed(seed)) * 0.05).to(dtype)


def codes(*shape, seed=0, dtype=E4M3):
    """Random one-byte elements, all finite."""
    raw = torch.randint(0, 256, shape, generator=torch.Generator().manual_seed(seed), dtype=torch.uint8)
    raw[~raw.view(dtype).float().isfinite()] = 0
    return raw.view(dtype)


def ones(*shape):
    return torch.full(shape, 0x38, dtype=torch.uint8).view(E4M3)


def scales(*shape, seed=1):
    return normal(*shape, seed=seed).abs() / 50 + 1e-5


def block_config(rows=128, columns=128):
    settings = {"quant_method": "fp8", "fmt": "e4m3", "activation_scheme": "dynamic"}
    return {
        "torch_dtype": "bfloat16",
        "quantization_config": settings | {"weight_block_size": [rows, columns]},
    }


def compressed_config(kind="float", strategy="channel", **weights):
    weights = {"num_bits": 8, "type": kind, "symmetric": True, "strategy": strategy} | weights
    settings = {
        "quant_method": "compressed-tensors",
        "format": f"{kind}-quantized",
        "quantization_status": "compressed",
        "ignore": ["lm_head"],
        "config_groups": {"group_0": {"targets": ["Linear"], "weights": weights}},
    }
    return {"dtype": "bfloat16", "quantization_config": settings}


def write_file(path, tensors, metadata=None):
    save_file({name: tensor.contiguous().clone() for name, tensor in tensors.items()}, path, metadata)
    return path


def write_model(folder, *shards, config=None):
    """A model folder, with an index if there are several shards."""
    folder.mkdir(parents=True)
    weight_map = {}
    for number, tensors in enumerate(shards, 1):
        name = f"model-{number:05}-of-{len(shards):05}.safetensors" if shards[1:] else "model.safetensors"
        write_file(folder / name, tensors)
        weight_map |= dict.fromkeys(tensors, name)
    if shards[1:]:
        (folder / INDEX).write_text(json.dumps({"metadata": {"total_size": 1}, "weight_map": weight_map}))
    if config is not None:
        (folder / "config.json").write_text(json.dumps(config))
    return folder


def block_model(folder, shards=3, shape=(192, 300), layers=1):
    """A small DeepSeek-style model, with short edge blocks."""
    grid = [-(-length // 128) for length in shape]
    contents = [{} for _ in range(shards)]
    for layer in range(shards * layers):
        contents[layer // layers] |= {
            f"model.layers.{layer}.mlp.up_proj.weight": codes(*shape, seed=layer),
            f"model.layers.{layer}.mlp.up_proj.weight_scale_inv": scales(*grid, seed=layer),
            f"model.layers.{layer}.norm.weight": normal(shape[1], seed=layer, dtype=torch.bfloat16),
        }
    write_model(folder, *contents, config=block_config())
    (folder / "tokenizer.json").write_text('{"version": "1.0"}')
    return folder


def load(path):
    files = sorted(path.glob("*.safetensors")) if path.is_dir() else [path]
    return {name: tensor for file in files for name, tensor in load_file(file).items()}


def metadata_of(path):
    with safe_open(path, "pt") as file:
        return file.metadata()


def config_of(folder):
    return json.loads((folder / "config.json").read_text())


def snapshot(folder):
    return {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def assert_same(actual, expected):
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
    assert torch.equal(*(tensor.contiguous().flatten().view(torch.uint8) for tensor in (actual, expected)))


def decoded(elements, scale, block):
    """The float32 recipe of the usual scripts. A uint8 element is HiFloat8, and a uint8 scale an exponent."""
    if elements.dtype == torch.uint8:
        elements = torch.from_numpy(elements.numpy().view(en_dtypes.hifloat8).astype(np.float32))
    scale = (2.0 ** (scale.double() - 127) if scale.dtype == torch.uint8 else scale).float()
    rows, columns = elements.shape[-2:]
    scale = scale.repeat_interleave(block[0], -2).repeat_interleave(block[1], -1)
    return elements.float() * scale[..., :rows, :columns]


def quantised(values, format, peak=None):
    """The elements, scales and block of a matrix in one of the 8-bit formats."""
    values = values.float()
    rows, columns = values.shape
    if format == "mxfp8":
        padded = torch.nn.functional.pad(values, (0, -columns % 32))
        largest = padded.reshape(rows, -1, 32).abs().amax(-1).double()
        scale = (largest.log2().floor() - 8 + 127).clamp(min=0).to(torch.uint8)
        divisor = decoded(torch.ones(rows, columns), scale, (1, 32))
        return (values / divisor).clamp(-448, 448).to(E4M3), scale, (1, 32)
    largest = values.abs().amax(1, keepdim=True)
    peak = torch.tensor(peak or {"int8": 127.0, "fp8": 448.0, "hifloat8": 16.0}[format])
    scale = torch.where(largest == 0, 1, (largest / peak).clamp(min=2.0**-126))
    scaled = values / scale
    if format == "int8":
        elements = scaled.round().to(torch.int8)
    elif format == "fp8":
        elements = scaled.clamp(-448, 448).to(E4M3)
    else:
        elements = torch.from_numpy(scaled.numpy().astype(en_dtypes.hifloat8).view(np.uint8))
    return elements, scale, (1, columns)


def scale_name(module, format):
    return f"{module}.weight_scale_inv" if format == "mxfp8" else f"{module}.weight_scale"
