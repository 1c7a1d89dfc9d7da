"""The values and the error figures of every target format."""

import json
import math

import pytest
import torch
from checkpoint.samples import (
    UP,
    assert_same,
    block_config,
    codes,
    config_of,
    decoded,
    load,
    normal,
    ones,
    quantised,
    scale_name,
    scales,
    write_file,
    write_model,
)

import softcann as sc
from softcann.checkpoint import convert, plan

WEIGHT = f"{UP}.weight"
EIGHT_BIT = ["int8", "fp8", "mxfp8", "hifloat8"]
FLOATS = [torch.float16, torch.bfloat16, torch.float32]
pytestmark = pytest.mark.usefixtures("small_chunks")


def assert_errors(report, values, result):
    error = (result.double() - values.double()).norm().item()
    assert report.relative_error == pytest.approx(error / values.double().norm().item(), rel=1e-3)
    assert report.rms_error == pytest.approx(error / math.sqrt(values.numel()), rel=1e-3, abs=0)


def assert_quantised(out, conversion, values, format, peak=None):
    elements, scale, block = quantised(values, format, peak)
    result = load(out)
    assert result.keys() == {WEIGHT, scale_name(UP, format)}
    assert_same(result[WEIGHT], elements)
    assert_same(result[scale_name(UP, format)], scale)
    assert_errors(conversion.tensors[WEIGHT], values, decoded(elements, scale, block))


@pytest.mark.parametrize("target", FLOATS, ids=str)
@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_plain_floats(dtype, target, source, out):
    shapes = {"matrix": (150, 201), "vector": (5,), "scalar": (), "empty": (0, 3), "filter": (2, 3, 4, 5)}
    tensors = {name: normal(*shape, dtype=dtype) for name, shape in shapes.items()}
    untouched = {
        "ids": torch.arange(5),
        "mask": torch.tensor([True, False, True]),
        "bytes": codes(3, dtype=torch.uint8),
    }
    conversion = convert(write_file(source, tensors | untouched), out, to=target)
    result = load(out)
    for name, tensor in tensors.items():
        assert_same(result[name], tensor.to(target))
    for name, tensor in untouched.items():
        assert_same(result[name], tensor)
    assert_errors(conversion.tensors["matrix"], tensors["matrix"], result["matrix"])


def test_float64_rounds_once(source, out):
    convert(
        write_file(source, {"a": torch.tensor([1 + 2**-8 + 2**-40], dtype=torch.float64)}), out, to="bfloat16"
    )
    assert load(out)["a"].item() == 1.0078125


@pytest.mark.parametrize("format", EIGHT_BIT)
@pytest.mark.parametrize("shape", [(150, 192), (77, 201), (2, 12_001), (9, 1)], ids=str)
def test_quantising(shape, format, source, out):
    values = normal(*shape) * 10.0 ** torch.linspace(-3, 2, shape[0])[:, None]
    values[0] = 0
    values = values.bfloat16()
    conversion = convert(write_file(source, {WEIGHT: values}), out, to=format)
    if shape[1] == 1 and format != "mxfp8":  # a row's only value is its peak, so the error is mere noise
        assert_same(load(out)[WEIGHT], quantised(values, format)[0])
    else:
        assert_quantised(out, conversion, values, format)


@pytest.mark.parametrize("format", EIGHT_BIT)
@pytest.mark.parametrize("block", [(128, 128), (16, 24)], ids=str)
def test_block_fp8_is_requantised_without_passing_through_bfloat16(block, format, source, out):
    weight, scale = codes(150, 288), scales(-(-150 // block[0]), -(-288 // block[1]))
    write_model(source, {WEIGHT: weight, f"{WEIGHT}_scale_inv": scale}, config=block_config(*block))
    assert_quantised(out, convert(source, out, to=format), decoded(weight, scale, block), format)


@pytest.mark.parametrize("format", EIGHT_BIT)
@pytest.mark.parametrize("magnitude", [1e-37, 1e38])
def test_quantising_at_the_ends_of_float32(magnitude, format, source, out):
    values = normal(4, 64) * magnitude
    assert_quantised(out, convert(write_file(source, {WEIGHT: values}), out, to=format), values, format)


def test_int8_rounds_ties_to_even(source, out):
    convert(write_file(source, {WEIGHT: torch.tensor([[-127, 0.5, 1.5, -2.5, 0.75]])}), out, to="int8")
    assert load(out)[WEIGHT].tolist() == [[-127, 0, 2, -2, 1]]


def test_the_hifloat8_peak_is_used_and_recorded(source, out):
    values = normal(8, 40)
    conversion = convert(write_model(source, {WEIGHT: values}, config={}), out, to="hif8", hif8_max=1)
    assert_quantised(out, conversion, values, "hifloat8", 1.0)
    settings = config_of(out)["quantization_config"]
    assert (settings["quant_method"], settings["hif8_max"]) == ("hif8", 1)


@pytest.mark.parametrize("format", EIGHT_BIT)
@pytest.mark.parametrize("kind", ["file", "folder", "folder without config"])
def test_all_that_is_written_is_read(kind, format, source, out, tmp_path):
    values = normal(40, 96)
    if kind == "file":
        write_file(source, {WEIGHT: values})
    else:
        write_model(source, {WEIGHT: values}, config={} if kind == "folder" else None)
    convert(source, tmp_path / "middle", to=format)
    convert(tmp_path / "middle", out, to="float32")
    assert load(out).keys() == {WEIGHT}
    assert_same(load(out)[WEIGHT], decoded(*quantised(values, format)))
    assert convert(out, tmp_path / "again", to="float32").source_format == "plain floats"


@pytest.mark.parametrize("format", ["int8", "fp8", "mxfp8"])
def test_a_weight_already_in_the_format_is_not_quantised_again(format, source, out, tmp_path):
    convert(write_file(tmp_path / "plain", {WEIGHT: normal(40, 96)}), source, to=format)
    assert convert(source, out, to=format).largest_errors() == []
    assert out.read_bytes() == source.read_bytes()


@pytest.mark.parametrize("values", [[1, 65536], [float("-inf"), -65536], [float("nan"), 65536]], ids=str)
def test_overflow_stops_the_run(values, source, refused):
    write_file(source, {"fine": normal(3).bfloat16(), "large": torch.tensor(values).bfloat16()})
    refused("'large'", "overflows float16", chip="310P")


def test_overflow_in_the_last_edge_block_is_found(source, refused):
    scale = torch.ones(2, 3)
    scale[1, 2] = 65520
    write_model(source, {WEIGHT: ones(129, 257), f"{WEIGHT}_scale_inv": scale}, config=block_config())
    refused(WEIGHT, "overflows float16", to="float16")


@pytest.mark.parametrize("format", ["bfloat16", "float32", "int8"])
@pytest.mark.parametrize(("code", "scale"), [(0x7F, 1), (0x38, math.nan), (0x38, math.inf), (0x7E, 1e38)])
def test_a_scaled_weight_that_is_not_finite_stops_the_run(code, scale, format, source, refused):
    weight = ones(2, 2)
    weight.view(torch.uint8)[1, 1] = code
    write_model(
        source, {WEIGHT: weight, f"{WEIGHT}_scale_inv": torch.tensor([[float(scale)]])}, config=block_config()
    )
    refused(WEIGHT, "infinity or NaN", to=format)


def test_float64_beyond_float32_stops_the_run(source, refused):
    write_file(source, {"wide": torch.tensor([1e300], dtype=torch.float64)})
    refused("'wide'", "overflow", to="float32")


@pytest.mark.parametrize("format", EIGHT_BIT)
def test_infinity_cannot_be_quantised(format, source, refused):
    write_file(source, {WEIGHT: torch.tensor([[1, math.inf]])})
    refused(WEIGHT, "infinity", to=format)


def test_a_mask_keeps_its_infinities(source, out, tmp_path):
    mask = torch.tensor([0, -math.inf, 1.001])
    conversion = convert(
        write_file(source, {"mask": mask}), out, to="float16", report=tmp_path / "report.json"
    )
    assert_same(load(out)["mask"], mask.half())
    assert "'mask'" in conversion.notes[0]
    finite = mask.nan_to_num(neginf=0)
    assert_errors(conversion.tensors["mask"], finite, finite.half())
    json.loads((tmp_path / "report.json").read_text(), parse_constant=pytest.fail)


@pytest.mark.parametrize(
    ("magnitude", "dtype"), [(1e30, torch.bfloat16), (1e-30, torch.bfloat16), (1e-30, torch.float16)]
)
def test_errors_are_right_where_squares_leave_float32(magnitude, dtype, source, out):
    values = normal(100) * magnitude
    conversion = convert(write_file(source, {"a": values}), out, to=dtype)
    assert_errors(conversion.tensors["a"], values, values.to(dtype))


def test_the_report_lists_every_tensor(source, out):
    tensors = {WEIGHT: normal(8, 64), "model.norm.weight": normal(64)}
    conversion = convert(write_model(source, tensors), out, to="int8", report=out / "errors.json")
    report = json.loads((out / "errors.json").read_text())
    assert report["output_bytes"] == (out / "model.safetensors").stat().st_size
    assert report["tensors"]["model.norm.weight"] == {
        "source": "float32",
        "target": "float32",
        "relative_error": 0,
        "rms_error": 0,
    }
    assert report["tensors"][WEIGHT]["target"] == "scaled int8"
    assert report["tensors"][WEIGHT]["relative_error"] == conversion.largest_errors()[0][1].relative_error > 0


def test_the_chip_in_force_has_no_effect(source, out, refused, tmp_path):
    values = normal(4, 32).bfloat16()
    with sc.use_chip("310P"):  # which refuses these dtypes, and would saturate float16
        assert_quantised(out, convert(write_file(source, {WEIGHT: values}), out, to="mxfp8"), values, "mxfp8")
        write_file(source, {"a": torch.tensor([1e5])})
        refused("overflows", destination=tmp_path / "other", to="float16")


def test_rows_past_the_limit_are_refused(source, refused):
    write_file(source, {WEIGHT: ones(1, plan.MAX_ROW_ELEMENTS + 1)})
    refused(WEIGHT, "over the limit", to="int8")
