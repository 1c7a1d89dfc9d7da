"""Nothing is lost: the source stays, the destination appears whole, and interrupted work resumes."""

import errno
import json
import os
import shutil
import signal
import subprocess
import sys

import pytest
from checkpoint.samples import block_model, normal, snapshot, write_file

import softcann as sc
from softcann.checkpoint import CheckpointError, convert
from softcann.checkpoint.output import staging
from softcann.checkpoint.plan import steps

SHARD = "model-00001-of-00003.safetensors"


@pytest.fixture(autouse=True)
def one_thread():
    """So that parts finish in a known order."""
    threads = sc.get_num_threads()
    sc.set_num_threads(1)
    yield
    sc.set_num_threads(threads)


@pytest.fixture
def clean(source, tmp_path):
    """The result of an undisturbed run, and its measurements."""

    def run(to="bfloat16"):
        conversion = convert(source, tmp_path / "clean", to=to)
        return snapshot(tmp_path / "clean"), conversion.tensors

    return run


def interrupt(source, out, **options):
    def stop(written_bytes, total_bytes):
        if written_bytes > 0.8 * total_bytes:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        convert(source, out, progress=stop, **{"to": "bfloat16"} | options)


def run_python(script, *arguments):
    environment = os.environ | {"SOFTCANN_NUM_THREADS": "1"}
    command = [sys.executable, "-c", script, *map(str, arguments)]
    return subprocess.run(command, env=environment, capture_output=True, text=True, timeout=120)


def test_the_source_is_untouched_and_the_destination_appears_last(source, out, tmp_path):
    before, seen = snapshot(block_model(source)), []
    conversion = convert(source, out, to="int8", progress=lambda *sizes: seen.append((*sizes, out.exists())))
    assert seen == sorted(seen)
    assert seen[-1] == (conversion.output_bytes, conversion.output_bytes, False)
    assert snapshot(source) == before
    assert set(tmp_path.iterdir()) == {source, out}


def test_threads_and_parts_do_not_change_the_bytes(source, out, clean, monkeypatch):
    block_model(source, layers=4)
    expected = clean("int8")
    monkeypatch.setattr(steps, "PART_BYTES", 1)
    sc.set_num_threads(4)
    conversion = convert(source, out, to="int8")
    assert (snapshot(out), conversion.tensors) == expected


def test_a_killed_run_resumes(source, out, clean):
    script = """
import os, signal, sys, softcann
def kill(written, total):
    if written > 0.8 * total:
        os.kill(os.getpid(), signal.SIGKILL)
softcann.convert(*sys.argv[1:], to="bfloat16", progress=kill)
"""
    assert run_python(script, block_model(source), out).returncode == -signal.SIGKILL
    assert not out.exists()
    finished = next(staging.staging_folder(out).rglob(SHARD)).stat()
    conversion = convert(source, out, to="bfloat16")
    assert conversion.resumed_bytes == 2 * (192 * 300 + 300) * 2
    assert (out / SHARD).stat().st_mtime_ns == finished.st_mtime_ns
    assert (snapshot(out), conversion.tensors) == clean()
    assert not staging.staging_folder(out).exists()


def test_a_single_file_resumes_in_its_middle(source, out, tmp_path, monkeypatch):
    monkeypatch.setattr(steps, "PART_BYTES", 1000)
    write_file(source, {f"t{number}": normal(500, seed=number) for number in range(10)})
    interrupt(source, out)
    assert convert(source, out, to="bfloat16").resumed_bytes >= 7000
    convert(source, tmp_path / "clean", to="bfloat16")
    assert out.read_bytes() == (tmp_path / "clean").read_bytes()


def test_a_full_disk_says_so_and_resumes(source, out, clean, monkeypatch):
    write_part = staging.write_part

    def fill_up(part, path, advance):
        if part.file.startswith("model-00003"):
            raise OSError(errno.ENOSPC, "No space left on device")
        return write_part(part, path, advance)

    with (
        monkeypatch.context() as patch,
        pytest.raises(OSError, match=r"No space.*same command resumes") as caught,
    ):
        patch.setattr(staging, "write_part", fill_up)
        convert(block_model(source), out, to="bfloat16")
    assert caught.value.errno == errno.ENOSPC
    assert not out.exists()
    conversion = convert(source, out, to="bfloat16")
    assert conversion.resumed_bytes > 0
    assert (snapshot(out), conversion.tensors) == clean()


def test_a_write_that_the_system_refuses_leaves_no_destination(source, out, clean):
    script = """
import resource, sys, softcann
def limit(written, total):
    if written > 0.5 * total:
        resource.setrlimit(resource.RLIMIT_FSIZE, (50_000, 50_000))
softcann.convert(*sys.argv[1:], to="bfloat16", progress=limit)
"""
    assert "the same command resumes" in run_python(script, block_model(source), out).stderr
    assert not out.exists()
    conversion = convert(source, out, to="bfloat16")
    assert conversion.resumed_bytes > 0
    assert (snapshot(out), conversion.tensors) == clean()


def test_too_little_room_is_found_before_writing(source, out, tmp_path, monkeypatch):
    usage = shutil.disk_usage(tmp_path)._replace(free=1000)
    monkeypatch.setattr(shutil, "disk_usage", lambda path: usage)
    with pytest.raises(OSError, match="1,000 are free"):
        convert(block_model(source), out, to="bfloat16")
    assert list(tmp_path.iterdir()) == [source]


def test_changed_options_start_over(source, out, clean):
    interrupt(block_model(source), out)
    conversion = convert(source, out, to="float16")  # whose files have the very same sizes
    assert (conversion.resumed_bytes, snapshot(out)) == (0, clean("float16")[0])
    assert "started over" in conversion.notes[0]


def change_in_place(path):
    """Flips a sign, and keeps the size and the modification time."""
    before, data = path.stat(), bytearray(path.read_bytes())
    data[-1] ^= 0x80
    path.write_bytes(data)
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


def test_a_changed_source_starts_over(source, out, clean):
    interrupt(block_model(source), out)
    change_in_place(source / SHARD)
    assert convert(source, out, to="bfloat16").resumed_bytes == 0
    assert snapshot(out) == clean()[0]


@pytest.mark.parametrize(
    ("change", "words"),
    [(change_in_place, "changed during"), (lambda path: os.truncate(path, 99), "cut short")],
)
def test_a_source_that_changes_meanwhile(change, words, source, refused):
    pending = [block_model(source) / SHARD]
    refused(words, to="float32", progress=lambda *sizes: pending and change(pending.pop()))


@pytest.mark.parametrize(
    "damage",
    [
        lambda folder: next(folder.rglob(SHARD)).unlink(),
        lambda folder: os.truncate(next(folder.rglob(SHARD)), 1000),
        lambda folder: [os.truncate(path, 9) for path in folder.glob("*/receipts/*")],
        lambda folder: shutil.rmtree(next(folder.glob("*/receipts"))),
    ],
)
def test_damaged_leftovers_are_redone(damage, source, out, clean):
    interrupt(block_model(source), out)
    damage(staging.staging_folder(out))
    convert(source, out, to="bfloat16")
    assert snapshot(out) == clean()[0]


def test_a_second_run_to_the_same_place_is_refused(source, out, clean):
    def try_again(*sizes):
        with pytest.raises(CheckpointError, match="Another conversion"):
            convert(source, out, to="float16")

    convert(block_model(source), out, to="bfloat16", progress=try_again)
    assert snapshot(out) == clean()[0]


def test_a_destination_is_replaced_only_when_asked_and_only_by_a_whole_one(source, out, refused, clean):
    convert(block_model(source), out, to="int8")
    old = snapshot(out)
    refused("already exists", "--overwrite")
    interrupt(source, out, overwrite=True)
    assert snapshot(out) == old
    convert(source, out, to="bfloat16", overwrite=True)
    assert snapshot(out) == clean()[0]


def test_a_destination_that_appears_meanwhile_is_kept(source, out):
    with pytest.raises(CheckpointError, match="already exists"):
        convert(
            write_file(source, {"a": normal(4)}),
            out,
            to="float16",
            progress=lambda *sizes: out.write_text("mine"),
        )
    assert out.read_text() == "mine"


def test_an_empty_folder_or_a_new_path_will_do(source, out, tmp_path):
    out.mkdir()
    convert(block_model(source), out, to="bfloat16")
    convert(source, tmp_path / "a" / "b", to="bfloat16")
    assert snapshot(out) == snapshot(tmp_path / "a" / "b") != {}


@pytest.mark.parametrize("place", ["source", "source/inside", ".", "link", "blobs", "source/../source"])
def test_overwriting_never_reaches_the_source(place, source, refused, tmp_path):
    block_model(source)
    (tmp_path / "link").symlink_to(source)
    (tmp_path / "blobs").mkdir()
    (source / SHARD).rename(tmp_path / "blobs" / SHARD)
    (source / SHARD).symlink_to(tmp_path / "blobs" / SHARD)
    refused("overlaps the source", destination=tmp_path / place, to="bfloat16", overwrite=True)


def test_folders_of_other_things_are_never_deleted(source, out, refused, tmp_path):
    block_model(source)
    for folder in (out, tmp_path / "new.partial"):
        (folder / "photos").mkdir(parents=True)
    refused("not a model folder", to="bfloat16", overwrite=True)
    refused("holds other files", destination=tmp_path / "new")


@pytest.mark.parametrize(
    "names",
    [("flux.safetensors", "sdxl.safetensors"), ("a.safetensors", "tax.pdf"), ("config.json", "app.py")],
)
def test_a_collection_of_models_or_a_project_is_not_a_model(names, source, out, refused):
    block_model(source)
    out.mkdir()
    for name in names:
        (out / name).write_text("mine")
    refused("not a model folder", to="bfloat16", overwrite=True)


@pytest.mark.parametrize(
    "name",
    [
        ".git/HEAD",
        "train.py",
        "checkpoint-500/model.safetensors",
        "lora.safetensors",
        "model.best.safetensors",
        "optimizer.bin",
        "code/mine.py",
    ],
)
def test_nothing_beside_the_replaced_model_is_deleted(name, source, out, refused):
    (block_model(source) / "code").mkdir()
    (source / "code" / "layers.py").write_text("pass")
    convert(source, out, to="float16")
    (out / name).parent.mkdir(exist_ok=True)
    (out / name).write_text("mine")
    before = snapshot(out)
    refused("will not delete", name.partition("/")[0], to="bfloat16", overwrite=True)
    with pytest.raises(CheckpointError, match="Name a new folder"):  # and no advice to overwrite
        convert(source, out, to="bfloat16")
    assert snapshot(out) == before


def test_a_file_that_arrives_during_the_run_is_not_deleted(source, out):
    convert(block_model(source), out, to="float16")
    with pytest.raises(CheckpointError, match=r"notes\.txt"):
        convert(source, out, to="int8", overwrite=True, progress=lambda *_: (out / "notes.txt").touch())
    assert (out / "notes.txt").exists()


def test_a_model_with_other_shards_and_its_report_is_replaced_whole(source, out, clean, tmp_path):
    (block_model(tmp_path / "old", shards=5) / "vocab.txt").touch()
    convert(tmp_path / "old", out, to="float16", report=out / "errors.json")
    convert(block_model(source), out, to="bfloat16", overwrite=True)
    assert snapshot(out) == clean()[0]


def test_a_file_of_another_kind_is_not_replaced(source, out, refused):
    write_file(source, {"a": normal(1)})
    out.write_text("Chapter one")
    refused("not a safetensors file", to="float16", overwrite=True)
    assert out.read_text() == "Chapter one"


def test_what_a_user_puts_among_unfinished_output_stays(source, out):
    interrupt(block_model(source), out)
    (staging.staging_folder(out) / "logs").mkdir()
    (staging.staging_folder(out) / "logs" / "first.txt").write_text("mine")
    convert(source, out, to="float16")
    assert snapshot(staging.staging_folder(out)) == {"logs/first.txt": b"mine"}


def test_the_current_folder_is_not_replaced(source, out, refused, monkeypatch):
    block_model(source)
    out.mkdir()
    monkeypatch.chdir(out)
    refused("current folder", destination=".")


def test_a_file_and_a_folder_do_not_replace_each_other(source, out, refused, tmp_path):
    file, folder = write_file(source, {"a": normal(1)}), block_model(out)
    refused("not a file", to="bfloat16", overwrite=True)
    refused("not a folder", path=folder, destination=file, to="bfloat16", overwrite=True)
    refused("converts to a folder", path=folder, destination=tmp_path / "new.safetensors")


@pytest.mark.parametrize(
    "place",
    [
        "source/tokenizer.json",
        "source/new.json",
        "out",
        "out/tokenizer.json",
        "no/report.json",
        "x.safetensors",
    ],
)
def test_a_report_never_replaces_the_source_or_the_output(place, source, refused, tmp_path):
    block_model(source)
    refused(place, to="bfloat16", report=tmp_path / place)


def test_a_report_is_not_put_in_a_subfolder_that_gets_replaced(source, out, refused):
    (block_model(source) / "code").mkdir()
    (source / "code" / "layers.py").touch()
    convert(source, out, to="float16")
    refused("part of the output", to="int8", overwrite=True, report=out / "code" / "report.json")


def test_a_report_replaces_only_a_report_unasked(source, out, refused, tmp_path):
    block_model(source)
    report = tmp_path / "notes.json"
    report.write_text('{"source": "mine"}')
    refused("not an earlier report", to="bfloat16", report=report)
    assert report.read_text() == '{"source": "mine"}'
    convert(source, out, to="bfloat16", report=report, overwrite=True)
    convert(source, tmp_path / "again", to="int8", report=report)
    assert json.loads(report.read_text())["format"] == "int8"


def test_a_report_that_cannot_be_written_loses_no_measurement(source, out, clean, tmp_path):
    report = tmp_path / "report.json"
    with pytest.raises(OSError, match=r"report\.json.*same command resumes"):
        convert(
            block_model(source),
            out,
            to="int8",
            report=report,
            progress=lambda *_: report.mkdir(exist_ok=True),
        )
    report.rmdir()
    conversion = convert(source, out, to="int8", report=report)
    assert conversion.resumed_bytes > 0
    assert (snapshot(out), conversion.tensors) == clean("int8")
    assert json.loads(report.read_text())["tensors"].keys() == conversion.tensors.keys()
