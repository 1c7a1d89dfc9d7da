"""Packed schemes decode as their own libraries decode them, or as a small reference does."""

import json

import pytest
import torch
from checkpoint.samples import (
    E4M3,
    INDEX,
    UP,
    assert_same,
    block_config,
    codes,
    config_of,
    decoded,
    load,
    normal,
    quantised,
    scales,
    snapshot,
    write_file,
    write_model,
)
from compressed_tensors.compressors import BaseCompressor
from compressed_tensors.quantization import QuantizationScheme
from transformers.integrations.finegrained_fp8 import Fp8Dequantize
from transformers.integrations.mxfp4 import convert_moe_packed_tensors

from softcann.checkpoint import check, convert
from softcann.checkpoint.output import rows, streaming

WEIGHT = f"{UP}.weight"
N, K = 136, 192
E2M1 = torch.tensor([0, 0.5, 1, 1.5, 2, 3, 4, 6, -0.0, -0.5, -1, -1.5, -2, -3, -4, -6])


@pytest.fixture(autouse=True)
def small_bands(small_chunks, monkeypatch):
    monkeypatch.setattr(rows, "BAND_BYTES", 5000)
    monkeypatch.setattr(streaming, "BAND_BYTES", 50_000)


def integers(high, *shape, seed=0, low=0):
    return torch.randint(low, high, shape, generator=torch.Generator().manual_seed(seed))


def pairs(nibbles):
    return (nibbles[..., ::2] | nibbles[..., 1::2] << 4).to(torch.uint8)


def words(fields, bits, order=None):
    """Packs the last axis into int32, with field `order[i]` of each run at position i."""
    runs = fields.unflatten(-1, (-1, 32 // bits))
    runs = runs[..., order] if order else runs
    return (runs << torch.arange(0, 32, bits)).sum(-1).to(torch.int32)


def layer(tensors, module=UP):
    return {f"{module}.{leaf}": tensor for leaf, tensor in tensors.items()}


def declaring(method, **more):
    return {"quantization_config": {"quant_method": method} | more}


def assert_decodes(source, expected, name=WEIGHT):
    out = source.with_name("decoded")
    convert(source, out, to="float32")
    assert load(out).keys() == {name}
    assert_same(load(out)[name], expected)
    assert {path.name for path in out.iterdir()} <= {"model.safetensors", "config.json", "params.json"}
    assert check(out, "950").source_format == "plain floats"


# compressed-tensors, against its own compressors


def compressed(source, format, weights, state, **more):
    """Writes a layer with the library, and gives what the library reads back."""
    scheme = QuantizationScheme(targets=["Linear"], weights=weights, format=format)
    compressor = BaseCompressor.get_value_from_registry(format)
    stored = compressor.compress(state, scheme)
    groups = {"group_0": scheme.model_dump(mode="json")}
    write_model(
        source,
        layer(stored | more),
        config=declaring("compressed-tensors", format=format, config_groups=groups),
    )
    return compressor.decompress(stored, scheme)["weight"]


@pytest.mark.parametrize("symmetric", [True, False])
@pytest.mark.parametrize(
    ("bits", "group", "shape"), [(4, 32, (N, K)), (4, None, (131, 203)), (8, 64, (131, K))]
)
def test_packed_integers(bits, group, shape, symmetric, source):
    grid = shape[0], shape[1] // (group or shape[1])
    state = {"weight": normal(*shape), "weight_scale": (scales(*grid) + 0.15) / 2 ** (bits - 1)}
    if not symmetric:
        state["weight_zero_point"] = integers(8, *grid, low=-8).to(torch.int8)
    weights = {"num_bits": bits, "symmetric": symmetric, "group_size": group}
    weights["strategy"] = "group" if group else "channel"
    assert_decodes(source, compressed(source, "pack-quantized", weights, state))


@pytest.mark.parametrize("kind", ["nvfp4", "mxfp4"])
def test_compressed_fp4(kind, source, out):
    weights = {"num_bits": 4, "type": "float", "strategy": "group", "group_size": 32}
    state, more = {"weight": normal(N, K), "weight_scale": 2.0 ** integers(-3, N, K // 32, low=-7)}, {}
    if kind == "nvfp4":
        weights |= {"strategy": "tensor_group", "group_size": 16}
        state["weight_scale"] = integers(16, N, K // 16, low=4).float()
        # The library divides in bfloat16, where only a power of two is exact.
        state["weight_global_scale"], more = torch.tensor([512.0]), {"input_global_scale": scales(1)}
    expected = compressed(source, f"{kind}-pack-quantized", weights, state, **more)
    assert_decodes(source, expected.float())
    assert [check(source, chip).fits for chip in ("910B", "950")] == [False, True]
    convert(source, out, chip="950")
    assert load(out).keys() == load(source).keys()


def test_compressed_nvfp4_divides_in_float32_and_mixes_with_fp8(source, out):
    nibbles, scale, divisor = integers(16, N, K), codes(N, K // 16), torch.tensor([37.3])
    fp4 = {"num_bits": 4, "type": "float", "strategy": "tensor_group", "group_size": 16}
    groups = {
        "a": {"targets": ["re:.*renamed"], "weights": fp4, "format": "nvfp4-pack-quantized"},
        "b": {
            "targets": ["re:.*attn"],
            "weights": {"type": "float", "strategy": "channel"},
            "format": "float-quantized",
        },
    }
    tensors = layer({"weight_packed": pairs(nibbles), "weight_scale": scale, "weight_global_scale": divisor})
    tensors |= layer({"weight": codes(4, 8), "weight_scale": scales(4, 1)}, "attn")
    write_model(
        source,
        tensors,
        config=declaring("compressed-tensors", format="mixed-precision", config_groups=groups),
    )
    convert(source, out, to="float32")
    assert_same(load(out)[WEIGHT], decoded(E2M1[nibbles], scale.float() / divisor, (1, 16)))
    assert_same(load(out)["attn.weight"], decoded(codes(4, 8), scales(4, 1), (1, 8)))


def test_compressed_groups_in_activation_order(source):
    fields, scale, groups = (
        integers(16, N, K),
        scales(N, 6),
        torch.randperm(K, generator=torch.Generator()) // 32,
    )
    tensors = {"weight_packed": words(fields, 4), "weight_scale": scale, "weight_g_idx": groups.int()}
    group = {"targets": ["Linear"], "weights": {"num_bits": 4, "strategy": "group", "group_size": 32}}
    write_model(
        source,
        layer(tensors),
        config=declaring("compressed-tensors", format="pack-quantized", config_groups={"g": group}),
    )
    assert_decodes(source, (fields - 8) * scale[:, groups])


# MXFP4, against transformers


def gpt_oss_stack():
    blocks, exponents = integers(256, 3, N, K // 32, 16).byte(), integers(130, 3, N, K // 32, low=115).byte()
    return blocks, exponents, "model.layers.0.mlp.experts.down_proj"


def test_gpt_oss(source):
    blocks, exponents, name = gpt_oss_stack()
    write_model(source, {f"{name}_blocks": blocks}, {f"{name}_scales": exponents}, config=declaring("mxfp4"))
    result = load(convert(source, source.with_name("out"), chip="910B").destination)
    assert result.keys() == {name}
    assert_same(result[name], convert_moe_packed_tensors(blocks, exponents))


def test_a_whole_band_is_written_at_once(source, monkeypatch):
    monkeypatch.setattr(streaming, "BAND_BYTES", 1 << 25)
    blocks, exponents, name = gpt_oss_stack()
    write_model(source, {f"{name}_blocks": blocks, f"{name}_scales": exponents}, config=declaring("mxfp4"))
    assert_decodes(source, convert_moe_packed_tensors(blocks, exponents).float(), name)


@pytest.mark.parametrize("dtype", [torch.int8, torch.float4_e2m1fn_x2], ids=str)
def test_deepseek_v4_experts(dtype, source):
    weight = integers(256, N, K // 2).byte()
    scale = integers(130, N, K // 32, low=115).byte().view(torch.float8_e8m0fnu)
    tensors = layer({"weight": weight.view(dtype), "scale": scale})
    write_model(source, tensors, config=block_config() | {"expert_dtype": "fp4"})
    assert_decodes(source, Fp8Dequantize(None)._dequantize_one(weight.view(torch.int8), scale, torch.float32))
    assert "expert_dtype" not in config_of(source.with_name("decoded"))
    assert check(source, "910B").source_format == "block FP8 and MXFP4"


def test_deepseek_v4_in_nvfp4_keeps_some_experts_in_mxfp4(source, out):
    layers = {"nv": modelopt_layers()["NVFP4"], "mx": modelopt_layers()["MXFP4"]}
    tensors = layer(layers["nv"][0] | {"input_scale": torch.tensor(1.0)}, "nv")
    tensors |= layer({"weight": layers["mx"][0]["weight"], "scale": layers["mx"][0]["weight_scale"]}, "mx")
    tensors |= layer({"weight": codes(N, K), "scale": scales(2, 2)}, "fp8")
    write_model(source, tensors, config=block_config() | {"model_type": "deepseek_v4", "expert_dtype": "fp4"})
    result = load(convert(source, out, to="float32").destination)
    expected = {f"{name}.weight": values for name, (_, values) in layers.items()}
    expected["fp8.weight"] = decoded(codes(N, K), scales(2, 2), (128, 128))
    assert result.keys() == expected.keys()
    for name in expected:
        assert_same(result[name], expected[name])
    checked = check(source, "950")
    assert (checked.source_format, checked.vllm_ascend.is_served) == ("block FP8 and MXFP4 and NVFP4", False)


# ModelOpt


def modelopt_layers():
    nibbles, second = integers(16, N, K), torch.tensor(1.7e-4)
    fp8, blocks, exponents = codes(N, K), codes(N, K // 16), integers(130, N, K // 32, low=115).byte()
    int8 = codes(N, K, dtype=torch.int8)
    return {
        "FP8": ({"weight": fp8, "weight_scale": second}, fp8.float() * second),
        "FP8_PER_CHANNEL_PER_TOKEN": ({"weight": fp8, "weight_scale": scales(N)}, fp8.float() * scales(N, 1)),
        "fp8_pb_wo": (
            {"weight": fp8, "weight_scale": scales(2, 1, 2, 1)},
            decoded(fp8, scales(2, 2), (128, 128)),
        ),
        "MXFP8": ({"weight": fp8, "weight_scale": exponents}, decoded(fp8, exponents, (1, 32))),
        "FP8_BLOCK_SCALES": (
            {"weight": fp8, "weight_scale_inv": scales(2, 2)},
            decoded(fp8, scales(2, 2), (128, 128)),
        ),
        "W8A16": ({"weight": int8, "weight_scale": scales(N)}, int8 * scales(N, 1)),
        "MXFP4": (
            {"weight": pairs(nibbles), "weight_scale": exponents},
            decoded(E2M1[nibbles], exponents, (1, 32)),
        ),
        "NVFP4": (
            {"weight": pairs(nibbles), "weight_scale": blocks, "weight_scale_2": second},
            decoded(E2M1[nibbles], blocks.float() * second, (1, 16)),
        ),
    }


def test_modelopt_layers_that_keep_an_mxfp8_source_s_names(source):
    stored, expected = modelopt_layers()["MXFP8"]
    tensors = layer({"weight": stored["weight"], "weight_scale_inv": stored["weight_scale"]})
    write_model(source, tensors, config=declaring("modelopt", quant_algo="MXFP8"))
    assert_decodes(source, expected)


@pytest.mark.parametrize("place", ["config", "bare config", "own file"])
def test_modelopt_is_found(place, source):
    tensors, expected = modelopt_layers()["NVFP4"]
    tensors = layer(tensors | {"input_scale": torch.tensor(1.0)}) | {"attn.k_proj.k_scale": torch.tensor(1.0)}
    settings = {"producer": {"name": "modelopt"}, "quant_algo": "NVFP4"}
    configs = {"config": declaring("modelopt", **settings), "bare config": {"quantization_config": settings}}
    write_model(source, tensors, config=configs.get(place, {}))
    if place == "own file":
        (source / "hf_quant_config.json").write_text(json.dumps({"producer": {}, "quantization": settings}))
    assert_decodes(source, expected)


def test_modelopt_algorithms_mixed_in_one_model(source, out):
    layers = modelopt_layers()
    tensors = {
        name: tensor for key, (stored, _) in layers.items() for name, tensor in layer(stored, key).items()
    }
    algorithms = {key: {"quant_algo": key} for key in layers}
    write_model(
        source,
        tensors,
        config=declaring("modelopt", quant_algo="MIXED_PRECISION", quantized_layers=algorithms),
    )
    result = load(convert(source, out, to="float32").destination)
    assert len(result) == len(layers)
    for key, (_, expected) in layers.items():
        assert_same(result[f"{key}.weight"], expected)


@pytest.mark.parametrize("algorithm", ["NVFP4", "FP8", "FP8_PER_CHANNEL_PER_TOKEN"])
def test_modelopt_transposes_llama4_experts(algorithm, source):
    stored, expected = modelopt_layers()[algorithm]
    name = "model.layers.0.feed_forward.experts.down_proj"
    tensors = {f"{name}_input_scale": torch.tensor(1.0)}
    for leaf, tensor in stored.items():
        stack = torch.stack([tensor.t(), tensor.flip(0).t()]) if tensor.ndim else tensor
        tensors[name if leaf == "weight" else f"{name}_{leaf}"] = stack
    write_model(
        source, tensors, config=declaring("modelopt", quant_algo=algorithm) | {"model_type": "llama4"}
    )
    assert_decodes(source, torch.stack([expected.T, expected.flip(0).T]), name)


# GPTQ and AWQ


def gptq_layer(bits=4, group=32, is_scattered=False, less=1):
    count = K // group
    fields, zeros = integers(2**bits, K, N), integers(2**bits, count, N, seed=1)
    scale = scales(count, N).half()
    groups = (torch.randperm(K, generator=torch.Generator()) if is_scattered else torch.arange(K)) // group
    stored_zeros = words(zeros, bits) - less * words(torch.ones_like(zeros), bits)
    tensors = {
        "qweight": words(fields.T, bits).T,
        "qzeros": stored_zeros,
        "scales": scale,
        "g_idx": groups.int(),
    }
    return tensors, ((fields - zeros[groups]) * scale[groups].float()).T


def awq_layer():
    fields, zeros, scale = integers(16, K, N), integers(16, 3, N, seed=1), scales(3, N).half()
    order, groups = [0, 2, 4, 6, 1, 3, 5, 7], torch.arange(K) // 64
    tensors = {"qweight": words(fields, 4, order), "qzeros": words(zeros, 4, order), "scales": scale}
    return tensors, ((fields - zeros[groups]) * scale[groups].float()).T


AWQ, GPTQ = declaring("awq", bits=4, group_size=64, version="GEMM"), declaring("gptq", bits=4, group_size=32)


@pytest.mark.parametrize(
    ("options", "settings"),
    [
        ({}, {}),
        ({"is_scattered": True}, {"desc_act": True}),
        ({"bits": 8, "group": K}, {"bits": 8, "group_size": -1}),
        ({"less": 0}, {"checkpoint_format": "gptq_v2"}),
        ({"bits": 8, "group": 64}, {"dynamic": {"+:.*": {"bits": 8, "group_size": 64}}}),
    ],
    ids=str,
)
def test_gptq(options, settings, source):
    tensors, expected = gptq_layer(**options)
    write_model(
        source, layer(tensors), config={"quantization_config": GPTQ["quantization_config"] | settings}
    )
    assert_decodes(source, expected)


def test_an_early_gptq_release_becomes_loadable(source):
    tensors, expected = gptq_layer()
    source.mkdir()
    write_file(source / "gptq_model-4bit-32g.safetensors", layer(tensors, "h.0.attn.c_attn"))
    (source / "config.json").write_text('{"model_type": "gpt2"}')
    (source / "quantize_config.json").write_text('{"bits": 4, "group_size": 32}')
    assert_decodes(source, expected.T, "h.0.attn.c_attn.weight")  # which is a Conv1D


def test_awq(source, out):
    tensors, expected = awq_layer()
    write_model(source, layer(tensors), config=AWQ)
    assert_decodes(source, expected)
    elements, scale, _ = quantised(expected, "int8")
    convert(source, out, to="int8")
    assert_same(load(out)[WEIGHT], elements)
    assert_same(load(out)[f"{WEIGHT}_scale"], scale)


def test_a_packed_conversion_resumes(source, out, tmp_path):
    tensors, _ = awq_layer()
    write_model(source, *(layer(tensors, f"layers.{number}") for number in range(12)), config=AWQ)

    def stop(written, total):
        if written > 0.9 * total:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        convert(source, out, to="float16", progress=stop)
    assert convert(source, out, to="float16").resumed_bytes > 0
    assert snapshot(out) == snapshot(convert(source, tmp_path / "whole", to="float16").destination)


# msModelSlim, and Mistral's layout


def modelslim_layers():
    int8, int4, row = codes(N, K, dtype=torch.int8), integers(8, N, K, low=-8), scales(N, 1)
    offsets, zeros, inputs = integers(5, N, 3).float(), torch.zeros(N, 1), torch.tensor([0.3])
    product, nibbles = (row * inputs).flatten(), integers(16, N, K)
    exponents = integers(130, N, K // 32, low=115).byte()
    static = {
        "weight": int8,
        "input_scale": inputs,
        "input_offset": inputs,
        "quant_bias": zeros.int().flatten(),
    }
    by_row = {"weight_scale": row, "weight_offset": zeros}
    return [
        ("W8A8_DYNAMIC", {"weight": int8} | by_row, int8 * row),
        ("WFP8AFP8_DYNAMIC", {"weight": codes(N, K)} | by_row, codes(N, K).float() * row),
        ("W8A8_MIX", static | by_row | {"deq_scale": product}, int8 * row),
        ("W8A8", static | {"deq_scale": product}, int8 * (product / inputs)[:, None]),
        (
            "W8A8",
            static | {"deq_scale": product.view(torch.int32).long()},
            int8 * (product / inputs)[:, None],
        ),
        (
            "W8A16",
            {"weight": int8, "weight_scale": scales(N, 3), "weight_offset": offsets},
            decoded(int8 - offsets.repeat_interleave(64, 1), scales(N, 3), (1, 64)),
        ),
        (
            "W4A8_DYNAMIC",
            {"weight": pairs(int4.T & 15).T.view(torch.int8), "scale_bias": row} | by_row,
            int4 * row,
        ),
        (
            "W8A8_MXFP8",
            {"weight": codes(N, K), "weight_scale": exponents},
            decoded(codes(N, K), exponents, (1, 32)),
        ),
        (
            "W4A4_MXFP4",
            {"weight": pairs(nibbles), "weight_scale": exponents},
            decoded(E2M1[nibbles], exponents, (1, 32)),
        ),
    ]


def write_modelslim(source, tensors, labels, **more):
    source.mkdir()
    shard = write_file(source / "quant_model_weights-00001-of-00001.safetensors", tensors)
    index = {"weight_map": dict.fromkeys(tensors, shard.name)}
    (source / "quant_model_weights.safetensors.index.json").write_text(json.dumps(index))
    (source / "config.json").write_text('{"rms_norm_eps": 1e-6}')
    (source / "quant_model_description.json").write_text(json.dumps({"group_size": 64} | labels | more))


def test_modelslim(source, out):
    tensors, labels = {"attn.k_proj.kv_cache_scale": scales(8)}, {}
    for number, (label, stored, _) in enumerate(modelslim_layers()):
        tensors |= layer(stored, number)
        labels |= dict.fromkeys(layer(stored, number), label)
    write_modelslim(source, tensors, labels, version="1.0.0")
    result = load(convert(source, out, to="float32").destination)
    assert snapshot(out).keys() == {"config.json", INDEX, "model-00001-of-00001.safetensors"}
    assert len(result) == len(modelslim_layers())
    for number, (_, _, expected) in enumerate(modelslim_layers()):
        assert_same(result[f"{number}.weight"], expected)


@pytest.mark.parametrize(
    ("label", "extra", "words"),
    [
        ("W8A8SC", {}, "'W8A8SC'"),
        ("W8A8", {}, "before version"),
        ("W8A8_DYNAMIC", {"attn.heads_rotation": normal(2, 2)}, "run time"),
        ("W8A8_DYNAMIC", {"layers.0.input_layernorm.bias": normal(2)}, "run time"),
    ],
)
def test_modelslim_refusals(label, extra, words, source, refused):
    write_modelslim(source, layer(modelslim_layers()[0][1]) | extra, {WEIGHT: label})
    refused(words)


MISTRAL_BLOCKS = {"qscheme_weight": "BLOCK", "block_size_out": 128, "block_size_in": 64}


def test_a_damaged_params_json_is_named(source, refused):
    write_model(source, layer({"weight": codes(N, K), "qscale_weight": scales(1)}))
    (source / "params.json").write_text('{"quantization": {"qformat_weight": "fp8_e4m3"},}')
    refused("params.json", "not valid JSON")


@pytest.mark.parametrize(
    ("params", "leaf", "block"),
    [
        ({"quantization": {"qformat_weight": "fp8_e4m3"}}, "qscale_weight", (N, K)),
        ({"quantization": {"qformat_weight": "fp8_e4m3"} | MISTRAL_BLOCKS}, "qscale_weight", (128, 64)),
        ({"quantization_config": block_config()["quantization_config"]}, "weight_scale", (128, 128)),
    ],
)
def test_params_json(params, leaf, block, source):
    scale = scales(-(-N // block[0]), -(-K // block[1]))
    source.mkdir()
    write_file(
        source / "consolidated.safetensors",
        layer({"weight": codes(N, K), leaf: scale, "qscale_act": scales(1)}),
    )
    (source / "params.json").write_text(json.dumps({"dim": K} | params))
    out = convert(source, source.with_name("out"), chip="910B").destination
    assert load(out).keys() == {WEIGHT}
    assert_same(load(out)[WEIGHT], decoded(codes(N, K), scale, block).bfloat16())
    assert json.loads((out / "params.json").read_text()) == {"dim": K}


NVFP4, (BLOCKS, EXPONENTS, _) = declaring("modelopt", quant_algo="NVFP4"), gpt_oss_stack()
A, G, M = awq_layer()[0], gptq_layer()[0], modelopt_layers()["NVFP4"][0]
REFUSALS = {
    "no zero points": (AWQ, {"qweight": A["qweight"], "scales": A["scales"]}, "qzeros' is missing"),
    "another group size": (declaring("awq", group_size=32), A, "implies [6, 136]"),
    "GPTQ's tensors": (AWQ, G, "implies"),
    "GEMV": (declaring("awq", version="gemv"), A, "4-bit gemv"),
    "scaled activations": (AWQ, A | {"act.scales": scales(N)}, "scaled activations"),
    "both forms": (AWQ, A | {"weight": normal(N, K)}, "has as well"),
    "3 bits": (declaring("gptq", bits=3), G, "'3' bits"),
    "Marlin": (declaring("gptq", bits=4, checkpoint_format="marlin"), G, "'marlin'"),
    "group out of range": (GPTQ, G | {"g_idx": G["g_idx"] + 1}, "outside the 6"),
    "short g_idx": (GPTQ, G | {"g_idx": G["g_idx"][1:]}, f"implies [{K}]"),
    "float codes": (GPTQ, G | {"qweight": G["qweight"].float()}, "has int32"),
    "no second scale": (NVFP4, {"weight": M["weight"], "weight_scale": M["weight_scale"]}, "_2' is missing"),
    "NaN scale": (NVFP4, M | {"weight_scale": torch.full((N, K // 16), torch.nan).to(E4M3)}, "NaN"),
    "another algorithm": (declaring("modelopt", quant_algo="FP8"), M, "no quant_algo"),
    "smoothed": (NVFP4, M | {"pre_quant_scale": scales(K)}, "ModelOpt"),
    "unknown algorithm": (declaring("modelopt", quant_algo="W4A16_AWQ"), M, "'W4A16_AWQ'"),
    "no exponents": (declaring("mxfp4"), {"x_blocks": BLOCKS}, "x_scales' is missing"),
    "flat blocks": (declaring("mxfp4"), {"x_blocks": BLOCKS.flatten(2), "x_scales": EXPONENTS}, "shape"),
}


@pytest.mark.parametrize("case", REFUSALS)
def test_refusal(case, source, refused):
    config, tensors, words = REFUSALS[case]
    write_model(source, layer(tensors), config=config)
    refused(words)
