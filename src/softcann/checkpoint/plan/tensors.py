"""Works out what each source tensor turns into: the new tensors, and the steps that write them."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace

from softcann.checkpoint.container import BITS, Entry, StoredTensor
from softcann.checkpoint.errors import CheckpointError
from softcann.checkpoint.formats import FLOATS, TargetFormat, WeightEncoding, float_format, stored_dtype
from softcann.checkpoint.plan.experts import Stack
from softcann.checkpoint.plan.options import ConversionOptions
from softcann.checkpoint.plan.steps import MAX_ROW_ELEMENTS, Copy, Recode, Step, Zeros
from softcann.checkpoint.plan.targets import Targets
from softcann.checkpoint.source.storage import Weight
from softcann.checkpoint.source.weights import Contents


@dataclass(frozen=True, slots=True)
class OutputTensor:
    """A new tensor, with its scale if it has one. The steps' offsets count from the start of the tensor."""

    entries: tuple[Entry, ...]
    steps: tuple[Step, ...]


class TensorPlanner:
    """Plans the output tensors of one model."""

    def __init__(self, prefix: str, contents: Contents, targets: Targets, options: ConversionOptions) -> None:
        self._prefix, self._contents, self._targets, self._options = prefix, contents, targets, options
        self._stacks = {name: stack for stack in targets.stacks for name in stack.piece_names}
        self._weights = defaultdict(list)  # by the tensor that holds their codes
        for weight in contents.weights.values():
            self._weights[weight.stored.name].append(weight)

    def of(self, tensor: StoredTensor) -> Iterator[OutputTensor]:
        """What a source tensor becomes. It may be nothing, as for an old scale, or many, as for a stack."""
        if tensor.name in self._contents.companions and self._targets.format is None:
            # float16 could flush a scale to zero, so a refused one is widened.
            is_refused = tensor.dtype in FLOATS and not self._options.accepts(tensor.dtype)
            yield self._plain(
                tensor, Entry(tensor.name, "float32" if is_refused else tensor.dtype, tensor.shape)
            )
            return
        for weight in self._weights.get(tensor.name, ()):
            name = weight.tensor.name
            if (stack := self._stacks.get(name)) is None:
                yield from self._weight(weight)
            elif name == stack.pieces[0][0]:  # the whole goes to the file of its first piece
                yield self._stacked(stack)

    def _weight(self, weight: Weight) -> Iterator[OutputTensor]:
        tensor, format = weight.tensor, self._targets.format
        encoding = self._targets.encodings[tensor.name]
        entry = Entry(tensor.name, stored_dtype(encoding.element), tensor.shape)
        if encoding == weight.encoding and not weight.packing and (format is None or weight.scale is None):
            yield self._plain(tensor, entry)
            return
        if encoding.block is None:
            is_weight_transposed = weight.packing is not None and weight.packing.is_weight_transposed
            stride_bytes = tensor.shape[-1] * BITS[entry.dtype] // 8 if is_weight_transposed else 0
            yield OutputTensor((entry,), (self._recode(weight, encoding, entry.size_bytes, stride_bytes),))
            return
        assert format is not None
        grid = (*tensor.shape[:-2], *encoding.block.grid(*tensor.shape[-2:]))
        scale = Entry(tensor.name + format.scale_suffix, stored_dtype(encoding.scale), grid)
        if weight.scale and not weight.packing and _is_in_format(weight.encoding, format):
            yield self._plain(tensor, entry)
            yield self._plain(weight.scale, scale)
        else:
            yield OutputTensor(
                (entry, scale), (self._recode(weight, encoding, entry.size_bytes + scale.size_bytes),)
            )
        if format.has_offsets:
            offsets = replace(scale, name=f"{tensor.name}_offset")
            yield OutputTensor((offsets,), (Zeros(offsets.size_bytes),))

    def _stacked(self, stack: Stack) -> OutputTensor:
        encoding = self._targets.encodings[stack.pieces[0][0]]
        _, height, width = stack.shape
        row_bytes = width * BITS[encoding.element] // 8
        steps = []
        for expert, names in enumerate(stack.pieces):
            for position, name in enumerate(names):
                weight, piece_row_bytes = self._contents.weights[name], row_bytes // len(names)
                step = self._recode(weight, encoding, height * piece_row_bytes, row_bytes)
                offset_bytes = expert * height * row_bytes + position * piece_row_bytes
                steps.append(replace(step, offset_bytes=offset_bytes))
        return OutputTensor((Entry(stack.name, encoding.element, stack.shape),), tuple(steps))

    def _plain(self, tensor: StoredTensor, entry: Entry) -> OutputTensor:
        if stored_dtype(tensor.dtype) == stored_dtype(entry.dtype):
            return OutputTensor((entry,), (Copy(tensor.path, tensor.offset_bytes, tensor.size_bytes),))
        weight = Weight(tensor, WeightEncoding(tensor.dtype))
        return OutputTensor((entry,), (self._recode(weight, WeightEncoding(entry.dtype), entry.size_bytes),))

    def _recode(
        self, weight: Weight, encoding: WeightEncoding, size_bytes: int, stride_bytes: int = 0
    ) -> Recode:
        format = self._targets.format if encoding.block else float_format(encoding.element)
        assert format is not None
        name = self._prefix + weight.tensor.name
        step = Recode(name, weight, format, size_bytes, transposed_stride_bytes=stride_bytes)
        if step.has_rows and weight.tensor.elements and weight.storage.columns > MAX_ROW_ELEMENTS:
            raise CheckpointError(
                f"{weight.tensor} has rows over the limit of {MAX_ROW_ELEMENTS:,} elements for scales."
            )
        return step


def _is_in_format(encoding: WeightEncoding, format: TargetFormat) -> bool:
    """Whether a weight can be copied. HiFloat8 never is, because its peak may differ."""
    widened = replace(encoding, scale="float32") if encoding.scale in FLOATS else encoding
    return widened == format.encoding and format.name != "hifloat8"
