"""Optimising and compiling LLVM modules: the only code that talks to LLVM's bindings."""

import ctypes
import os
import threading
import weakref
from dataclasses import replace
from functools import cache
from typing import Any

from llvmlite import binding

from softcann.errors import AclnnError
from softcann.kernels.target import NAMED_TARGETS, Target

# Held while compiling, and across fork, so that a child never inherits LLVM in the middle of a call.
LOCK = threading.RLock()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=LOCK.acquire, after_in_parent=LOCK.release, after_in_child=LOCK.release)


@cache
def native_target() -> Target:
    """This processor."""
    features = frozenset(name for name, is_present in binding.get_host_cpu_features().items() if is_present)
    return Target(binding.get_process_triple(), binding.get_host_cpu_name(), features)


@cache
def host_target() -> Target:
    """What kernels are compiled for: this processor, or the older one that SOFTCANN_TARGET names."""
    host = native_target()
    choices = {"host": host} | {
        name: replace(target, triple=host.triple)
        for name, target in NAMED_TARGETS.items()
        if (target.is_x86, target.is_arm) == (host.is_x86, host.is_arm) and target.features <= host.features
    }
    name = os.environ.get("SOFTCANN_TARGET") or "host"
    if name not in choices:
        raise AclnnError(f"SOFTCANN_TARGET is {name!r}; this processor runs {', '.join(choices)}.")
    return choices[name]


def _new_machine(target: Target, **options: Any) -> Any:
    binding.initialize_all_targets()
    binding.initialize_all_asmprinters()
    features = [f"+{name}" for name in sorted(target.features)]
    if target.is_x86:
        # A processor's name implies features that a virtual machine may have switched off.
        features += [f"-{name}" for name in ("avx512f", "avx2") if name not in target.features]
        features.append("-prefer-256-bit")
    return binding.Target.from_triple(target.triple).create_target_machine(
        cpu=target.cpu, features=",".join(features), opt=2, **options
    )


@cache
def _machine(target: Target) -> Any:
    """The target machine for code that is linked or printed, not run in this process."""
    return _new_machine(target, reloc="pic", codemodel="small")


def _optimise(module: Any, machine: Any) -> Any:
    parsed = binding.parse_assembly(str(module), context=binding.create_context())
    parsed.data_layout = str(machine.target_data)
    parsed.verify()
    # The traced code is vectorised already, so a few passes do what a whole pipeline would, sooner.
    passes = binding.create_new_module_pass_manager()
    passes.add_sroa_pass()
    passes.add_instruction_combine_pass()
    passes.add_simplify_cfg_pass()
    with passes, binding.create_pass_builder(machine, binding.create_pipeline_tuning_options()) as builder:
        passes.run(parsed, builder)
    return parsed


def optimised_ir(module: Any, target: Target) -> str:
    with LOCK:
        return str(_optimise(module, _machine(target)))


def assembly(module: Any, target: Target) -> str:
    with LOCK:
        return str(_machine(target).emit_assembly(_optimise(module, _machine(target))))


def object_code(module: Any, target: Target) -> bytes:
    with LOCK:
        return bytes(_machine(target).emit_object(_optimise(module, _machine(target))))


@cache
def _jit_machine(target: Target) -> Any:
    return _new_machine(target, jit=True)


class Code:
    """A module compiled into this process. Its memory is given back some time after this object dies."""

    def __init__(self, module: Any, target: Target | None = None) -> None:
        target = target or host_target()
        with LOCK:
            free_unused_code()
            machine = _jit_machine(target)
            image = binding.ObjectFileRef.from_data(machine.emit_object(_optimise(module, machine)))
            # An engine frees its code all at once, so each module has its own. It owns the machine.
            self._engine = binding.create_mcjit_compiler(
                binding.parse_assembly(""), _new_machine(target, jit=True)
            )
            weakref.finalize(self, _unused_engines.append, self._engine).atexit = False
            self._engine.add_object_file(image)
            self._engine.finalize_object()

    def address(self, name: str) -> int:
        with LOCK:
            return int(self._engine.get_function_address(name))


_unused_engines: list[Any] = []  # closed under LOCK, which a finaliser cannot wait for


def free_unused_code() -> None:
    """Unmap the code of each `Code` that has died."""
    with LOCK:
        while _unused_engines:
            _unused_engines.pop().close()


def load(
    module: Any, *names: str, target: Target | None = None, symbols: dict[str, int] | None = None
) -> list[int]:
    """Compile a module into this process for good, and return the addresses of the named functions."""
    with LOCK:
        for symbol, address in (symbols or {}).items():
            binding.add_symbol(symbol, address)
        code = Code(module, target)
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(code))  # worker threads run it until the process is gone
    return [code.address(name) for name in names]
