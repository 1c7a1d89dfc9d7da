"""Every operator, small and large, beside PyTorch. It builds on the rows of the operators' test table."""

import sys
from pathlib import Path

from benchmarks import machine

TESTS = Path(__file__).parents[2] / "tests"

machine.level_the_field()
sys.path.insert(0, str(TESTS))
