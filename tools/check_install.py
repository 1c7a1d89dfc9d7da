"""Install softcann into empty environments outside the checkout, and use it there as a newcomer would.

python tools/check_install.py --from wheel git --npu     # with the README's first example
python tools/check_install.py --npu 2.15.0.post1         # the same, with that version of torch_npu
"""

import argparse
import json
import os
import re
import struct
import subprocess
import sys
import tempfile
import tomllib
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]

BUILD_AND_RUN = """
source sdk/set_env.sh
cc "$1" -I"$ASCEND_HOME_PATH/include" -L"$ASCEND_HOME_PATH/lib64" -lopapi_math -lascendcl -lnnopbase -o cast
./cast
"""


def run(*command, cwd):
    """Run a command as if the environment under `cwd` were active. Returns its output, then its errors."""
    path = f"{cwd}/environment/bin{os.pathsep}{os.environ['PATH']}"
    environment = os.environ | {"PATH": path, "PYTHONPATH": ""}
    done = subprocess.run(command, cwd=cwd, env=environment, capture_output=True, text=True, check=False)
    if done.returncode:
        sys.exit(f"{' '.join(map(str, command))} failed:\n{done.stdout}{done.stderr}")
    return done.stdout + done.stderr


def requirement(kind, folder):
    if kind == "git":
        return f"git+{ROOT.as_uri()}".replace("///", "//localhost/")  # pip wants a host after "name @"
    run(sys.executable, "-m", "build", f"--{kind}", "--outdir", folder / kind, ROOT, cwd=folder)
    return next((folder / kind).iterdir()).as_uri()


def oldest_dependencies():
    declared = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]
    return [each.split(",")[0].replace(">=", "==") for each in declared]


def use_base(folder):
    """The uses that need no extra: casts, the command line, the C library and the converter."""
    assert "Same bytes: True" in run("python", ROOT / "examples/demo.py", cwd=folder)
    assert "161002" in run("softcann", "explain", "161002", cwd=folder)

    run("softcann", "sdk", "sdk", cwd=folder)
    run("bash", "-ec", BUILD_AND_RUN, "bash", ROOT / "examples/cast.c", cwd=folder)

    header = json.dumps({"weight": {"dtype": "BF16", "shape": [2], "data_offsets": [0, 4]}}).encode()
    (folder / "in.safetensors").write_bytes(struct.pack("<Q", len(header)) + header + b"\x80\x3f\x00\xc0")
    run("softcann", "convert", "in.safetensors", "out.safetensors", "--chip", "310P", cwd=folder)
    assert (folder / "out.safetensors").read_bytes().endswith(struct.pack("<2e", 1, -2))


def use_npu(folder):
    """The README's first `softcann run` must print each line that the README shows for it."""
    readme = (ROOT / "README.md").read_text(encoding="utf-8")
    command, shown = re.search(r"^(softcann run .*?)^```\s*^```text\n(.*?)^```", readme, re.S | re.M).groups()
    printed = run("env", f"XDG_CACHE_HOME={folder}/cache", "bash", "-ec", command, cwd=folder)
    assert set(shown.splitlines()) <= set(printed.splitlines()), printed


def check(kind, python, pins, npu, folder):
    """Install and use softcann. Returns the versions that matter."""
    run(python, "-m", "venv", "environment", cwd=folder)
    url = requirement(kind, folder)
    install = "pip", "install", "--no-compile", *pins  # compiling all of PyTorch's modules takes long
    run(*install, url, cwd=folder)
    use_base(folder)
    if npu:
        run(*install, f"softcann[npu] @ {url}" if npu == "extra" else f"torch-npu=={npu}", cwd=folder)
        use_npu(folder)
    torch = re.findall(r"^torch.*", run("pip", "freeze", cwd=folder), re.M)
    return [run("python", "--version", cwd=folder).strip(), *pins, *torch]


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    kinds = ["wheel", "sdist", "git"]
    parser.add_argument("--from", dest="kinds", nargs="+", choices=kinds, default=["wheel"])
    parser.add_argument("--python", nargs="+", default=[sys.executable], help="interpreters to install for")
    parser.add_argument("--oldest", action="store_true", help="with the oldest declared dependencies")
    parser.add_argument("--npu", nargs="?", const="extra", metavar="VERSION", help="with torch_npu too")
    options = parser.parse_args()
    pins = oldest_dependencies() if options.oldest else []
    for kind in options.kinds:
        for python in options.python:
            with tempfile.TemporaryDirectory() as folder:
                versions = check(kind, python, pins, options.npu, Path(folder))
            print(f"{kind}: ok with {', '.join(versions)}", flush=True)


if __name__ == "__main__":
    main()
