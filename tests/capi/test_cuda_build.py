"""torch_npu beside PyTorch's CUDA build, with stand-ins. tools/check_install.py can try the real ones."""

import subprocess
from pathlib import Path

import pytest
from support.processes import python

SOURCE = Path(__file__).with_name("programs") / "fake_torch.cpp"
CHECK = """
for name in (b"max_split_size_mb", b"per_process_memory_fraction", b"pinned_reserve_segment_size_mb"):
    assert ctypes.CDLL("libc10.so").has_option(name)
"""


@pytest.fixture(scope="module")
def folder(tree, tmp_path_factory):
    folder = tmp_path_factory.mktemp("torch")
    linked = ["-Wl,--no-as-needed,-rpath,$ORIGIN", f"-L{folder}", "-lc10"]
    libraries = {
        "c10": ["-DC10"],
        "c10_cuda": linked,
        "torch_npu": [*linked, f"-L{tree.root}/lib64", "-lhccl"],
    }
    for name, options in libraries.items():
        output = ["-o", folder / f"lib{name}.so", f"-Wl,-soname,lib{name}.so"]
        subprocess.run(["c++", "-shared", "-fPIC", SOURCE, *options, *output], check=True)
    (folder / "torch_npu").mkdir()
    (folder / "torch_npu/_C.py").write_text(f"import ctypes; ctypes.CDLL('{folder}/libtorch_npu.so')")
    return folder


def importing_torch(folder):
    return f"import ctypes, sys; sys.path.append('{folder}'); ctypes.CDLL('{folder}/libc10_cuda.so')\n"


def test_torch_npu_loads(tree, folder):
    code = importing_torch(folder) + "import torch_npu._C" + CHECK
    python("-c", code, LD_LIBRARY_PATH=str(tree.root / "lib64"))


def test_torch_npu_loads_after_attach(folder, cache):
    code = "import softcann; softcann.attach()\n" + importing_torch(folder) + "import torch_npu._C" + CHECK
    python("-c", code, **cache)


def test_without_torch_npu_cuda_keeps_its_options(tree, folder):
    python("-c", importing_torch(folder) + f"ctypes.CDLL({str(tree.library)!r})" + CHECK)
