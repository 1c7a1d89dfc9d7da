import pytest
from llvmlite import binding


@pytest.mark.parametrize(
    ("target", "present", "absent"),
    [
        ("x86-64", "%xmm", "%ymm"),
        ("x86-64-v3", "vcvtps2ph", "%zmm"),
        ("x86-64-v4", "%zmm", "fcvtn"),
        ("aarch64", "fcvtn", "%xmm"),
        ("sm_80", ".target sm_80", "%xmm"),
        ("sm_90", ".target sm_90", "%xmm"),
        ("host", "cast_float32_to_float16:", ".target"),
    ],
)
def test_assembly_is_for_the_target(softcann, target, present, absent):
    out = softcann("kernel", "cast", "f32", "f16", "--target", target).out
    assert present in out
    assert absent not in out


@pytest.mark.parametrize(("target", "triple"), [("aarch64", "aarch64"), ("sm_90", "nvptx64")])
def test_the_ir_is_a_whole_module(softcann, target, triple):
    module = binding.parse_assembly(
        softcann("kernel", "cast", "hif8", "e2m1", "--ir", "--target", target).out
    )
    module.verify()
    assert module.triple.startswith(triple)


def test_saturation_and_the_chip_change_the_kernel(softcann):
    options = [], ["--saturate"], ["--chip", "910A"]
    assert len({softcann("kernel", "cast", "f32", "f16", *each).out for each in options}) == 3


def test_bad_arguments(softcann):
    assert "aarch64, sm_80" in softcann("kernel", "cast", "f32", "f16", "--target", "z80", status=1).err
    assert "161002" in softcann("kernel", "cast", "f32", "hif8", "--chip", "910B", status=1).err
