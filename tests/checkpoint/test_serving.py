"""What `check` says of vllm-ascend, and what `--for vllm-ascend` writes, against the rules of its loader."""

import json
import re

import pytest
import torch
import transformers
from checkpoint.samples import (
    UP,
    assert_same,
    block_config,
    codes,
    compressed_config,
    config_of,
    decoded,
    load,
    normal,
    quantised,
    scales,
    write_file,
    write_model,
)
from typer.testing import CliRunner

from softcann.checkpoint import check, convert
from softcann.cli import app

LAYER, VLLM = "model.layers.0", {"loader": "vllm-ascend"}
QWEN = {"model_type": "qwen3_moe", "architectures": ["Qwen3MoeForCausalLM"], "dtype": "bfloat16"}
# The layers that vLLM builds, with the modules whose labels it looks up for each.
LAYERS = {
    "qkv": [f"self_attn.{kind}_proj" for kind in "qkv"],
    "o": ["self_attn.o_proj"],
    "experts": [f"mlp.experts.{e}.{kind}_proj" for e in range(2) for kind in ("gate", "up", "down")],
    "router": ["mlp.gate"],
}


@pytest.fixture
def tensors(source):
    names = [f"{LAYER}.{module}.weight" for modules in LAYERS.values() for module in modules]
    tensors = {name: normal(32, 64, seed=seed).bfloat16() for seed, name in enumerate(names)}
    tensors |= {"model.embed_tokens.weight": normal(8, 64), f"{LAYER}.self_attn.q_proj.bias": normal(32)}
    write_model(source, tensors, config=QWEN)
    return tensors


def labels_of(out):
    """Each layer's label. The loader raises if one is missing, or if those of a layer differ."""
    description = json.loads((out / "quant_model_description.json").read_text())
    assert description.keys() >= {*load(out), "lm_head.weight"}
    found = {key: {description[f"{LAYER}.{module}.weight"] for module in LAYERS[key]} for key in LAYERS}
    return {key: label for key, (label,) in found.items()}


@pytest.mark.parametrize(
    ("chip", "format", "label"), [("310P", "int8", "W8A8_DYNAMIC"), ("950", "mxfp8", "W8A8_MXFP8")]
)
def test_a_description_and_its_tensors(chip, format, label, tensors, source, out, tmp_path):
    convert(source, out, chip=chip, to=format, **VLLM)
    assert labels_of(out) == {"qkv": label, "o": label, "experts": label, "router": "FLOAT"}
    assert "quantization_config" not in config_of(out)
    name = f"{LAYER}.mlp.experts.1.up_proj.weight"
    elements, scale, block = quantised(tensors[name], format)
    expected = {name: elements, f"{name}_scale": scale}
    if format == "int8":
        expected[f"{name}_offset"] = torch.zeros(32, 1)
    written = {key: tensor for key, tensor in load(out).items() if key.startswith(name)}
    assert written.keys() == expected.keys()
    for key in expected:
        assert_same(written[key], expected[key])
    assert (check(out, chip).fits, check(out, chip).vllm_ascend.is_served) == (True, True)
    with pytest.raises(ValueError, match="only vllm-ascend"):
        transformers.AutoModelForCausalLM.from_pretrained(out, device_map="meta")
    back = convert(out, tmp_path / "back", to="float32").destination
    assert_same(load(back)[name], decoded(elements, scale, block))
    assert (config_of(back), load(back).keys()) == (QWEN | {"dtype": "float32"}, tensors.keys())


def test_a_fused_layer_stays_in_floats_whole(tensors, source, out):
    conversion = convert(source, out, chip="310P", to="int8", exclude=["k_proj", "experts.1.up_proj"], **VLLM)
    assert labels_of(out) == {"qkv": "FLOAT", "o": "W8A8_DYNAMIC", "experts": "FLOAT", "router": "FLOAT"}
    assert any("vllm-ascend joins them" in note for note in conversion.notes)


def test_layers_that_it_reads_without_a_scale_stay_in_floats(source, out):
    quantised_ones = [f"{LAYER}.self_attn.{name}" for name in ("indexer.wq_b", "wkv", "wo_b")]
    floats = ["indexer.wk", "indexer.weights_proj", "compressor.wkv", "compressor.wgate", "wo_a"]
    floats = [*(f"{LAYER}.self_attn.{name}" for name in floats), "model.vision_tower.layers.0.fc1"]
    write_model(source, {f"{name}.weight": normal(4, 8) for name in quantised_ones + floats}, config={})
    convert(source, out, chip="910B", to="int8", **VLLM)
    integers = {name for name, tensor in load(out).items() if tensor.dtype == torch.int8}
    assert integers == {f"{name}.weight" for name in quantised_ones}


def test_minimax_m2_s_float_experts_are_ignored_under_vllm_s_name(source, out):
    names = (f"model.layers.{n}.block_sparse_moe.experts.0.w{k}.weight" for n in "01" for k in "123")
    config = {"model_type": "minimax_m2", "architectures": ["MiniMaxM2ForCausalLM"]}
    write_model(source, {name: normal(4, 8) for name in names}, config=config)
    convert(source, out, chip="910B", to="int8", exclude="layers.1", **VLLM)
    patterns = [
        each[3:] for each in config_of(out)["quantization_config"]["ignore"] if each.startswith("re:")
    ]
    asked = (f"model.layers.{n}.mlp.experts.0.gate_proj" for n in "01")
    assert [any(re.match(pattern, name) for pattern in patterns) for name in asked] == [False, True]


def test_deepseek_v4_is_served_on_a_950_only_as_released(source, out, refused):
    tensors = {f"{UP}.weight": codes(4, 8), f"{UP}.scale": scales(1, 1)}
    write_model(source, tensors, config=block_config() | {"model_type": "deepseek_v4", "expert_dtype": "fp4"})
    assert check(source, "950").vllm_ascend.is_served
    refused("only as it was released", chip="950", to="bfloat16", **VLLM)
    convert(source, out, to="bfloat16")
    assert [check(out, chip).vllm_ascend.is_served for chip in ("910B", "950")] == [True, False]


def test_a_layer_whose_name_starts_that_of_a_float_one_stays_in_floats(source, out):
    tensors = {f"{LAYER}.{name}.weight": normal(4, 8) for name in ("fc", "fc2", "proj")}
    convert(write_model(source, tensors, config={}), out, chip="310P", to="int8", exclude="fc2", **VLLM)
    assert [name for name, tensor in load(out).items() if tensor.dtype == torch.int8] == [
        f"{LAYER}.proj.weight"
    ]


@pytest.mark.parametrize(("chip", "format"), [("910B", "int8"), ("950", "fp8")])
def test_compressed_tensors_where_it_is_served(chip, format, tensors, source, out):
    convert(source, out, chip=chip, to=format, **VLLM)
    assert config_of(out)["quantization_config"]["quant_method"] == "compressed-tensors"
    served = {other: check(out, other).vllm_ascend.is_served for other in ("910A", "310P", "910B", "950")}
    assert served == {"910A": False, "310P": False, "910B": format == "int8", "950": True}


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"to": "int8"}, "depends on the chip"),
        ({"chip": "910A"}, "does not run on a 910A"),
        ({"chip": "950", "to": "hifloat8"}, "does not serve hifloat8"),
        ({"chip": "910B", "to": "int8", "loader": "vllm"}, "transformers or vllm-ascend"),
    ],
)
def test_refusals(options, words, tensors, refused):
    refused(words, **VLLM | options)


def test_models_that_it_would_not_load_are_refused(tensors, source, refused, tmp_path):
    refused("config.json", path=write_file(tmp_path / "file", tensors), chip="910B", **VLLM)
    (source / "config.json").write_text("{}")
    refused("applies no scale", chip="910B", to="int8", include="embed_tokens", **VLLM)
    (source / "config.json").write_text('{"model_type": "mixtral"}')
    refused("experts of a 'mixtral'", chip="310P", to="int8", **VLLM)


def with_inputs(config, **inputs):
    config["quantization_config"]["config_groups"]["group_0"]["input_activations"] = inputs
    return config


INT4 = compressed_config("int", "group", num_bits=4, group_size=8)
INT4["quantization_config"]["format"] = "pack-quantized"
PACKED = {"weight_packed": torch.ones(4, 1, dtype=torch.int32), "weight_scale": scales(4, 1)}
INT8 = {"weight": codes(4, 8, dtype=torch.int8), "weight_scale": scales(4, 1)}
EXPERT = f"{LAYER}.mlp.experts.0.up_proj"
VERDICTS = {
    "floats": ({}, UP, {"weight": normal(4, 8)}, True),
    "FP8 without scales": ({}, UP, {"weight": codes(4, 8)}, False),
    "block FP8": (block_config(), UP, {"weight": codes(4, 8), "weight_scale_inv": scales(1, 1)}, None),
    "weights only": (compressed_config("int"), UP, INT8, False),
    "static": (with_inputs(compressed_config("int"), strategy="tensor"), UP, INT8, True),
    "static experts": (with_inputs(compressed_config("int"), strategy="tensor"), EXPERT, INT8, False),
    "INT4 experts": (INT4, EXPERT, PACKED, True),
    "INT4 layers": (INT4, UP, PACKED, False),
}


@pytest.mark.parametrize("case", VERDICTS)
def test_what_is_not_served_is_decoded(case, source, out):
    config, module, stored, is_served = VERDICTS[case]
    write_model(source, {f"{module}.{leaf}": tensor for leaf, tensor in stored.items()}, config=config)
    result = check(source, "950")
    assert (result.fits, result.vllm_ascend.is_served) == (True, is_served)
    assert (result.vllm_ascend.command is None) == bool(is_served)
    convert(source, out, chip="950", **VLLM)
    assert len(load(out)) == (len(stored) if is_served else 1)
    assert check(out, "950").vllm_ascend.is_served


def test_check_judges_a_scheme_that_is_not_read(source):
    tensors = {f"{UP}.weight": codes(4, 1, dtype=torch.uint8), "norm.weight": normal(4).bfloat16()}
    write_model(source, tensors, config={"quantization_config": {"quant_method": "bitsandbytes"}})
    result = check(source, "310P")
    assert ([tensor.name for tensor in result.refused], result.remedies) == (["norm.weight"], [])
    printed = CliRunner().invoke(app, ["check", str(source), "--chip", "910B"])
    assert printed.exit_code == 1
    for words in ("takes every stored dtype", "cannot be converted", "does not serve", "'bitsandbytes'"):
        assert words in printed.output


def test_the_command_takes_for(tensors, source, out):
    arguments = ["convert", str(source), str(out), "--chip", "310P", "--to", "int8", "--for", "vllm-ascend"]
    assert CliRunner().invoke(app, arguments).exit_code == 0
    assert labels_of(out)["o"] == "W8A8_DYNAMIC"
