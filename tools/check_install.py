"""Install softcann into empty environments outside the checkout, and use it there as a newcomer would."""

import argparse
import json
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
    done = subprocess.run(command, cwd=cwd, capture_output=True, text=True, check=False)
    if done.returncode:
        sys.exit(f"{' '.join(map(str, command))} failed:\n{done.stdout}{done.stderr}")
    return done.stdout


def requirement(kind, folder):
    if kind == "git":
        return f"git+{ROOT.as_uri()}"
    run(sys.executable, "-m", "build", f"--{kind}", "--outdir", folder / kind, ROOT, cwd=folder)
    return next((folder / kind).iterdir())


def oldest_dependencies():
    declared = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]
    return [each.split(",")[0].replace(">=", "==") for each in declared]


def use(binaries, folder):
    assert "Same bytes: True" in run(binaries / "python", ROOT / "examples/demo.py", cwd=folder)
    softcann = binaries / "softcann"
    assert "161002" in run(softcann, "explain", "161002", cwd=folder)

    run(softcann, "sdk", "sdk", cwd=folder)
    run("bash", "-ec", BUILD_AND_RUN, "bash", ROOT / "examples/cast.c", cwd=folder)

    header = json.dumps({"weight": {"dtype": "BF16", "shape": [2], "data_offsets": [0, 4]}}).encode()
    (folder / "in.safetensors").write_bytes(struct.pack("<Q", len(header)) + header + b"\x80\x3f\x00\xc0")
    run(softcann, "convert", "in.safetensors", "out.safetensors", "--chip", "310P", cwd=folder)
    assert (folder / "out.safetensors").read_bytes().endswith(struct.pack("<2e", 1, -2))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    kinds = ["wheel", "sdist", "git"]
    parser.add_argument("--from", dest="kinds", nargs="+", choices=kinds, default=["wheel"])
    parser.add_argument("--python", nargs="+", default=[sys.executable], help="interpreters to install for")
    parser.add_argument("--oldest", action="store_true", help="with the oldest declared dependencies")
    options = parser.parse_args()
    pins = oldest_dependencies() if options.oldest else []
    for kind in options.kinds:
        for python in options.python:
            with tempfile.TemporaryDirectory() as name:
                folder = Path(name)
                binaries = folder / "environment/bin"
                run(python, "-m", "venv", binaries.parent, cwd=folder)
                run(binaries / "pip", "install", requirement(kind, folder), *pins, cwd=folder)
                use(binaries, folder)
                print(f"{kind} on {run(python, '--version', cwd=folder).strip()}: ok", *pins, flush=True)


if __name__ == "__main__":
    main()
