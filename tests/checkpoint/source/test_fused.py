"""Fused weights decode as their pieces do, each under its own scales."""

import json

import pytest
import torch
from checkpoint.samples import (
    assert_same,
    block_config,
    codes,
    compressed_config,
    decoded,
    load,
    quantised,
    scales,
    write_model,
)
from typer.testing import CliRunner

from softcann.checkpoint import check, convert
from softcann.cli import app

pytestmark = pytest.mark.usefixtures("small_chunks")

COLUMNS = 200
ATTENTION, MLP = "model.layers.0.self_attn", "model.layers.0.mlp"
QKV, GATE_UP = f"{ATTENTION}.qkv_proj.weight", f"{MLP}.gate_up_proj.weight"
MIMO = block_config() | {"model_type": "mimo_v2", "num_key_value_heads": 4}


def joined(*heights, seed=0):
    """The codes, scales and values of pieces that were quantised apart."""
    pieces = [
        (codes(rows, COLUMNS, seed=number), scales(-(-rows // 128), 2, seed=number))
        for number, rows in enumerate(heights, seed)
    ]
    values = torch.cat([decoded(*piece, (128, 128)) for piece in pieces])
    return *map(torch.cat, zip(*pieces, strict=True)), values


def attention(heads, kv_heads, width, **more):
    sizes = {"num_attention_heads": heads, "num_key_value_heads": kv_heads, "head_dim": width}
    return block_config() | {"text_config": sizes | more | {"hidden_size": COLUMNS}}


def write(source, name, heights, config):
    elements, scale, values = joined(*heights)
    write_model(source, {name: elements, f"{name}_scale_inv": scale}, config=config)
    return values


def read(source, out, **options):
    return load(convert(source, out, to="float32", overwrite=True, **options).destination)


SETTLED = {
    "gate and up": (GATE_UP, (192, 192), block_config()),
    "a whole gate and up": (GATE_UP, (384,), block_config()),
    "Q, K and V": (QKV, (576, 192, 192), attention(9, 3, 64)),
    "whole Q, K and V": (QKV, (960,), attention(9, 3, 64)),
    "only the last piece is short": (QKV, (576,), attention(1, 1, 128, v_head_dim=320)),
    "thirds": (QKV, (200, 200, 200), block_config()),
    "ranks": (QKV, (288,) * 4, attention(4, 4, 96)),
    "MiMo": (QKV, (320,) * 4, MIMO),
    "MiMo with as many scales as a whole": (QKV, (240,) * 4, MIMO),
    "MiMo quantised again": (QKV, (1280,), MIMO),
    "compressed-tensors": (GATE_UP, (448,), compressed_config(strategy="block", block_structure=[128, 128])),
    "gpt-oss": (GATE_UP, (448,), block_config() | {"model_type": "gpt_oss"}),
}


@pytest.mark.parametrize("case", SETTLED)
def test_a_layout_that_can_be_known(case, source, out):
    name, heights, config = SETTLED[case]
    values = write(source, name, heights, config)
    result = read(source, out)
    assert result.keys() == {name}
    assert_same(result[name], values)


AMBIGUOUS = {
    "gate and up": (GATE_UP, block_config(), {"whole": (448,), "parts": (224, 224)}),
    "a short last block": (QKV, attention(3, 1, 112), {"whole": (560,), "parts": (336, 112, 112)}),
    "parts or ranks": (QKV, attention(8, 2, 96), {"parts": (768, 192, 192), 2: (576, 576)}),
}


@pytest.mark.parametrize("case", AMBIGUOUS)
def test_the_user_names_a_layout_that_cannot(case, tmp_path, out, refused):
    name, config, layouts = AMBIGUOUS[case]
    for layout, heights in layouts.items():
        source = tmp_path / str(layout)
        values = write(source, name, heights, config)
        refused(name, *(f"--fused-blocks {each}" for each in layouts), path=source)
        assert_same(read(source, out, fused_blocks=layout)[name], values)


@pytest.mark.parametrize("heights", [(224, 224), (192, 192)], ids=["ambiguous", "settled"])
def test_a_scheme_that_stays_is_copied_without_asking(heights, source, out):
    write(source, GATE_UP, heights, block_config())
    assert check(source, "950").fits
    result = load(convert(source, out, chip="950").destination)
    assert result.keys() == load(source).keys()
    for name, tensor in load(source).items():
        assert_same(result[name], tensor)


def test_the_commands_say_what_to_add(source, out, refused):
    values = write(source, GATE_UP, (224, 224), block_config())
    assert "--fused-blocks parts" in CliRunner().invoke(app, ["check", str(source), "--chip", "910B"]).output
    refused("whole, parts, or 2 to", to="float32", fused_blocks="halves")
    refused("--fused-blocks whole", to="float32", fused_blocks=4)
    CliRunner().invoke(app, ["convert", str(source), str(out), "--to", "int8", "--fused-blocks", "parts"])
    assert_same(load(out)[GATE_UP], quantised(values, "int8")[0])


def test_scales_that_fit_no_layout_are_refused(source, refused):
    write(source, GATE_UP, (130, 130, 60), block_config())
    refused("has the shape [5, 2]")


def test_one_scale_for_each_part(source, out):
    tensors = {QKV: codes(20, COLUMNS), f"{QKV}_scale": scales(3)}
    write_model(source, tensors, config=attention(3, 1, 4) | {"quantization_config": {"quant_method": "fp8"}})
    factors = scales(3).repeat_interleave(torch.tensor([12, 4, 4]))
    assert_same(read(source, out)[QKV], tensors[QKV].float() * factors[:, None])


@pytest.mark.parametrize("is_transposed", [False, True])
@pytest.mark.parametrize(("rows", "options"), [(192, {}), (224, {"fused_blocks": "parts"})])
def test_stacked_experts(rows, options, is_transposed, source, out):
    gate_up, down = f"{MLP}.experts.gate_up_proj", f"{MLP}.experts.down_proj"
    experts = [joined(rows, rows, seed=seed) for seed in (0, 2, 4)]
    elements, scale, values = map(torch.stack, zip(*experts, strict=True))
    tensors = {gate_up: elements, f"{gate_up}_scale_inv": scale, down: torch.ones(3, COLUMNS, rows)}
    if is_transposed:
        tensors = {name: tensor.mT for name, tensor in tensors.items()}
    write_model(source, tensors, config=block_config() | {"model_type": "llama4"})
    assert_same(read(source, out, **options)[gate_up], values.mT if is_transposed else values)


def test_mimo_s_index_names_its_ranks(source, out):
    elements, scale, values = joined(320, 320)
    write_model(source, {QKV: elements}, {f"{QKV}_scale_inv": scale}, config=MIMO)
    index = source / "model.safetensors.index.json"
    index.write_text(json.dumps(json.loads(index.read_text()) | {"metadata": {"tp_size": 2}}))
    assert_same(read(source, out)[QKV], values)


@pytest.mark.parametrize("heads_per_rank", [1, 2], ids=["full attention", "sliding window"])
def test_mimo_v2_flash_s_values_start_in_a_block_of_the_keys(heads_per_rank, source, out):
    key_rows, key_blocks = 192 * heads_per_rank, 1 + heads_per_rank
    ranks = [joined(320 * heads_per_rank, seed=rank) for rank in range(4)]
    elements, scale, values = map(torch.stack, zip(*ranks, strict=True))
    keys, vs = f"{ATTENTION}.k_proj.weight", f"{ATTENTION}.v_proj.weight"
    tensors = {keys: elements[:, :key_rows], f"{keys}_scale_inv": scale[:, :key_blocks]}
    tensors |= {vs: elements[:, key_rows:], f"{vs}_scale_inv": scale[:, key_blocks:]}
    tensors = {name: tensor.flatten(0, 1) for name, tensor in tensors.items()}
    result = read(write_model(source, tensors, config=MIMO | {"model_type": "mimo_v2_flash"}), out)
    assert_same(result[keys], values[:, :key_rows].flatten(0, 1))
    assert_same(result[vs], values[:, key_rows:].flatten(0, 1))
