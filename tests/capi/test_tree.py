"""`softcann sdk`: what it makes, and what it leaves alone."""

import re
import shlex
import sysconfig
from dataclasses import replace
from pathlib import Path

import pytest

import softcann as sc
from softcann.capi import headers
from softcann.capi.sdk import build_sdk
from softcann.ops import OPERATORS, rounding

ROOT = Path(__file__).parents[2]


@pytest.mark.parametrize(("compiler", "language", "standard"), [("cc", "c", "c11"), ("c++", "c++", "c++11")])
def test_each_header_stands_alone(tree, compiler, language, standard):
    include = tree.root / "include"
    files = [path for path in include.rglob("*.h") if path.name not in ("aclnn_util.h", "op_errno.h")]
    assert {"acl.h", "acl_base.h", "acl_rt.h", "acl_meta.h", "aclnn_base.h"} <= {path.name for path in files}
    flags = "-fsyntax-only", "-Wall", "-Wextra", "-Werror", "-pedantic", f"-std={standard}", f"-I{include}"
    tree.run(compiler, *flags, "-x", language, *files)


def test_an_awkward_path_a_built_in_chip_and_a_rebuild(new_tree, tmp_path):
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


def test_a_new_operator_gets_its_header_by_itself(monkeypatch):
    monkeypatch.setattr(headers, "OPERATORS", (*OPERATORS, replace(rounding.CEIL, name="Up", header="up")))
    text = " ".join(headers.headers.__wrapped__()["aclnnop/aclnn_up.h"].split())
    assert "aclnnUpGetWorkspaceSize(const aclTensor *self, aclTensor *out, uint64_t *workspaceSize," in text


def test_a_library_with_older_native_code_is_recognised(tmp_path, monkeypatch):
    built = headers.fingerprint()
    (tmp_path / "embedding.c").write_text("/* a later version */")
    monkeypatch.setattr(headers, "NATIVE_SOURCE", tmp_path / "embedding.c")
    assert headers.fingerprint() != built


def test_the_manual_names_every_function(tree):
    named = set(re.findall(r"`([aA]cl\w+)", (ROOT / "docs/c-library.md").read_text()))
    exported = {
        name.removesuffix("GetWorkspaceSize") for name in tree.symbols(tree.library, "--defined-only")
    }
    assert exported - named == set()
