"""Running a kernel's optimised LLVM IR on this processor, one thread at a time."""

import ctypes
import re

from llvmlite import binding

from support.gpu.heap import FIRST_ADDRESS, SIZE

_SUBSTITUTES = {
    r"llvm\.nvvm\.read\.ptx\.sreg\.tid\.x": "thread_number",
    r"llvm\.nvvm\.read\.ptx\.sreg\.ctaid\.x": "block_number",
    r"llvm\.nvvm\.barrier[\w.]*": "barrier",
}


class Program:
    def __init__(self, text, native, heap):
        self._native, self._heap = native, heap
        name, parameters = re.search(r"define ptx_kernel void @(\w+)\((.*)\)", text).groups()
        words = range(parameters.count("i64"))
        text = re.sub(r"^target .*|ptx_kernel ", "", text, flags=re.MULTILINE)
        for intrinsic, substitute in _SUBSTITUTES.items():
            text = re.sub(intrinsic, substitute, text)
            binding.add_symbol(substitute, ctypes.cast(native[substitute], ctypes.c_void_p).value)
        self._has_barriers = "@barrier" in text
        loads = (
            f"%p{n} = getelementptr i64, ptr %words, i64 {n}\n%w{n} = load i64, ptr %p{n}\n" for n in words
        )
        call = f"call void @{name}({', '.join(f'i64 %w{n}' for n in words)})"
        text += f"define void @entry(ptr %words) {{\n{''.join(loads)}{call}\nret void\n}}"
        machine = binding.Target.from_triple(binding.get_process_triple()).create_target_machine(
            binding.get_host_cpu_name(), binding.get_host_cpu_features().flatten(), opt=1, jit=True
        )
        self._engine = binding.create_mcjit_compiler(binding.parse_assembly(text), machine)
        self._engine.finalize_object()

    def run(self, blocks, threads, words):
        to_host = self._heap.bytes.ctypes.data - FIRST_ADDRESS
        words = [word + to_host * (0 <= word - FIRST_ADDRESS < SIZE) for word in words]
        entry = ctypes.c_void_p(self._engine.get_function_address("entry"))
        arguments = (ctypes.c_uint64 * len(words))(*words)
        diverged = self._native.run_grid(entry, arguments, blocks, threads, self._has_barriers)
        assert not diverged, "some of a block's threads never reached a barrier"
