"""Every scheme that is read gives the float32 recipe's bits, and every other is refused by name."""

import json

import pytest
import torch
from checkpoint.samples import (
    E4M3,
    UP,
    assert_same,
    block_config,
    codes,
    compressed_config,
    config_of,
    decoded,
    load,
    metadata_of,
    normal,
    ones,
    scales,
    write_file,
    write_model,
)

from softcann.checkpoint import convert

WEIGHT = f"{UP}.weight"
pytestmark = pytest.mark.usefixtures("small_chunks")


def method(name, **more):
    return {"quantization_config": {"quant_method": name} | more}


def text_tensor(value):
    return torch.tensor(list(json.dumps(value).encode()), dtype=torch.uint8)


def exponents(*shape):
    return (codes(*shape).view(torch.uint8) % 20) + 110


def test_a_short_edge_block_takes_its_size_from_the_config(source, out):
    tensors = {WEIGHT: ones(192, 128), f"{WEIGHT}_scale_inv": torch.tensor([[1.0], [2.0]])}
    convert(write_model(source, tensors, config=block_config()), out, chip="910B")
    assert_same(load(out)[WEIGHT], torch.cat([torch.ones(128, 128), torch.full((64, 128), 2)]).bfloat16())


def test_the_product_rounds_in_float32(source, out):
    weight = torch.tensor([[0x39]], dtype=torch.uint8).view(E4M3)
    scale = torch.tensor([[0x3F815555]], dtype=torch.int32).view(torch.float32)
    convert(
        write_model(source, {WEIGHT: weight, f"{WEIGHT}_scale_inv": scale}, config=block_config()),
        out,
        to="bf16",
    )
    assert load(out)[WEIGHT].view(torch.int16).item() == 0x3F92


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16, torch.float32], ids=str)
@pytest.mark.parametrize(
    ("shape", "block"),
    [
        ((256, 256), (128, 128)),
        ((576, 300), (128, 128)),
        ((129, 129), (128, 128)),
        ((130, 5), (128, 128)),
        ((3, 12_001), (128, 128)),
        ((50, 70), (7, 9)),
        ((5, 6), (1, 1)),
        ((3, 150, 140), (128, 64)),
    ],
    ids=str,
)
def test_block_fp8(shape, block, dtype, source, out):
    weight = codes(*shape)
    scale = scales(*shape[:-2], -(-shape[-2] // block[0]), -(-shape[-1] // block[1]))
    write_model(source, {WEIGHT: weight, f"{WEIGHT}_scale_inv": scale}, config=block_config(*block))
    convert(source, out, to=dtype)
    assert_same(load(out)[WEIGHT], decoded(weight, scale, block).to(dtype))


ROWS, COLUMNS = SHAPE = (150, 200)
WHOLE, ROW = SHAPE, (1, COLUMNS)
MX_GROUPS = compressed_config("float", "group", group_size=32)
MX_GROUPS["quantization_config"]["format"] = "mxfp8-quantized"
SCHEMES = {
    "tensor FP8": (compressed_config("float", "tensor"), E4M3, "weight_scale", scales(1).bfloat16(), WHOLE),
    "channel FP8": (compressed_config(), E4M3, "weight_scale", scales(ROWS, 1).bfloat16(), ROW),
    "flat channel": (compressed_config(), E4M3, "weight_scale", scales(ROWS).half(), ROW),
    "block FP8": (
        compressed_config("float", "block", block_structure=[128, 64]),
        E4M3,
        "weight_scale",
        scales(2, 4),
        (128, 64),
    ),
    "tensor INT8": (compressed_config("int", "tensor"), torch.int8, "weight_scale", scales(1), WHOLE),
    "channel INT8": (compressed_config("int"), torch.int8, "weight_scale", scales(ROWS, 1), ROW),
    "block INT8": (
        compressed_config("int", "block", block_structure="64x64"),
        torch.int8,
        "weight_scale",
        scales(3, 4),
        (64, 64),
    ),
    "compressed MXFP8": (MX_GROUPS, E4M3, "weight_scale", exponents(ROWS, 7), (1, 32)),
    "MXFP8": (
        method("mxfp8", weight_block_size=[1, 32]),
        E4M3,
        "weight_scale_inv",
        exponents(ROWS, 7),
        (1, 32),
    ),
    "E8M0 blocks": (block_config(), E4M3, "scale", exponents(2, 2).view(torch.float8_e8m0fnu), (128, 128)),
    "per-tensor": (method("fp8"), E4M3, "weight_scale", scales(1).reshape(()), WHOLE),
    "HiFloat8": (method("hif8"), torch.uint8, "weight_scale", scales(ROWS, 1), ROW),
    "ComfyUI": (None, E4M3, "weight_scale", scales(1).reshape(()), WHOLE),
    "older ComfyUI": (None, torch.float8_e5m2, "scale_weight", scales(1), WHOLE),
}


@pytest.mark.parametrize("case", SCHEMES)
def test_scheme(case, source, out):
    config, dtype, leaf, scale, block = SCHEMES[case]
    weight = codes(*SHAPE, dtype=dtype)
    if dtype == torch.uint8:
        weight[(weight & 0x7F == 0x6F) | (weight == 0x80)] = 0  # HiFloat8's infinities and NaN
    tensors = {
        WEIGHT: weight,
        f"{UP}.{leaf}": scale,
        f"{UP}.input_scale": scales(1),
        f"{UP}.bias": normal(ROWS).bfloat16(),
    }
    convert(write_model(source, tensors, config=config), out, to="bfloat16")
    result = load(out)
    assert result.keys() == {WEIGHT, f"{UP}.bias"}
    grid = scale.reshape(-(-ROWS // block[0]), -1)
    assert_same(result[WEIGHT], decoded(weight, grid, block).bfloat16())


def test_groups_are_matched_by_name_then_pattern_then_class(source, out):
    config = compressed_config("int")
    groups = config["quantization_config"]["config_groups"]
    for target, size in (("re:.*attn", [2, 4]), ("0.attn", [4, 2])):
        weights = {"num_bits": 8, "type": "float", "strategy": "block", "block_structure": size}
        groups[target] = {"targets": [target], "weights": weights, "format": "float-quantized"}
    cases = {"0.mlp": (torch.int8, (1, 4)), "1.attn": (E4M3, (2, 4)), "0.attn": (E4M3, (4, 2))}
    tensors = {}
    for module, (dtype, block) in cases.items():
        tensors[f"{module}.weight"] = codes(4, 4, dtype=dtype)
        tensors[f"{module}.weight_scale"] = scales(4 // block[0], 4 // block[1])
    convert(write_model(source, tensors, config=config), out, to="float32")
    for module, (_, block) in cases.items():
        expected = decoded(tensors[f"{module}.weight"], tensors[f"{module}.weight_scale"], block)
        assert_same(load(out)[f"{module}.weight"], expected)


@pytest.mark.parametrize(
    ("extra", "metadata"),
    [
        ({"scaled_fp8": ones(2), "a.scale_input": torch.tensor(1.0)}, None),
        ({"a.comfy_quant": text_tensor({"format": "float8_e4m3fn"})}, None),
        ({}, {"_quantization_metadata": json.dumps({"layers": {"a": {"format": "float8_e4m3fn"}}})}),
    ],
)
def test_comfyui_markers_go_and_promise_a_scale(extra, metadata, source, out, refused):
    write_file(source, {"a.weight": ones(1, 1)} | extra, metadata)
    refused("'a.weight'", "scale is missing")
    write_file(source, {"a.weight": ones(1, 1), "a.scale_weight": torch.tensor(0.5)} | extra, metadata)
    convert(source, out, to="float16")
    assert load(out).keys() == {"a.weight"}
    assert_same(load(out)["a.weight"], torch.tensor([[0.5]]).half())
    assert metadata_of(out) == {"format": "pt"}


def test_fp8_without_scales_and_parameters_named_like_scales(source, out):
    tensors = {
        "a.weight": codes(3, 4),
        "norm.scale": codes(4),
        "logit": normal(1),
        "logit_scale": normal(1, seed=2),
    }
    convert(write_file(source, tensors), out, to="float32")
    for name, tensor in tensors.items():
        assert_same(load(out)[name], tensor.float())


def test_cache_scales_go_and_parameters_of_the_same_names_stay(source, out):
    kept = {WEIGHT: ones(2, 2), "attention.q_scale": normal(8), "block.output_scale": normal(1)}
    dropped = {f"{WEIGHT}_scale_inv": scales(1, 1), "attention.k_scale": torch.tensor(1.0)}
    convert(write_model(source, kept | dropped, config=block_config(128.0, 128.0)), out, to="bfloat16")
    assert load(out).keys() == kept.keys()


def test_zero_points_of_zero_are_dropped(source, out):
    tensors = {WEIGHT: codes(2, 2, dtype=torch.int8), f"{WEIGHT}_scale": scales(2, 1)}
    tensors[f"{WEIGHT}_zero_point"] = torch.zeros(2, 1, dtype=torch.int8)
    convert(write_model(source, tensors, config=compressed_config("int")), out, to="float32")
    assert load(out).keys() == {WEIGHT}


def compressed_with(**changes):
    return {"quantization_config": compressed_config()["quantization_config"] | changes}


FP8, INT8, ONE = ones(4, 4), codes(4, 4, dtype=torch.int8), torch.ones(1, 1)
PLAIN = {"weight": normal(4, 4)}
REFUSALS = {
    "unknown": (method("hqq"), PLAIN, "'hqq'"),
    "nested": ({"text_config": method("quark")}, PLAIN, "'quark'"),
    "two configs": (method("fp8") | {"text_config": method("hif8")}, PLAIN, "several different"),
    "INT4 experts": (method("fp8", expert_dtype="int4"), PLAIN, "'int4'"),
    "packed FP4": (block_config(), {"weight": INT8, "scale": exponents(4, 1)}, "packed FP4"),
    "packed": (compressed_with(format="pack-quantized"), PLAIN, "'pack-quantized'"),
    "4 bits": (compressed_config("int", num_bits=4), PLAIN, "'int4'"),
    "asymmetric": (compressed_config("int", symmetric=False), PLAIN, "asymmetric"),
    "strategy": (compressed_config("float", "tensor_group"), PLAIN, "'tensor_group'"),
    "floats said to be compressed": (
        compressed_config(),
        PLAIN | {"weight_scale": scales(4, 1)},
        "scaled float32",
    ),
    "rotated": (compressed_with(transform_config={"config_groups": {"u": {}}}), PLAIN, "transforms"),
    "sparse": (compressed_with(sparsity_config={"format": "sparse-24-bitmask"}), PLAIN, "sparse-24"),
    "zero point": (
        compressed_config("int"),
        {"weight": INT8, "weight_scale": scales(4, 1), "weight_zero_point": INT8},
        "zero points",
    ),
    "bytes as FP8": (compressed_config(), {"weight": exponents(4, 4), "scale": scales(4, 1)}, "scaled uint8"),
    "malformed": (compressed_with(config_groups={"g": ["Linear"]}), PLAIN, "malformed"),
    "bits as text": (compressed_config(num_bits="8"), PLAIN, 'a number, not "8"'),
    "GPTQ's bits as text": (method("GPTQ", bits="4"), PLAIN, 'a number, not "4"'),
    "not an object": ({"quantization_config": "fp8"}, PLAIN, "malformed"),
    "block size": (block_config(0, 128), PLAIN, "positive integers"),
    "no scale": (block_config(), {"weight": FP8}, f"'{WEIGHT}' in"),
    "no INT8 scale": (compressed_config("int"), {"weight": INT8}, "scale is missing"),
    "no weight": (block_config(), {"weight_scale_inv": ONE}, "weight is missing"),
    "wrong grid": (block_config(), {"weight": FP8, "weight_scale_inv": scales(2, 2)}, "implies [1, 1]"),
    "turned grid": (block_config(2, 1), {"weight": FP8, "weight_scale_inv": scales(4, 2)}, "implies [2, 4]"),
    "scales by column": (
        compressed_config(),
        {"weight": FP8, "weight_scale": scales(1, 4)},
        "implies [4, 1]",
    ),
    "two scales": (
        block_config(),
        {"weight": FP8, "weight_scale_inv": ONE, "weight_scale": ONE},
        "two scales",
    ),
    "scaled float": (block_config(), PLAIN | {"weight_scale_inv": ONE}, "scaled float32"),
    "config deleted": ({}, {"weight": FP8, "weight_scale_inv": scales(2, 2)}, "original config.json"),
    "bare INT8": (None, {"weight": INT8, "weight_scale": ONE}, "no quantization_config"),
    "unknown scale": (None, {"weight": FP8, "qscale_weight": ONE}, "qscale_weight"),
    "bare GPTQ": (None, {"qweight": INT8}, "GPTQ"),
    "bare torchao": (None, {"_weight_qdata": FP8, "_weight_scale": scales(4, 1)}, "torchao"),
    "bare NVFP4": (None, {"weight": exponents(4, 2), "weight_scale": FP8, "weight_scale_2": ONE}, "NVFP4"),
    "ComfyUI format": (None, {"weight": FP8, "comfy_quant": text_tensor({"format": "nvfp4"})}, "'nvfp4'"),
    "FNUZ": (None, {"weight": FP8.view(torch.float8_e4m3fnuz)}, "float8_e4m3fnuz"),
    "FP4": (None, {"weight": FP8.view(torch.float4_e2m1fn_x2)}, "float4_e2m1"),
}


@pytest.mark.parametrize("case", REFUSALS)
def test_refusal(case, source, refused):
    config, tensors, words = REFUSALS[case]
    write_model(source, {f"{UP}.{leaf}": tensor for leaf, tensor in tensors.items()}, config=config)
    refused(words)


@pytest.mark.parametrize("status", ["frozen", "calibration", "initialized"])
def test_under_any_other_status_the_tensors_decide(status, source, out):
    dense, scale = normal(4, 4).bfloat16(), scales(4, 1)
    tensors = {"0.coded.weight": codes(4, 4), "0.dense.weight": dense}
    tensors |= {
        "0.coded.weight_scale": scale,
        "0.dense.weight_scale": scale,
        "0.dense.input_scale": scales(1),
    }
    convert(
        write_model(source, tensors, config=compressed_with(quantization_status=status)), out, chip="910B"
    )
    assert (load(out).keys(), config_of(out)) == ({"0.coded.weight", "0.dense.weight"}, {})
    assert_same(load(out)["0.coded.weight"], decoded(codes(4, 4), scale, (1, 4)).bfloat16())
    assert_same(load(out)["0.dense.weight"], dense)


def test_frozen_weights_that_stay_are_declared_compressed(source, out):
    tensors = {WEIGHT: FP8, f"{WEIGHT}_scale": scales(4, 1)}
    convert(
        write_model(source, tensors, config=compressed_with(quantization_status="frozen")), out, chip="950"
    )
    assert config_of(out) == compressed_with(quantization_status="compressed")


def test_an_unknown_description_outside_the_config_is_refused(source, refused):
    (write_model(source, PLAIN, config={}) / "quantization_map.json").write_text("{}")
    refused("'quanto'")


def test_a_second_description_goes_with_its_scheme(source, out, tmp_path):
    write_model(source, {WEIGHT: FP8, f"{WEIGHT}_scale_inv": ONE}, config=block_config())
    (source / "hf_quant_config.json").write_text("{}")
    assert "hf_quant_config.json" in convert(source, out, chip="910B").notes[0]
    assert not (out / "hf_quant_config.json").exists()
    assert (convert(source, tmp_path / "same", chip="950").destination / "hf_quant_config.json").exists()


@pytest.mark.parametrize("weight", [FP8, INT8], ids=["FP8", "INT8"])
def test_a_shard_given_alone_is_not_read_as_unscaled(weight, source, refused):
    write_model(source, {WEIGHT: weight}, {f"{WEIGHT}_scale_inv": ONE}, config=block_config())
    refused("Give the folder", path=source / "model-00001-of-00002.safetensors")
