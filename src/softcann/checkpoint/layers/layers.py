"""The record of a model's layers, which is filled in from tensor names or from transformers."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field

from softcann.checkpoint.container import Entry
from softcann.checkpoint.layers.names import module_of
from softcann.checkpoint.source.json_files import Json


@dataclass(frozen=True)
class Layers:
    """How a loader treats a model's matrices. The keys of the dicts are names in the file."""

    # Why a matrix must stay in floats, as the end of "Not quantised, as ...".
    obstacles: dict[str, str] = field(default_factory=dict)
    # The modules that a matrix is loaded into, if they are known. Several matrices may share one.
    modules: dict[str, tuple[str, ...]] = field(default_factory=dict)
    # The loader's names for all that a scheme covers unless it is told not to, tied layers included.
    covered_modules: frozenset[str] = frozenset()
    embeddings: frozenset[str] = frozenset()
    rearranges: bool = False  # whether the loader splits, joins or stacks any tensors
    # Raises `CheckpointError` unless a model of this config and these tensors loads.
    verify: Callable[[Json, Iterable[Entry]], None] = lambda config, tensors: None

    def modules_of(self, name: str) -> tuple[str, ...]:
        return self.modules.get(name, (module_of(name),))
