"""Moving lanes between registers: one routine for strides, interleaving and transposes."""

from collections.abc import Callable, Sequence

from softcann.kernels.counts import ceil_power_of_two
from softcann.kernels.vector import Vector, split

Lane = tuple[int, int]  # a register's number, and a lane in it


def rearrange(registers: Sequence[Vector], wanted: Sequence[Sequence[Lane]]) -> list[Vector]:
    """For each list in `wanted`, a vector of those lanes. The registers are equally long."""
    groups: dict[frozenset[int], list[int]] = {}
    for number, lanes in enumerate(wanted):
        groups.setdefault(frozenset(register for register, _ in lanes), []).append(number)
    results: dict[int, Vector] = {}
    for numbers in groups.values():
        results.update(zip(numbers, _merge(registers, [wanted[number] for number in numbers]), strict=True))
    return [results[number] for number in range(len(wanted))]


def transposed(registers: Sequence[Vector]) -> Sequence[Vector]:
    """Transpose a square. Each round swaps one bit of the register's number with that bit of the lane's."""
    lanes, result = len(registers), list(registers)
    for bit in (1 << power for power in range(lanes.bit_length() - 1)):
        low = [lane - bit + lanes if lane & bit else lane for lane in range(lanes)]
        high = [lane + lanes if lane & bit else lane + bit for lane in range(lanes)]
        for number in (number for number in range(lanes) if not number & bit):
            first, second = result[number].fenced(), result[number + bit].fenced()
            result[number], result[number + bit] = first.shuffle(low, second), first.shuffle(high, second)
    return result


def reduce_lanes(combine: Callable[[Vector, Vector], Vector], vector: Vector) -> Vector:
    """All of a vector's lanes combined, by halves, in every lane."""
    lanes = vector.lanes
    while vector.lanes > 1:
        vector = combine(*split(vector, vector.lanes // 2))
    return vector.shuffle([0] * lanes)


def _merge(registers: Sequence[Vector], wanted: Sequence[Sequence[Lane]]) -> list[Vector]:
    """Merge the registers in pairs, keeping only wanted lanes, until two are left.

    When a pair holds more wanted lanes than fit, each half of the results gets its own merge. The results
    in a half share that work, so transposing n registers takes n log n shuffles.
    """
    used = sorted({register for lanes in wanted for register, _ in lanes})
    if len(used) <= 2:
        return [_pick(registers, lanes) for lanes in wanted]
    pair_of = {register: position // 2 for position, register in enumerate(used)}
    kept: list[dict[Lane, int]] = [{} for _ in used[::2]]
    for lanes in wanted:
        for lane in lanes:
            pair = kept[pair_of[lane[0]]]
            pair.setdefault(lane, len(pair))
    longest = max(map(len, kept))
    if longest > max(registers[used[0]].lanes, *map(len, wanted)):
        middle = len(wanted) // 2
        return _merge(registers, wanted[:middle]) + _merge(registers, wanted[middle:])
    length = ceil_power_of_two(longest)
    merged = [_pick(registers, [*pair, *[next(iter(pair))] * (length - len(pair))]) for pair in kept]
    moved = [[(pair_of[lane[0]], kept[pair_of[lane[0]]][lane]) for lane in lanes] for lanes in wanted]
    return _merge(merged, moved)


def _pick(registers: Sequence[Vector], lanes: Sequence[Lane]) -> Vector:
    """A vector of these lanes, which lie in at most two registers."""
    first, last = min(lanes)[0], max(lanes)[0]
    indices = [lane + (register != first) * registers[first].lanes for register, lane in lanes]
    if indices == list(range(registers[first].lanes)):
        return registers[first]
    # LLVM can loop for ever when it merges irregular shuffles with their neighbours, so each stands alone.
    other = registers[last].fenced() if last != first else None
    return registers[first].fenced().shuffle(indices, other).fenced()
