"""The GPU benchmark's contenders compute what softcann does, which can be checked with no GPU."""

import sys

import pytest

from benchmarks import cuda as benchmark

torch = pytest.importorskip("torch")


@pytest.mark.parametrize("case", benchmark.CASES, ids=lambda case: case.name)
def test_pytorchs_form_gives_the_same_bytes(case, monkeypatch):
    monkeypatch.setattr(torch, "compile", lambda function, **options: function)
    monkeypatch.setattr(torch.compiler, "reset", lambda: None)
    calls, _ = benchmark.contenders(torch, case, (64, 128), "cpu")
    assert set(calls) == {"softcann out=", "softcann", "eager", "compiled"}


def test_with_no_gpu_it_says_so_and_succeeds(monkeypatch, capsys):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(sys, "argv", ["benchmark"])
    assert benchmark.main() is None
    assert "No GPU benchmark" in capsys.readouterr().out
