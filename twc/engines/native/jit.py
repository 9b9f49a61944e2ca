"""Turns LLVM IR into object code, and loads object code into this process."""

import os
import threading
import weakref
from collections.abc import Iterable, Mapping, Sequence
from functools import cache

import llvmlite.binding as llvm

from twc.engines.native.cpu import Cpu

# A child process must not inherit LLVM half way through a job.
_lock = threading.RLock()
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
def _machine(cpu: Cpu) -> llvm.TargetMachine:
    _initialize(host_only=cpu.triple == Cpu.host().triple)
    target = llvm.Target.from_triple(cpu.triple)
    return target.create_target_machine(cpu.name, cpu.features, opt=2, reloc="pic", codemodel="small")


def _optimized(text: str, cpu: Cpu, context: llvm.ContextRef) -> llvm.ModuleRef:
    """The compiler has already optimized the opcodes, so LLVM need only turn registers into SSA values."""
    machine = _machine(cpu)
    module = llvm.parse_assembly(text, context)
    module.triple, module.data_layout = cpu.triple, str(machine.target_data)
    with llvm.create_new_module_pass_manager() as passes:
        passes.add_verifier()
        passes.add_sroa_pass()
        passes.add_sccp_pass()
        passes.run(module, llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options()))
    return module


def object_code(texts: Sequence[str], cpu: Cpu) -> list[bytes]:
    def one(text):
        with _lock, llvm.create_context() as context, _optimized(text, cpu, context) as module:
            return _machine(cpu).emit_object(module)

    return [one(text) for text in texts]


def assembly_text(text: str, cpu: Cpu) -> str:
    with _lock, llvm.create_context() as context, _optimized(text, cpu, context) as module:
        return _machine(cpu).emit_assembly(module)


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
        with _lock:
            _initialize(host_only=True)
            jit = llvm.create_lljit_compiler(use_jit_link=True)
            tracker = builder.link(jit, "twc")
        self.addresses: dict[str, int] = {name: tracker[name] for name in exports}
        weakref.finalize(self, _unload, tracker, jit).atexit = False


def _unload(tracker: llvm.ResourceTracker, jit: llvm.LLJIT) -> None:
    with _lock:
        tracker.close()
        jit.close()
