"""The `check` and `convert` commands."""

import json
import os
import shlex
import signal
import subprocess
import sys

import pytest
import torch
from checkpoint.samples import UP, block_model, load, normal, snapshot, write_file, write_model
from typer.testing import CliRunner

from softcann.checkpoint import convert
from softcann.checkpoint.output import runners
from softcann.cli import app, main


def run(*arguments, **environment):
    return CliRunner().invoke(app, list(map(str, arguments)), env=environment, catch_exceptions=False)


def test_the_command_that_check_prints_makes_the_model_fit(tmp_path):
    result = run("check", block_model(tmp_path / "my model\u3000模型", shards=5), "--chip", "910B")
    assert result.exit_code == 1
    assert all(
        words in result.output for words in ("block FP8", "refuses float8_e4m3fn", f"{UP}.weight", "2 more")
    )
    command = next(shlex.split(line) for line in result.output.splitlines() if "softcann convert" in line)
    converted = run(*command[1:])
    assert converted.exit_code == 0
    assert all(
        words in converted.output for words in ("-> bfloat16", "kB", "Largest relative errors", "up_proj")
    )
    assert run("check", command[3], "--chip", "910B").exit_code == 0
    assert run("check", command[2], "--chip", "910B", "--all").output.count("up_proj") == 5
    report = json.loads(run("check", command[2], "--chip", "910B", "--json").output)
    assert (report["fits"], len(report["refused"])) == (False, 5)
    assert shlex.split(report["remedies"][0]["command"]) == command


def test_options_reach_the_converter(source, out, tmp_path):
    block_model(source)
    convert(source, out, to="float32")
    options = [
        "--to",
        "hif8",
        "--hif8-max",
        8,
        "--exclude",
        "layers.0",
        "--exclude",
        "layers.1",
        "--overwrite",
    ]
    assert run("convert", source, out, *options, "--report", tmp_path / "report.json").exit_code == 0
    convert(source, tmp_path / "direct", to="hif8", hif8_max=8, exclude=["layers.0", "layers.1"])
    assert snapshot(out) == snapshot(tmp_path / "direct")
    assert json.loads((tmp_path / "report.json").read_text())["format"] == "hifloat8"


def test_convert_prints_its_report_as_json(source, out, tmp_path):
    out.mkdir()
    options = ["--to", "int8", "--json", "--force", "--report", tmp_path / "report.json"]
    printed = json.loads(run("convert", block_model(source), out, *options).stdout)
    assert printed == json.loads((tmp_path / "report.json").read_text())
    assert printed["tensors"][f"{UP}.weight"]["target"] == "scaled int8"


def test_a_killed_convert_says_how_to_go_on(source, out, monkeypatch):
    monkeypatch.setattr(runners, "run_locally", lambda *_: signal.raise_signal(signal.SIGTERM))
    result = run("convert", block_model(source), out, "--to", "int8")
    assert (result.exit_code, out.exists()) == (130, False)
    assert "same command resumes" in result.stderr


def test_a_terminal_gets_a_progress_bar(source, out):
    result = run("convert", block_model(source), out, "--to", "bf16", FORCE_COLOR="1", TERM="xterm")
    assert "━" in result.stderr
    assert "━" not in run("convert", source, out, "--to", "bf16", "--overwrite").output


def test_names_stay_text(source, out):
    write_file(source, {"[red]a[/b]:smile:\x1b[2J\n": torch.tensor([1e-7]).bfloat16()})
    for arguments in (["check", source], ["convert", source, out]):
        assert "[red]a[/b]:smile:\\x1b[2J\\n" in run(*arguments, "--chip", "310P").output


def test_check_fails_on_a_refused_config_and_on_weights_that_it_cannot_read(source):
    write_model(source, {"a": normal(2).half()}, config={"dtype": "bfloat16"})
    (source / "encoder.pth").write_bytes(b"PK")
    result = run("check", source, "--chip", "310P")
    assert result.exit_code == 1
    assert all(words in result.output for words in ("dtype is bfloat16", "encoder.pth", "The rest fits as"))


@pytest.mark.parametrize(
    "path", ["~no-such-user/a/b", "", "/", "loop", "loop/a/b", "x" * 5000, "a\0b", "file/a/b"]
)
def test_no_path_ends_in_a_traceback(path, source, tmp_path, monkeypatch, capsys):
    block_model(source)
    monkeypatch.chdir(tmp_path)
    (tmp_path / "loop").symlink_to("loop")
    (tmp_path / "file").write_text("mine")
    commands = [["convert", "source", "new", "--report", path], ["convert", "source", path]]
    if path != "/":  # which would be searched for weights
        commands += [["check", path], ["convert", path, "new"]]
    if path.startswith("~"):  # as a destination, it is an ordinary name
        del commands[1]
    for command in commands:
        with pytest.raises(SystemExit) as caught:
            main([*command, "--chip", "910B"])
        assert caught.value.code in (1, 2), command
        assert "Error" in capsys.readouterr().err


def test_the_program_needs_no_pytorch_and_ignores_the_chip_variable(source, out):
    script = (
        "import sys; sys.modules.update(torch=None, safetensors=None); from softcann.cli import main; main()"
    )
    write_file(source, {f"{UP}.weight": normal(2, 32).bfloat16()})
    command = [sys.executable, "-c", script, "convert", source, out, "--to", "mxfp8"]
    first, second = (
        subprocess.run(
            command, env=os.environ | {"SOFTCANN_CHIP": chip}, capture_output=True, text=True, timeout=120
        )
        for chip in ("no such chip", "310P")
    )
    assert first.returncode == 0, first.stderr
    assert load(out)[f"{UP}.weight"].dtype == torch.float8_e4m3fn
    assert second.returncode != 0
    assert "already exists" in second.stderr
    assert "Traceback" not in second.stderr
