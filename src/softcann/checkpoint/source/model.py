"""Opens a checkpoint: reads its headers and JSON files, and checks that they agree."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

from softcann.checkpoint.container import LFS_POINTER, Header, StoredTensor, read_header
from softcann.checkpoint.errors import CheckpointError, quote, quote_some
from softcann.checkpoint.source import folders
from softcann.checkpoint.source.folders import CONFIG, folder_of, require_file
from softcann.checkpoint.source.json_files import Json, read_json
from softcann.checkpoint.source.shards import ShardSet, find_sets, indexed_files


@dataclass
class Model:
    """A set of weights that is loaded together, with its config. File names are relative to `root`."""

    root: Path
    path: Path  # its own folder, or its file
    shards: dict[str, Header]
    tensors: dict[str, StoredTensor]
    index_name: str | None = None
    index: Json = field(default_factory=dict)
    config: Json | None = None
    folder: str = ""  # empty, or with a closing slash
    neighbours: list[str] = field(default_factory=list)  # the names of all the files in its folder
    # An auxiliary model, such as an adapter or an extra head, lies beside the one that the config describes.
    is_auxiliary: bool = False
    has_data: bool = True  # False if only the headers were fetched

    @property
    def config_name(self) -> str | None:
        """The config file that must change when these weights do."""
        return None if self.config is None or self.is_auxiliary else self.folder + CONFIG

    @property
    def prefix(self) -> str:
        """What its tensors' names start with in reports and patterns: its folder, or its file."""
        return f"{next(iter(self.shards))}/" if self.is_auxiliary else self.folder

    @property
    def file_names(self) -> list[str]:
        return [name for name in (*self.shards, self.index_name, self.config_name) if name]


@dataclass
class Checkpoint:
    """A safetensors file, or a folder of one model or of several, as a diffusers pipeline is."""

    path: Path
    is_folder: bool
    models: list[Model]
    other_files: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    @property
    def root(self) -> Path:
        return self.path if self.is_folder else self.path.parent

    @property
    def files(self) -> list[Path]:
        """Every file that a conversion reads."""
        names = [name for model in self.models for name in model.file_names]
        return [self.root / name for name in (*names, *self.other_files)]

    @property
    def subfolders(self) -> set[Path]:
        return {
            self.root / parent for file in self.files for parent in file.relative_to(self.root).parents[:-1]
        }

    @property
    def unread_weights(self) -> list[str]:
        """Weights in other formats that are not copies of those that were read."""
        return list(filter(folders.is_other_format, self.other_files))

    @property
    def size_bytes(self) -> int:
        return sum(path.stat().st_size for path in self.files)


def open_checkpoint(path: Path, absent_copies: Iterable[str] = ()) -> Checkpoint:
    """Opens a file or a folder. `absent_copies` names the copies of its weights that were not downloaded."""
    if not path.is_dir():
        return Checkpoint(path, False, [_open_model(path.parent, path, ShardSet([path.name]))])
    names = list(folders.list_files(path)) if folders.may_be_model(path) else []
    copies = folders.find_copies(names) - indexed_files(path, names)
    by_folder = defaultdict(list)
    for name in names:
        if name not in copies:
            by_folder[folder_of(name)].append(name)
    checkpoint, taken = Checkpoint(path, True, []), set[str]()
    for folder in sorted(by_folder):  # parents first, as an index may list files in a subfolder
        here = [name for name in by_folder[folder] if name not in taken]
        sets = find_sets(path, here)
        for each in sets:
            taken.update(each.files)
            copies.update(each.leftovers)
            if each.is_index_stale:
                checkpoint.notes.append(
                    f"{quote(str(each.index_name))} is stale: it lists none of the files beside it, which "
                    "were read instead."
                )
        checkpoint.models += _open_models(path, folder, here, sets)
    if not checkpoint.models:
        raise CheckpointError(
            f"{quote(path)} has no .safetensors file. Give the folder that holds the weights; "
            "weights in .bin, .pt or .gguf files must be saved as safetensors beforehand."
        )
    used = {name for model in checkpoint.models for name in model.file_names}
    checkpoint.other_files = [name for name in names if name not in used and name not in copies]
    if left_out := sorted(copies.union(absent_copies) - used):
        checkpoint.notes.append(f"Left out, as other copies of the weights: {quote_some(left_out, 20)}.")
    if pointers := [name for name in checkpoint.other_files if _is_lfs_pointer(path / name)]:
        checkpoint.notes.append(
            f"Git LFS pointers, which `git lfs pull` replaces with their contents: {quote_some(pointers)}."
        )
    return checkpoint


def _is_lfs_pointer(path: Path) -> bool:
    require_file(path)
    with path.open("rb") as file:
        return file.read(len(LFS_POINTER)) == LFS_POINTER


def _open_models(root: Path, folder: str, names: list[str], sets: list[ShardSet]) -> list[Model]:
    """The models in one folder."""
    models = [_open_model(root, root / folder, each) for each in sets]
    config = read_json(root / folder / CONFIG) if models and folder + CONFIG in names else None
    if len(sets) > 1 and not sets[0].is_loaded and not sets[0].index_name:
        # No file has a standard name, so they are taken for shards of one model, unless they repeat a tensor.
        tensors = [name for model in models for name in model.tensors]
        if config is not None or len(set(tensors)) == len(tensors):
            files = [name for each in sets for name in each.files]
            models = [_open_model(root, root / folder, ShardSet(files))]
    neighbours = [name.removeprefix(folder) for name in names]
    for position, model in enumerate(models):
        model.folder, model.config, model.neighbours, model.is_auxiliary = (
            folder,
            config,
            neighbours,
            position > 0,
        )
    return models


def _open_model(root: Path, path: Path, files: ShardSet) -> Model:
    model = Model(root, path, {}, {}, files.index_name, files.index)
    for name in files.files:
        require_file(root / name)
        model.shards[name] = read_header(root / name)
        for tensor in model.shards[name].tensors:
            if other := model.tensors.get(tensor.name):
                raise CheckpointError(
                    f"{other} is also in {quote(name)}. Keep one set of weights in a folder."
                )
            model.tensors[tensor.name] = tensor
    if files.index_name and not files.is_index_stale:
        for name, shard_name in files.index["weight_map"].items():
            if name not in model.tensors:
                raise CheckpointError(
                    f"{quote(path / shard_name)} lacks {quote(name)}, which {quote(files.index_name)} places "
                    "there. The files are from different revisions: download them again."
                )
    return model
