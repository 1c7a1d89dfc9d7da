"""Functions to trace into: arguments, variables, branches, loops and memory. Addresses are integers."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from typing import Any

from llvmlite import ir

from softcann.kernels.target import LINE_BYTES, Target
from softcann.kernels.vector import S32, S64, SCALAR, Emitter, Operand, Type, Vector, llvm_type

WORD_BYTES = 8


def new_module(target: Target) -> Any:
    module = ir.Module(context=ir.Context())
    module.triple = target.triple
    return module


class Variable:
    """A mutable value of the traced code: a stack slot, which LLVM turns into a register."""

    def __init__(self, function: "Function", initial: Vector) -> None:
        self._model = initial
        self._builder = function.builder
        with self._builder.goto_entry_block():
            self._slot = self._builder.alloca(initial.llvm.type)
        self.set(initial)

    def get(self) -> Vector:
        return Vector(
            self._model.emitter, self._builder.load(self._slot), self._model.type, self._model.lanes
        )

    def set(self, value: Operand) -> None:
        self._builder.store(self._model.like(value).llvm, self._slot)


class Function(Emitter):
    """An LLVM function that is being traced. Its arguments, and any result, are 64-bit integers."""

    def __init__(self, module: Any, target: Target, name: str, arguments: int, returns: bool = False) -> None:
        word = llvm_type(S64)
        signature = ir.FunctionType(word if returns else ir.VoidType(), [word] * arguments)
        self.llvm = ir.Function(module, signature, name)
        self.llvm.attributes.add("nounwind")
        self.module = module
        super().__init__(ir.IRBuilder(self.llvm.append_basic_block()), target)
        self.arguments = [Vector(self, argument, S64) for argument in self.llvm.args]

    def finish(self, result: Vector | None = None) -> None:
        """Return from the traced function."""
        if result is None:
            self.builder.ret_void()
        else:
            self.builder.ret(result.llvm)

    def invoke(self, name: str, *arguments: Vector, result: Type | None = None) -> Vector:
        """Call a function by name. Without a `result` type, what comes back must not be used."""
        returned = llvm_type(result) if result else ir.VoidType()
        return Vector(self, self.call(name, returned, *(value.llvm for value in arguments)), result or S64)

    def variable(self, initial: Vector | int) -> Variable:
        return Variable(self, initial if isinstance(initial, Vector) else self.constant(initial))

    def when(self, condition: Vector) -> AbstractContextManager[None]:
        """A traced `if`: the block runs only where the scalar condition holds."""
        return self.builder.if_then(condition.llvm)  # type: ignore[no-any-return]

    @contextmanager
    def loop(self) -> Iterator[Callable[[Vector], None]]:
        """Repeat the block. It is given a function that leaves the loop if a condition holds."""
        builder = self.builder
        top, after = builder.append_basic_block(), builder.append_basic_block()

        def leave_if(condition: Vector) -> None:
            rest = builder.append_basic_block()
            builder.cbranch(condition.llvm, after, rest)
            builder.position_at_end(rest)

        builder.branch(top)
        builder.position_at_end(top)
        yield leave_if
        builder.branch(top)
        builder.position_at_end(after)

    @contextmanager
    def count(self, start: Vector | int, stop: Vector | int) -> Iterator[Vector]:
        """A traced `for index in range(start, stop)`."""
        counter = self.variable(start)
        with self.loop() as leave_if:
            index = counter.get()
            leave_if(index >= stop)
            yield index
            counter.set(index + 1)

    def pointer(self, address: Vector) -> Any:
        return self.builder.inttoptr(address.llvm, ir.PointerType())

    def address_of(self, pointer: Any) -> Vector:
        return Vector(self, self.builder.ptrtoint(pointer, llvm_type(S64)), S64)

    def reserve(self, words: int) -> Vector:
        """The address of new stack memory."""
        with self.builder.goto_entry_block():
            slot = self.builder.alloca(ir.ArrayType(llvm_type(S64), words))
        return self.address_of(slot)

    def reserve_lines(self, size_bytes: int) -> Vector:
        """The address of new stack memory that starts on a cache line."""
        return (self.reserve((size_bytes + LINE_BYTES) // WORD_BYTES) + (LINE_BYTES - 1)) & -LINE_BYTES

    def load(self, address: Vector, type: Type = S64, lanes: int = SCALAR) -> Vector:
        llvm = self.builder.load(self.pointer(address), align=1, typ=llvm_type(type, lanes))
        return Vector(self, llvm, type, lanes)

    def load_masked(self, address: Vector, type: Type, mask: Vector) -> Vector:
        """Load the lanes that the mask selects. The others are 0, and their memory is not touched."""
        zeros = self.constant(0, type, mask.lanes)
        arguments = self.pointer(address), self.constant(1, S32).llvm, mask.llvm, zeros.llvm
        llvm = self.call(f"llvm.masked.load.{zeros.mangled}.p0", zeros.llvm.type, *arguments)
        return Vector(self, llvm, type, mask.lanes)

    def gather(self, addresses: Vector, type: Type) -> Vector:
        """A value from each lane's address. Separate loads beat most gather instructions."""
        stack = self.reserve_lines(addresses.lanes * WORD_BYTES)
        self.store(stack, addresses)
        result = self.constant(0, type, addresses.lanes)
        for lane in range(addresses.lanes):
            result = result.with_lane(self.constant(lane), self.load(self.word(stack, lane), type))
        return result

    def word(self, address: Vector, index: Vector | int) -> Vector:
        """An entry of an array of 64-bit integers."""
        return self.load(address + index * WORD_BYTES)

    def store(self, address: Vector, value: Vector) -> None:
        self.builder.store(value.llvm, self.pointer(address), align=1)

    def store_streaming(self, address: Vector, value: Vector) -> None:
        """Store past the cache, to an address aligned to the vector. A fence must follow."""
        store = self.builder.store(
            value.llvm, self.pointer(address), align=value.lanes * value.type.bits // 8
        )
        store.set_metadata("nontemporal", self.module.add_metadata([self.constant(1, S32).llvm]))

    def store_masked(self, address: Vector, value: Vector, mask: Vector) -> None:
        arguments = value.llvm, self.pointer(address), self.constant(1, S32).llvm, mask.llvm
        self.call(f"llvm.masked.store.{value.mangled}.p0", ir.VoidType(), *arguments)

    def prefetch(self, address: Vector) -> None:
        """Start reading a cache line. It never faults, whatever the address."""
        read, keep, data = (self.constant(flag, S32).llvm for flag in (0, 3, 1))
        self.call("llvm.prefetch.p0", ir.VoidType(), self.pointer(address), read, keep, data)


def new_kernel(target: Target, name: str) -> Function:
    """An empty `void name(int64 *words, void **addresses, int64 unit)`, in a module of its own."""
    return Function(new_module(target), target, name, arguments=3)


@contextmanager
def replaced_when(function: Function, condition: Vector, values: Sequence[Vector]) -> Iterator[list[Vector]]:
    """A traced `if` that replaces some values.

    The block assigns the replacements to the list that it is given. After the block, that list holds them
    if the condition held, and `values` otherwise.
    """
    variables, results = [function.variable(value) for value in values], list(values)
    with function.when(condition):
        yield results
        for variable, result in zip(variables, results, strict=True):
            variable.set(result)
    results[:] = (variable.get() for variable in variables)
