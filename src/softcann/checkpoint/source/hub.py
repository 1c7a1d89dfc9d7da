"""Finds the source that a user names: a path, a folder of the Hugging Face cache, or a model on the Hub."""

import glob
import os
import re
import tempfile
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from softcann.checkpoint.container import MAX_HEADER_BYTES
from softcann.checkpoint.errors import CheckpointError, quote, quote_some
from softcann.checkpoint.paths import PathLike, expanded
from softcann.checkpoint.source.folders import (
    CONFIG,
    DESCRIPTION_FILES,
    PARAMS,
    find_copies,
    parse_weight_name,
)
from softcann.checkpoint.source.model import Checkpoint, open_checkpoint

_HUB_NAME = re.compile(r"\w[\w.-]*/\w[\w.-]*", re.ASCII)
_HEADER_THREADS = 8


def is_hub_name(source: PathLike) -> bool:
    """Whether a source has the form OWNER/NAME, and is not a path that exists."""
    name = os.fspath(source)
    return bool(_HUB_NAME.fullmatch(name)) and not name.endswith(".safetensors") and not os.path.lexists(name)


def open_whole(source: PathLike) -> Checkpoint:
    """Opens a checkpoint by absolute paths. One on the Hub is first downloaded to the cache."""
    if is_hub_name(source):
        return _open_fetched(*_fetch(os.fspath(source), placeholders=None))
    return open_checkpoint(_local(expanded(source).absolute()))


@contextmanager
def open_headers(source: PathLike) -> Iterator[Checkpoint]:
    """Opens a checkpoint whose weights will not be read, and so need not be downloaded."""
    if is_hub_name(source):
        with tempfile.TemporaryDirectory() as placeholders:
            folder, copies = _fetch(os.fspath(source), Path(placeholders))
            checkpoint = _open_fetched(folder, copies)
            for model in checkpoint.models:
                model.has_data = folder != Path(placeholders)
            yield checkpoint
    else:
        yield open_checkpoint(_local(expanded(source)))


def _open_fetched(folder: Path, copies: list[str]) -> Checkpoint:
    return open_checkpoint(folder.absolute(), absent_copies=copies)


def _local(path: Path) -> Path:
    if not path.exists():
        raise CheckpointError(
            f"{quote(path)} does not exist. Give a safetensors file, a model folder, or a name on the "
            "Hugging Face Hub, as in Qwen/Qwen3-8B."
        )
    if (path / "snapshots").is_dir() and path.resolve().name.startswith("models--"):
        return _cached_snapshot(path)
    return path


def _cached_snapshot(folder: Path) -> Path:
    """The revision of a cached model that loaders would take: the main branch, or the only one."""
    snapshots = {path.name: path for path in (folder / "snapshots").iterdir() if path.is_dir()}
    main = folder / "refs" / "main"
    if main.is_file() and (commit := os.fsdecode(main.read_bytes()).strip()) in snapshots:
        return snapshots[commit]
    if len(snapshots) != 1:
        raise CheckpointError(
            f"{quote(folder)} does not hold the main branch, and has {len(snapshots)} other revisions. "
            + (
                f"Give the folder of one in snapshots: {quote_some(sorted(snapshots))}."
                if snapshots
                else "Download it."
            )
        )
    return next(iter(snapshots.values()))


def _fetch(name: str, placeholders: Path | None) -> tuple[Path, list[str]]:
    """Fetches a model from the Hub. Returns its folder, and the names of the copies that were left out.

    If a folder for `placeholders` is given, it gets files with only headers and configs, and is the result.
    """
    try:
        import huggingface_hub as hub
    except ImportError:
        raise CheckpointError(
            f"{quote(name)} does not exist. To fetch it from the Hugging Face Hub, "
            "install the extra softcann[hub]."
        ) from None
    try:
        info = hub.model_info(name, files_metadata=True)
    except Exception as cause:  # the library raises its HTTP client's errors as well as its own
        return _cached(hub, name, cause), []
    sizes = {file.rfilename: file.size for file in info.siblings or ()}
    if not any(map(parse_weight_name, sizes)):
        raise CheckpointError(
            f"{quote(name)} has no .safetensors file on the Hub. Other formats are not read."
        )
    copies = {file for file in find_copies(sizes) if not file.endswith(".json")}  # an index may overrule
    try:
        if placeholders is None:
            # Naming no commit makes the cache record the main branch, which an offline run looks up.
            return Path(hub.snapshot_download(name, ignore_patterns=[*map(glob.escape, copies)])), sorted(
                copies
            )
        with ThreadPoolExecutor(_HEADER_THREADS) as pool:
            wanted = sizes.keys() - copies
            list(
                pool.map(lambda file: _write_placeholder(hub, info, file, sizes[file], placeholders), wanted)
            )
        return placeholders, sorted(copies)
    except Exception as cause:
        raise CheckpointError(
            f"Fetching {quote(name)} from the Hugging Face Hub failed: {_first_line(cause)}. "
            "Run the command again; for a gated model, run `hf auth login` first."
        ) from None


def _cached(hub: Any, name: str, failure: Exception) -> Path:
    """The cached copy of a model, for when the Hub does not answer."""
    folder = Path(hub.constants.HF_HUB_CACHE, "--".join(["models", *name.split("/")]))
    if not (folder / "snapshots").is_dir():
        raise CheckpointError(
            f"{quote(name)} does not exist here or in the cache, and the Hugging Face Hub does not give it: "
            f"{_first_line(failure)}. Check the name; for a private model, run `hf auth login` first."
        )
    return _cached_snapshot(folder)


def _write_placeholder(hub: Any, info: Any, file: str, size_bytes: int | None, folder: Path) -> None:
    """Writes a sparse file of the true size, with only the bytes that `check` reads."""
    path = Path(os.path.normpath(folder / file))
    if not path.is_relative_to(folder):
        raise ValueError(f"it lists a file outside the model, {file}")
    path.parent.mkdir(parents=True, exist_ok=True)
    parsed, url = parse_weight_name(file), hub.hf_hub_url(info.id, file, revision=info.sha)
    with path.open("wb") as placeholder:
        if path.name in (CONFIG, PARAMS, *DESCRIPTION_FILES) or (parsed and parsed.is_index):
            placeholder.write(Path(hub.hf_hub_download(info.id, file, revision=info.sha)).read_bytes())
            return
        if parsed:
            header_bytes = int.from_bytes(_first_bytes(hub, url, 8), "little")
            placeholder.write(
                _first_bytes(hub, url, 8 + (header_bytes if header_bytes <= MAX_HEADER_BYTES else 0))
            )
        # A mirror's listing may lack sizes.
        placeholder.truncate(hub.get_hf_file_metadata(url).size if size_bytes is None else size_bytes)


def _first_bytes(hub: Any, url: str, count: int) -> bytes:
    """The start of a remote file. It is streamed, since a mirror may ignore the range and send it all."""
    headers = hub.utils.build_hf_headers() | {"range": f"bytes=0-{count - 1}"}
    timeout = hub.constants.HF_HUB_DOWNLOAD_TIMEOUT
    with hub.get_session().stream(
        "GET", url, headers=headers, follow_redirects=True, timeout=timeout
    ) as response:
        hub.hf_raise_for_status(response)
        return bytes(next(response.iter_bytes(count), b""))


def _first_line(error: Exception) -> str:
    return quote(str(error).strip().partition("\n")[0] or type(error).__name__)
