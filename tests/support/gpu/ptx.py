"""Running the PTX that the driver is given, with the checks that a GPU makes and some that it does not.

It fails on an access that is misaligned or outside an allocation, on two threads writing one byte, on shared
memory that passes between threads with no barrier, and on a barrier that only part of a block reaches.
"""

import re

import numpy as np

from support.gpu.heap import FIRST_ADDRESS
from support.gpu.instructions import U64, compute, encoded, value, width

_BLOCKS_AT_ONCE = 128
_NOBODY, _UNWRITTEN = -1, -2


def _fault_if(condition, message):
    assert not np.any(condition), message


class Program:
    def __init__(self, text, heap):
        self.heap, self.symbols, self.shared_bytes = heap, {}, 0
        self.widths, self.labels, self.code = {}, {}, []
        text = re.sub(r"//.*", "", text)
        for space, alignment, name, size, content in re.findall(
            r"\.(global|shared) \.align (\d+) \.b8 (\S+)\[(\d+)\](?: = \{(.*)\})?;", text
        ):
            if space == "shared":
                self.symbols[name] = -(-self.shared_bytes // int(alignment)) * int(alignment)
                self.shared_bytes = self.symbols[name] + int(size)
            else:
                self.symbols[name] = heap.commit(heap.reserve(int(size)), int(size))
                entries = [int(entry) for entry in content.split(",") if entry]
                heap.at(self.symbols[name], int(size))[:] = entries + [0] * (int(size) - len(entries))
        for statement in re.split(r";|(?<=:)\n", text[text.index("{", text.index(".entry")) :]):
            statement = statement.strip().lstrip("{} \t\n")
            if declared := re.fullmatch(r"\.reg \.(\w+)\s+(%?\w+)(<\d+>)?", statement):
                self.widths[declared[2]] = width(declared[1])
            elif statement.endswith(":"):
                self.labels[statement[:-1]] = len(self.code)
            elif statement and statement[0] != ".":
                guard, opcode, rest = re.fullmatch(
                    r"(?:@(\S+)\s+)?(\S+)\s*(.*)", statement, re.DOTALL
                ).groups()
                operands = [each.strip() for each in re.findall(r"\{.*?\}|[^,\s][^,]*", rest)]
                name, _, modifiers = opcode.partition(".")
                self.code.append((guard, name, modifiers, operands))

    def run(self, blocks, threads, words):
        written = []
        with np.errstate(all="ignore"):
            for first in range(0, blocks, _BLOCKS_AT_ONCE):
                _Blocks(
                    self, range(first, min(first + _BLOCKS_AT_ONCE, blocks)), threads, words, written
                ).run()
        if written:
            starts, ends, writers = map(np.concatenate, zip(*written, strict=True))
            order = np.argsort(starts, kind="stable")
            meet = (ends[order][:-1] > starts[order][1:]) & (np.diff(writers[order]) != 0)
            _fault_if(meet, "two threads write one byte")


class _Blocks:
    """Some blocks' threads. Those that are furthest behind run together, up to a branch or a barrier."""

    def __init__(self, program, blocks, threads, words, written):
        self.program, self.threads, self.words, self.written = program, threads, words, written
        self.numbers = np.arange(blocks.start * threads, blocks.stop * threads)
        self.registers = {
            "%tid.x": encoded(self.numbers % threads),
            "%ctaid.x": encoded(self.numbers // threads),
        }
        self.stride = -(-program.shared_bytes // 16) * 16
        self.shared = np.zeros(len(blocks) * self.stride, np.uint8)
        self.writers, self.readers = np.full((2, self.shared.size), _UNWRITTEN, np.int32)
        self.active = slice(None)

    def run(self):
        end = len(self.program.code)
        places, waiting = np.zeros(self.numbers.size, int), np.zeros(self.numbers.size, bool)
        while (places < end).any():
            if not (ready := ~waiting & (places < end)).any():
                by_block = places.reshape(-1, self.threads)
                _fault_if(by_block != by_block[:, :1], "some of a block's threads never reach a barrier")
                waiting[:] = False
                self.readers[:] = self.writers[self.writers >= 0] = _NOBODY
                continue
            place = places[ready].min()
            chosen = ready & (places == place)
            self.active = slice(None) if chosen.all() else np.flatnonzero(chosen)
            places[self.active], waiting[self.active] = self._run_straight(place)

    def _run_straight(self, place):
        """Where the active threads go on, and whether they first wait at a barrier."""
        program = self.program
        while True:
            guard, name, modifiers, operands = program.code[place]
            place += 1
            if name == "bra":
                is_taken = self._get(guard.lstrip("!")) != guard.startswith("!") if guard else True
                return np.where(is_taken, program.labels[operands[0]], place), False
            assert guard is None
            if name in ("ret", "bar"):
                return (place, True) if name == "bar" else (len(program.code), False)
            self._execute(name, modifiers.split("."), operands)
            if place in program.labels.values():
                return place, False

    def _register(self, name):
        if name not in self.registers:
            self.registers[name] = np.full(self.numbers.size, 0xDBDB, U64)
        return self.registers[name]

    def _get(self, operand):
        if operand in self.registers or operand[0] == "%":
            return self._register(operand)[self.active]
        if operand in self.program.symbols:
            bits = self.program.symbols[operand]
        else:
            bits = int(operand[2:], 16) if operand[:2] in ("0f", "0d") else int(operand.rstrip("U"), 0)
        return np.full(self.numbers[self.active].size, bits % 2**64, U64)

    def _set(self, register, bits):
        if register != "_":
            mask = 2 ** self.program.widths[register.rstrip("0123456789")] - 1
            self._register(register)[self.active] = bits & mask

    def _execute(self, name, modifiers, operands):
        lists = [each.strip("{}").replace(" ", "").split(",") for each in operands]
        if name == "ld":
            self._load(modifiers, lists[0], operands[1])
        elif name == "st":
            self._store(modifiers, operands[0], lists[1])
        elif name == "mov":
            targets, sources = lists
            part = width(modifiers[-1]) // max(map(len, lists))
            bits = sum(
                (self._get(each) & 2 ** (part * len(targets)) - 1) << n * part
                for n, each in enumerate(sources)
            )
            for number, target in enumerate(targets):
                self._set(target, bits >> number * part)
        else:
            targets = operands[0].split("|")  # comparing pairs sets two predicates
            bits = compute(name, modifiers, [*map(self._get, operands[1:])])
            for number, target in enumerate(targets):
                self._set(target, bits >> 16 * number)

    def _locate(self, space, operand, size, is_store):
        """The bytes of the memory, and each thread's index into them."""
        base, _, offset = operand.strip("[]").partition("+")
        addresses = self._get(base).view(np.int64) + int(offset or 0)
        numbers = self.numbers[self.active]
        _fault_if(addresses % size, f"an access of {size} bytes is misaligned")
        if space == "global":
            self.program.heap.check(addresses, size)
            if is_store:
                self.written.append((addresses, addresses + size, numbers))
            return self.program.heap.bytes, addresses - FIRST_ADDRESS
        assert space == "shared"
        _fault_if((addresses < 0) | (addresses + size > self.program.shared_bytes), "outside shared memory")
        addresses += (numbers - self.numbers[0]) // self.threads * self.stride
        cells, own = addresses[:, None] + np.arange(size), numbers[:, None]
        for others in (self.writers[cells], self.readers[cells])[: 1 + is_store]:
            _fault_if((others >= 0) & (others != own), "shared memory passes between threads with no barrier")
        (self.writers if is_store else self.readers)[cells] = own
        _fault_if(is_store and self.writers[cells] != own, "two threads write one byte of shared memory")
        _fault_if(self.writers[cells] == _UNWRITTEN, "shared memory is read before it is written")
        return self.shared, addresses

    def _load(self, modifiers, targets, operand):
        type, size = modifiers[-1].replace("f", "b"), width(modifiers[-1]) // 8
        if modifiers[0] == "param":
            number, offset = re.fullmatch(r"\[\w+_(\d+)(?:\+(\d+))?\]", operand).groups("0")
            memory, indices = np.array([self.words[int(number)]], U64), np.array([int(offset)])
        else:
            memory, indices = self._locate(modifiers[0], operand, size * len(targets), False)
        for lane, target in enumerate(targets):
            self._set(target, encoded(value(memory.view(f"u{size}")[indices // size + lane], type)))

    def _store(self, modifiers, operand, sources):
        size = width(modifiers[-1]) // 8
        memory, indices = self._locate(modifiers[0], operand, size * len(sources), True)
        for lane, source in enumerate(sources):
            memory.view(f"u{size}")[indices // size + lane] = self._get(source)
