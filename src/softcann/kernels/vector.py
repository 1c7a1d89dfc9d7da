"""A typed vector value. Each operation on one appends an LLVM instruction to its function."""

from collections.abc import Sequence
from functools import cache, lru_cache
from typing import Any, NamedTuple, TypeAlias

from llvmlite import ir

from softcann.kernels.target import Target


class Type(NamedTuple):
    """The type of one lane."""

    kind: str  # "u", "s" or "f"
    bits: int

    @property
    def is_float(self) -> bool:
        return self.kind == "f"


BOOL, U8, U16, U32, U64 = (Type("u", bits) for bits in (1, 8, 16, 32, 64))
S16, S32, S64 = (Type("s", bits) for bits in (16, 32, 64))
F16, F32, F64 = (Type("f", bits) for bits in (16, 32, 64))
SCALAR = 0  # the lane count of a value that is no vector

Operand: TypeAlias = "Vector | int | float"  # of an operator such as `+`

_FLOATS = {16: ir.HalfType(), 32: ir.FloatType(), 64: ir.DoubleType()}


@cache
def llvm_type(type: Type, lanes: int = SCALAR) -> Any:
    element = _FLOATS[type.bits] if type.is_float else ir.IntType(type.bits)
    return ir.VectorType(element, lanes) if lanes else element


@lru_cache(1024)
def _llvm_constants(type: Type, values: tuple[int, ...]) -> Any:
    return ir.Constant(llvm_type(type, len(values)), [int(value) for value in values])


class Emitter:
    """The function that is being written, and the processor that it is for."""

    def __init__(self, builder: Any, target: Target) -> None:
        self.builder = builder
        self.target = target

    def constant(self, value: int | float, type: Type = S64, lanes: int = SCALAR) -> "Vector":
        if not type.is_float and value != int(value):
            raise TypeError(f"{value} is no integer. Convert the vector to a float first.")
        llvm = ir.Constant(llvm_type(type), float(value) if type.is_float else int(value))
        if lanes:
            # llvmlite would build and print every lane, which is most of the time that tracing takes.
            scalar, llvm = llvm, ir.FormattedConstant(llvm.type, f"splat ({llvm})")
            llvm.type = ir.VectorType(scalar.type, lanes)
        return Vector(self, llvm, type, lanes)

    def constants(self, values: Sequence[int], type: Type) -> "Vector":
        return Vector(self, _llvm_constants(type, tuple(values)), type, len(values))

    def call(self, name: str, result: Any, *arguments: Any) -> Any:
        """Call an intrinsic or another function, with LLVM's own types and values."""
        module = self.builder.module
        signature = ir.FunctionType(result, [argument.type for argument in arguments])
        return self.builder.call(module.globals.get(name) or ir.Function(module, signature, name), arguments)


class Vector:
    """Lanes of one type. Python numbers broadcast, and comparisons give BOOL lanes.

    Operators mean what they do in NumPy. Python that needs a lane's value, as `if` does, raises TypeError.
    """

    __slots__ = ("emitter", "lanes", "llvm", "type")

    def __init__(self, emitter: Emitter, llvm: Any, type: Type, lanes: int = SCALAR) -> None:
        self.emitter = emitter
        self.llvm = llvm
        self.type = type
        self.lanes = lanes

    @property
    def mangled(self) -> str:
        """How an intrinsic's name spells this type."""
        return f"{f'v{self.lanes}' if self.lanes else ''}{'f' if self.type.is_float else 'i'}{self.type.bits}"

    def like(self, value: Operand) -> "Vector":
        """A constant with this vector's type and lane count. A vector is returned as it is."""
        return value if isinstance(value, Vector) else self.emitter.constant(value, self.type, self.lanes)

    def _new(self, llvm: Any, type: Type | None = None) -> "Vector":
        return Vector(self.emitter, llvm, type or self.type, self.lanes)

    def _binary(self, other: Operand, unsigned: str, signed: str = "", floating: str = "") -> "Vector":
        name = {"u": unsigned, "s": signed or unsigned, "f": floating}[self.type.kind]
        if not name:
            raise TypeError(f"{self.mangled} lanes have no {unsigned or floating}. Convert them first.")
        return self._new(getattr(self.emitter.builder, name)(self.llvm, self.like(other).llvm))

    def _compare(self, relation: str, other: Operand) -> "Vector":
        builder = self.emitter.builder
        floating = builder.fcmp_unordered if relation == "!=" else builder.fcmp_ordered
        compare = {"u": builder.icmp_unsigned, "s": builder.icmp_signed, "f": floating}[self.type.kind]
        return self._new(compare(relation, self.llvm, self.like(other).llvm), BOOL)

    def intrinsic(self, name: str, *others: Operand) -> "Vector":
        """Call `llvm.<name>` on operands of this type, for a result of this type."""
        arguments = [self.like(value).llvm for value in (self, *others)]
        return self._new(self.emitter.call(f"llvm.{name}.{self.mangled}", self.llvm.type, *arguments))

    def __add__(self, other: Operand) -> "Vector":
        return self._binary(other, "add", floating="fadd")

    def __sub__(self, other: Operand) -> "Vector":
        return self._binary(other, "sub", floating="fsub")

    def __mul__(self, other: Operand) -> "Vector":
        return self._binary(other, "mul", floating="fmul")

    def __truediv__(self, other: Operand) -> "Vector":
        return self._binary(other, "", floating="fdiv")

    def __radd__(self, other: int | float) -> "Vector":
        return self.like(other) + self

    def __rsub__(self, other: int | float) -> "Vector":
        return self.like(other) - self

    def __rmul__(self, other: int | float) -> "Vector":
        return self.like(other) * self

    def __rtruediv__(self, other: int | float) -> "Vector":
        return self.like(other) / self

    def __neg__(self) -> "Vector":
        return self._new(self.emitter.builder.fneg(self.llvm)) if self.type.is_float else 0 - self

    def __abs__(self) -> "Vector":
        if self.type.is_float:
            return self.intrinsic("fabs")
        return self.at_least(-self) if self.type.kind == "s" else self

    def truncating_divide(self, divisor: Operand) -> "Vector":
        """C's integer division. It traps on 0, and on the least signed value over -1."""
        return self._binary(divisor, "udiv", "sdiv")

    def __floordiv__(self, divisor: Operand) -> "Vector":
        """Integer division that rounds down. It traps where `truncating_divide` does."""
        if not self.type.is_float and isinstance(divisor, int) and divisor > 0 and divisor.bit_count() == 1:
            return self >> (divisor.bit_length() - 1)
        quotient = self.truncating_divide(divisor)
        if self.type.kind == "u":
            return quotient
        is_rounded_up = (quotient * divisor).differs(self) & ((self ^ divisor) < 0)
        return where(is_rounded_up, quotient - 1, quotient)

    def __mod__(self, divisor: Operand) -> "Vector":
        return self - self // divisor * divisor

    def __bool__(self) -> bool:
        raise TypeError("A traced value is unknown while tracing. Choose by lane with `where`.")

    def __eq__(self, other: object) -> bool:
        raise TypeError("Compare traced values with `equals` or `differs`.")

    def multiply_add(self, factor: Operand, addend: Operand) -> "Vector":
        """`self * factor + addend`, rounded once where the processor has such an instruction."""
        return self.intrinsic("fmuladd", factor, addend)

    def any(self) -> "Vector":
        """Whether some BOOL lane is set, as a scalar to branch on."""
        bits = Type("u", self.lanes)
        return Vector(self.emitter, self.emitter.builder.bitcast(self.llvm, llvm_type(bits)), bits).differs(0)

    def __and__(self, other: Operand) -> "Vector":
        return self._binary(other, "and_")

    def __or__(self, other: Operand) -> "Vector":
        return self._binary(other, "or_")

    def __xor__(self, other: Operand) -> "Vector":
        return self._binary(other, "xor")

    def __invert__(self) -> "Vector":
        return self ^ ((1 << self.type.bits) - 1)

    def __lshift__(self, other: Operand) -> "Vector":
        return self._binary(other, "shl")

    def __rshift__(self, other: Operand) -> "Vector":
        return self._binary(other, "lshr", "ashr")

    def __lt__(self, other: Operand) -> "Vector":
        return self._compare("<", other)

    def __le__(self, other: Operand) -> "Vector":
        return self._compare("<=", other)

    def __gt__(self, other: Operand) -> "Vector":
        return self._compare(">", other)

    def __ge__(self, other: Operand) -> "Vector":
        return self._compare(">=", other)

    def equals(self, other: Operand) -> "Vector":
        return self._compare("==", other)

    def differs(self, other: Operand) -> "Vector":
        return self._compare("!=", other)

    def is_nan(self) -> "Vector":
        return self.differs(self)

    def at_most(self, other: Operand) -> "Vector":
        """The minimum. What a NaN gives varies by processor."""
        if self.type.is_float:
            return where(self < other, self, other)
        return self.intrinsic(f"{self.type.kind}min", other)

    def at_least(self, other: Operand) -> "Vector":
        """The maximum. What a NaN gives varies by processor."""
        if self.type.is_float:
            return where(self > other, self, other)
        return self.intrinsic(f"{self.type.kind}max", other)

    def to(self, type: Type) -> "Vector":
        """Convert each lane's value. Integers wrap; a float outside an integer's range is undefined."""
        source = self.type
        if source.is_float and type.is_float:
            name = "fpext" if type.bits > source.bits else "fptrunc"
        elif source.is_float:
            name = f"fpto{type.kind}i"
        elif type.is_float:
            name = f"{source.kind}itofp"
        elif self._narrows_by_permutes(type):
            return self._low_half().to(type)
        else:
            name = "trunc" if type.bits < source.bits else "sext" if source.kind == "s" else "zext"
        return self._new(getattr(self.emitter.builder, name)(self.llvm, llvm_type(type, self.lanes)), type)

    def _narrows_by_permutes(self, type: Type) -> bool:
        """Whether to narrow with permutes, which take two AVX-512 registers where truncation takes one."""
        target = self.emitter.target
        spans_registers = self.lanes * self.type.bits > target.vector_bits
        return 8 <= type.bits < self.type.bits and spans_registers and target.shuffle_entries == 128

    def _low_half(self) -> "Vector":
        """The lower bits of each lane, picked from pairs of registers."""
        half = Type("u", self.type.bits // 2)
        lanes = self.emitter.target.vector_bits // half.bits
        registers = [register.fenced() for register in split(self.view(half), lanes)]
        pairs = zip(registers[::2], registers[1::2], strict=True)
        return concatenate(
            [first.shuffle(range(0, 2 * lanes, 2), second).fenced() for first, second in pairs]
        )

    def view(self, type: Type) -> "Vector":
        """The same bits as lanes of another type, more or fewer of them if its width differs."""
        lanes = self.lanes * self.type.bits // type.bits
        return Vector(
            self.emitter, self.emitter.builder.bitcast(self.llvm, llvm_type(type, lanes)), type, lanes
        )

    def fenced(self) -> "Vector":
        """The same value, which the optimiser cannot see through. It costs no instruction."""
        if self.type.is_float:
            return self.intrinsic("arithmetic.fence")
        return self.view(F32).fenced().view(self.type) if self.lanes * self.type.bits >= 128 else self

    def high_half(self) -> "Vector":
        """The upper bits of each lane. Picking them is one shuffle, where shifting and narrowing are two."""
        halves = self.view(Type("u", self.type.bits // 2))
        return halves.shuffle(range(1, halves.lanes, 2))

    def as_unsigned(self) -> "Vector":
        return self.view(Type("u", self.type.bits))

    def as_signed(self) -> "Vector":
        return self.view(Type("s", self.type.bits))

    def as_float(self) -> "Vector":
        return self.view(Type("f", self.type.bits))

    def shuffle(self, indices: Sequence[int], other: "Vector | None" = None) -> "Vector":
        """Pick lanes of this vector, followed by those of another as long."""
        if other is None and tuple(indices) == tuple(range(self.lanes)):
            return self
        mask = _llvm_constants(S32, tuple(indices))
        llvm = self.emitter.builder.shuffle_vector(self.llvm, (self if other is None else other).llvm, mask)
        return Vector(self.emitter, llvm, self.type, len(indices))

    def lane(self, index: "Vector") -> "Vector":
        """One lane as a scalar, chosen at run time."""
        return Vector(self.emitter, self.emitter.builder.extract_element(self.llvm, index.llvm), self.type)

    def with_lane(self, index: "Vector", value: "Vector") -> "Vector":
        return self._new(self.emitter.builder.insert_element(self.llvm, value.llvm, index.llvm))

    def splat(self, lanes: int) -> "Vector":
        """A scalar in every lane."""
        single = self.emitter.builder.bitcast(self.llvm, llvm_type(self.type, 1))
        return Vector(self.emitter, single, self.type, 1).shuffle([0] * lanes)


def where(condition: Vector, chosen: Operand, otherwise: Operand) -> Vector:
    """Select by lane. One of the two choices must be a vector, to give the type."""
    model = chosen if isinstance(chosen, Vector) else otherwise
    assert isinstance(model, Vector)
    llvm = model.emitter.builder.select(condition.llvm, model.like(chosen).llvm, model.like(otherwise).llvm)
    return Vector(model.emitter, llvm, model.type, model.lanes)


def concatenate(parts: Sequence[Vector]) -> Vector:
    """Join a power of two of equally long vectors."""
    if len(parts) == 1:
        return parts[0]
    front, back = concatenate(parts[: len(parts) // 2]), concatenate(parts[len(parts) // 2 :])
    return front.shuffle(range(2 * front.lanes), back)


def split(vector: Vector, lanes: int) -> list[Vector]:
    """Cut a vector into consecutive vectors of `lanes`."""
    return [vector.shuffle(range(start, start + lanes)) for start in range(0, vector.lanes, lanes)]


def interleave(first: Vector, second: Vector) -> Vector:
    """The lanes of two vectors in turn: `first[0], second[0], first[1], ...`."""
    return first.shuffle([lane + side for lane in range(first.lanes) for side in (0, first.lanes)], second)
