"""One fresh tree for all of these tests, and ways to build and run programs against it as a user would."""

import os
import subprocess
from pathlib import Path

import pytest
from support.processes import PATIENCE_SECONDS, python

PROGRAMS = Path(__file__).with_name("programs")
STRICT = ["-Wall", "-Wextra", "-Werror", "-pedantic"]


class Tree:
    def __init__(self, root, *options, **environment):
        self.root, self.library, self._built = root, root / "lib64/libopapi.so", {}
        self.output = python(
            "-c", "from softcann.cli import main; main()", "sdk", root, *options, **environment
        )

    def run(self, *command, status=0, **environment):
        """Run a command after sourcing set_env.sh, with no virtual environment active."""
        __tracebackhide__ = True
        done = subprocess.run(
            ["sh", "-euc", '. "$0/set_env.sh"; exec "$@"', self.root, *command],
            env={"PATH": os.defpath + ":/usr/local/bin"} | environment,
            capture_output=True,
            errors="replace",
            timeout=PATIENCE_SECONDS,
            check=False,
        )
        assert done.returncode == status, f"{done.stdout[-3000:]}\n{done.stderr[-3000:]}"
        return done

    def build(self, source, *options, is_linked=True):
        """Compile a file of `programs`, or any other, with the flags that CANN's samples use."""
        source = PROGRAMS / source
        if (source, options) not in self._built:
            program = self.root.parent / f"{source.stem}-{len(self._built)}"
            compiler = ["c++", "-std=c++11"] if source.suffix == ".cpp" else ["cc", "-std=c11"]
            folders = [f"-I{self.root}/include", f"-I{self.root}/include/aclnn", f"-L{self.root}/lib64"]
            libraries = ["-lopapi_math", "-lascendcl", "-lnnopbase"] if is_linked else ["-ldl"]
            self.run(
                *compiler, *STRICT, *folders, source, *options, *libraries, "-pthread", "-lm", "-o", program
            )
            self._built[source, options] = program
        return self._built[source, options]

    def symbols(self, path, which):
        lines = self.run("nm", "-D", which, path).stdout.splitlines()
        return {line.split()[-1] for line in lines if line.split()[-1].lower().startswith("acl")}


@pytest.fixture(scope="session")
def new_tree():
    return Tree


@pytest.fixture(scope="session")
def tree(tmp_path_factory):
    return Tree(tmp_path_factory.mktemp("capi") / "Ascend's toolkit")
