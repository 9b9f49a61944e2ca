"""Turns LLVM IR into object code, and loads object code into this process."""

import ctypes
import os
import threading
import weakref
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cache
from typing import Any

import llvmlite.binding as llvm
from llvmlite.binding import ffi

from twc.engines.native.cpu import Cpu
from twc.support.processes import compile_jobs
from twc.support.threads import in_threads

_llvmlite: Any = ffi.lib
_compiling = threading.Lock()

# A child process must not inherit LLVM half way through a job. The lock registered last is taken first.
for _lock in (_llvmlite._lock._lock, _compiling):
    os.register_at_fork(before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release)


@cache
def _initialize(host_only: bool) -> None:
    if host_only:
        llvm.initialize_native_target()
        llvm.initialize_native_asmprinter()
    else:
        llvm.initialize_all_targets()
        llvm.initialize_all_asmprinters()


@cache
def _machine(cpu: Cpu, quickly: bool, _thread: int) -> llvm.TargetMachine:
    _initialize(host_only=cpu.triple == Cpu.host().triple)
    target = llvm.Target.from_triple(cpu.triple)
    level = 0 if quickly else 2
    return target.create_target_machine(cpu.name, cpu.features, opt=level, reloc="pic", codemodel="small")


def compile_modules(
    texts: Sequence[str | Callable[[], str]], cpu: Cpu, *, as_assembly: bool = False, quickly: bool = False
) -> list[bytes]:
    """Each module's object code, or its assembly text. `quickly` gives slower code.

    Threads take the modules in order. While one writes a text, the others can be in LLVM.
    """

    def work(text: str | Callable[[], str], thread: int) -> bytes:
        return _compile(text if isinstance(text, str) else text(), machines[thread], as_assembly)

    with _compiling:
        machines = [_machine(cpu, quickly, thread) for thread in range(min(len(texts), compile_jobs()))]
        # The compiler has stepped the addresses already, which LLVM would spend long on redoing.
        llvm.set_option("twc", "-disable-lsr=true")
        try:
            return in_threads(work, texts, len(machines))
        finally:
            llvm.set_option("twc", "-disable-lsr=false")


def _compile(text: str, machine: llvm.TargetMachine, as_assembly: bool) -> bytes:
    """The opcodes are optimized already, so LLVM need only make SSA values and pass constants on."""
    with llvm.create_context() as context, _parse(text, context) as module:
        module.triple, module.data_layout = machine.triple, str(machine.target_data)
        with llvm.create_new_module_pass_manager() as passes:
            passes.add_verifier()
            passes.add_sroa_pass()
            passes.add_sccp_pass()
            passes.run(module, llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options()))
        return _emit(module, machine, as_assembly)


def _parse(text: str, context: llvm.ContextRef) -> llvm.ModuleRef:
    """`llvm.parse_assembly` without llvmlite's global lock, as in `_emit`."""
    with ffi.OutputString() as error:
        pointer = _llvmlite.LLVMPY_ParseAssembly._cfn(context, text.encode(), error)
        if not pointer:
            raise RuntimeError(str(error))
    return llvm.ModuleRef(pointer, context)


def _emit(module: llvm.ModuleRef, machine: llvm.TargetMachine, as_assembly: bool) -> bytes:
    """`machine.emit_object` without llvmlite's global lock: each thread has its own context and machine."""
    with ffi.OutputString() as error:
        buffer = _llvmlite.LLVMPY_TargetMachineEmitToMemory._cfn(machine, module, not as_assembly, error)
        if not buffer:
            raise RuntimeError(str(error))
    code = ctypes.string_at(_llvmlite.LLVMPY_GetBufferStart(buffer), _llvmlite.LLVMPY_GetBufferSize(buffer))
    _llvmlite.LLVMPY_DisposeMemoryBuffer(buffer)
    return code


class Library:
    """Object code that can be called until this object is dropped."""

    def __init__(self, objects: Iterable[bytes], exports: Sequence[str], imports: Mapping[str, int]) -> None:
        builder = llvm.JITLibraryBuilder().add_current_process()
        for code in objects:
            builder.add_object_img(code)
        for name in exports:
            builder.export_symbol(name)
        for name, address in imports.items():
            builder.import_symbol(name, address)
        _initialize(host_only=True)
        jit = llvm.create_lljit_compiler(use_jit_link=True)
        tracker = builder.link(jit, "twc")
        self.addresses: dict[str, int] = {name: tracker[name] for name in exports}
        weakref.finalize(self, _unload, tracker, jit).atexit = False


def _unload(tracker: llvm.ResourceTracker, jit: llvm.LLJIT) -> None:
    tracker.close()
    jit.close()
