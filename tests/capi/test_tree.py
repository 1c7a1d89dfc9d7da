"""`softcann sdk`: what it makes, and what it leaves alone."""

import re
import shlex
import sysconfig
from pathlib import Path

import pytest

import softcann as sc
from softcann.capi import interface
from softcann.capi.sdk import build_sdk
from softcann.ops import OPERATORS

ROOT = Path(__file__).parents[2]


@pytest.mark.parametrize(("compiler", "language", "standard"), [("cc", "c", "c11"), ("c++", "c++", "c++11")])
def test_each_header_stands_alone(tree, compiler, language, standard):
    include = tree.root / "include"
    files = [path for path in include.rglob("*.h") if path.parent.name in ("acl", "aclnn")]
    files += include / "aclnnop/aclnn_cast.h", include / "aclnnop/level2/aclnn_cast.h"  # all have one frame
    assert {"acl.h", "acl_base.h", "acl_rt.h", "acl_meta.h", "aclnn_base.h"} <= {path.name for path in files}
    flags = "-fsyntax-only", "-Wall", "-Wextra", "-Werror", "-pedantic", f"-std={standard}", f"-I{include}"
    tree.run(compiler, *flags, "-x", language, *files)


def test_an_awkward_path_a_built_in_chip_and_a_rebuild(new_tree, tmp_path, monkeypatch):
    monkeypatch.setenv("CC", "cc -O0")
    root = tmp_path / "a \"b\" 'c' $(touch d) `e` \\ ,é中 ??) "
    root.mkdir()
    tree = new_tree(root, "--chip", "310P", PYTHONPATH=str(root))  # which puts it in the C source too
    assert shlex.split(tree.output.stdout.splitlines()[-1]) == ["source", str(root / "set_env.sh")]
    script = '. "$ASCEND_HOME_PATH/set_env.sh"; printenv ASCEND_TOOLKIT_HOME ASCEND_OPP_PATH LD_LIBRARY_PATH'
    lines = tree.run("sh", "-c", script, LD_LIBRARY_PATH="/earlier").stdout.splitlines()
    assert lines == [str(root), f"{root}/opp", f"{root}/lib64:/earlier"]
    program = tree.build("chip.c")
    assert tree.run(program).stdout.startswith("Ascend310P3 ")

    (root / "include/mine.h").write_text("kept")
    build_sdk(root, "910A")
    assert tree.run(program).stdout.startswith("Ascend910A ")
    assert (root / "include/mine.h").read_text() == "kept"


@pytest.mark.parametrize("name", [".", "set_env.sh"])
def test_what_it_did_not_make_is_refused(tmp_path, name):
    (tmp_path / "set_env.sh").write_text("a real CANN")
    with pytest.raises(sc.SoftcannError, match="did not make it"):
        build_sdk(tmp_path / name)
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [("set_env.sh", "a real CANN")]


def refused(folder, words, chip="950"):
    with pytest.raises(sc.SoftcannError, match=words):
        build_sdk(folder, chip)
    assert not folder.exists()


def test_bad_arguments_leave_nothing(tmp_path):
    refused(tmp_path / "a:b", "LD_LIBRARY_PATH")
    refused(tmp_path / "sdk", "Unknown chip", "911")


@pytest.mark.parametrize("compiler", ["no-such-compiler", "false"])
def test_a_missing_or_broken_compiler(tmp_path, monkeypatch, compiler):
    monkeypatch.setenv("CC", compiler)
    refused(tmp_path / "sdk", "apt install build-essential")


def test_missing_python_files(tmp_path, monkeypatch):
    monkeypatch.setattr(sysconfig, "get_path", lambda name: tmp_path)
    refused(tmp_path / "sdk", r"no Python\.h.*apt install libpython3\.\d+-dev")
    monkeypatch.setitem(sysconfig.get_config_vars(), "LDVERSION", "3.99")
    refused(tmp_path / "sdk", r"no libpython3\.99\.so.*--enable-shared")


def test_a_header_shows_the_prototype_and_the_dtypes(tree):
    text = " ".join((tree.root / "include/aclnnop/aclnn_ceil.h").read_text().split())
    assert "aclnnCeilGetWorkspaceSize(const aclTensor *self, aclTensor *out, uint64_t *workspaceSize," in text
    assert "910B, 950, none: float16, bfloat16, float32, float64" in text


def test_only_implemented_operators_are_exported(tree):
    exported = tree.symbols(tree.library, "--defined-only")
    phases = {name for name in exported if name.endswith("GetWorkspaceSize")}
    assert phases == {f"{each.c_name}GetWorkspaceSize" for each in OPERATORS.values()}


def test_another_native_source_or_operator_changes_the_fingerprint(tmp_path, monkeypatch):
    seen = {interface.fingerprint()}
    monkeypatch.setattr(interface, "NUMBERED_OPERATORS", interface.NUMBERED_OPERATORS[1:])
    seen.add(interface.fingerprint.__wrapped__())
    monkeypatch.setattr(interface, "NATIVE", tmp_path)
    seen.add(interface.fingerprint.__wrapped__())
    assert len(seen) == 3


@pytest.mark.parametrize(("chip", "name"), [("A2", "910B3"), ("310p1", "310P1"), ("950", "950PR_9599")])
def test_npu_smi_names_the_chip_where_build_scripts_look(tree, chip, name):
    script = "npu-smi info | awk 'NR == 7 {print $3}'"
    assert tree.run("sh", "-c", script, SOFTCANN_CHIP=chip).stdout == f"{name}\n"


def test_npu_smi_describes_a_board(tree):
    def field(chip, name):
        text = tree.run("npu-smi", "info", "-t", "board", "-i", "0", "-c", "0", SOFTCANN_CHIP=chip).stdout
        return re.search(rf"{name} +: (.*)", text)[1]

    assert (field("910B", "Chip Name"), field("A3", "NPU Name")) == ("910B3", "9391")
    assert "Unknown chip" in tree.run("npu-smi", "info", status=1, SOFTCANN_CHIP="911").stderr


def test_the_manual_names_every_function(tree):
    named = set(re.findall(r"`([aA]cl\w+)", (ROOT / "docs/c-library.md").read_text()))
    declared = {name for _, name, _ in tree.prototypes() if not name.startswith("aclnn")}
    assert declared - named == set()
