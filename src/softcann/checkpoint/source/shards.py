"""Sorts the safetensors files of one folder into sets, each of which a loader reads together."""

from collections import defaultdict
from dataclasses import dataclass, field
from pathlib import Path, PureWindowsPath

from softcann.checkpoint.errors import CheckpointError, quote, quote_some
from softcann.checkpoint.source.folders import (
    LOADED_STEMS,
    WeightName,
    folder_of,
    parse_weight_name,
    sibling_shards,
)
from softcann.checkpoint.source.json_files import Json, read_json


@dataclass
class ShardSet:
    """A single file or a set of shards. Names are relative to the checkpoint's top folder."""

    files: list[str]
    is_loaded: bool = False  # whether it has the name that transformers or diffusers looks for
    index_name: str | None = None
    index: Json = field(default_factory=dict)
    is_index_stale: bool = False
    leftovers: list[str] = field(default_factory=list)  # files of the same name from another build


def find_sets(root: Path, names: list[str]) -> list[ShardSet]:
    """The sets among these files of one folder. The one that the folder's config describes comes first."""
    groups: dict[tuple[str, str, str], dict[str, WeightName]] = defaultdict(dict)
    for name in names:
        if parsed := parse_weight_name(name):
            groups[parsed.weight_set][name] = parsed
    sets, taken = [], set[str]()
    # An index goes first, since it may list files of any name.
    for key in sorted(groups, key=lambda key: (not _indexes(groups[key]), key[1] not in LOADED_STEMS)):
        if group := {name: parsed for name, parsed in groups[key].items() if name not in taken}:
            found = _indexed(root, group) if _indexes(group) else ShardSet(_unindexed_files(root, group))
            found.is_loaded = key[1] in LOADED_STEMS
            found.leftovers = sorted(group.keys() - {*found.files, found.index_name})
            taken.update(found.files)
            sets.append(found)
    return sorted(sets, key=lambda found: not found.is_loaded)


def indexed_files(root: Path, names: list[str]) -> set[str]:
    """The main index and the existing files that it lists. Empty if it lists none that exist."""
    for stem in LOADED_STEMS:
        index_name = f"{stem}.safetensors.index.json"
        if index_name in names and (present := set(_read_index(root, index_name)[1]).intersection(names)):
            return {index_name, *present}
    return set()


def _indexes(group: dict[str, WeightName]) -> list[str]:
    return [name for name, parsed in group.items() if parsed.is_index]


def _indexed(root: Path, group: dict[str, WeightName]) -> ShardSet:
    """The set that a group's index lists, or the group's own files if the index is stale."""
    index_name = _indexes(group)[-1]
    index, listed = _read_index(root, index_name)
    missing = [name for name in listed if not (root / name).exists() and not (root / name).is_symlink()]
    unlisted = {name: parsed for name, parsed in group.items() if not parsed.is_index and name not in listed}
    if unlisted and missing == listed:
        return ShardSet(
            _unindexed_files(root, unlisted), index_name=index_name, index=index, is_index_stale=True
        )
    if missing:
        raise CheckpointError(
            f"The shard {quote(root / missing[0])} is missing; {quote(index_name)} lists it. Download it."
        )
    for name, parsed in unlisted.items():
        if not parsed.shard_count:
            raise CheckpointError(
                f"{quote(root / name)} is not in {quote(index_name)}, and loaders differ on which of the two "
                "they read. Move away the one that is out of date."
            )
    return ShardSet(listed, index_name=index_name, index=index)


def _read_index(root: Path, index_name: str) -> tuple[Json, list[str]]:
    """An index, and the files that it lists."""
    path = root / index_name
    index = read_json(path)
    weight_map = index.get("weight_map")
    if not (isinstance(weight_map, dict) and weight_map and all(type(n) is str for n in weight_map.values())):
        raise CheckpointError(f"{quote(path)} has no weight_map from tensors to files. Download it again.")
    names = set()
    for name in set(weight_map.values()):
        spelled = PureWindowsPath(name)  # reads both kinds of slash, and drives
        if spelled.anchor or ".." in spelled.parts:
            raise CheckpointError(
                f"{quote(path)} points outside its folder, at {quote(name)}. Shards must be in the folder."
            )
        names.add(folder_of(index_name) + spelled.as_posix())
    return index, sorted(names)


def _unindexed_files(root: Path, group: dict[str, WeightName]) -> list[str]:
    """The files of a set that no index describes. Like loaders, this prefers a single file to shards."""
    counts = {parsed.shard_count for parsed in group.values()}
    if 0 in counts:
        return [name for name, parsed in group.items() if not parsed.shard_count]
    if len(counts) > 1:
        raise CheckpointError(
            f"{quote(root)} has the shards of several builds ({quote_some(sorted(group))}), and no index "
            "that lists one of them. Move away those that are out of date."
        )
    for name in sibling_shards(min(group)):
        if name not in group:
            raise CheckpointError(f"The shard {quote(root / name)} is missing. Download it.")
    return sorted(group)
