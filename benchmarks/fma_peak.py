"""The rate of float32 multiply-adds that one core can reach."""

import ctypes
from functools import partial

import llvmlite.binding as llvm

_CHAINS = 12
_TRIPS = 2_000_000


def peak_loop(lanes: int) -> tuple[partial[object], int]:
    """A call that does nothing but independent multiply-adds, and how many. It is a yardstick, not twc's code."""
    vector, chains = f"<{lanes} x float>", range(_CHAINS)
    lines = [
        f'define void @peak(ptr %p) "min-legal-vector-width"="{32 * lanes}" {{',
        "entry:",
        *(f"%s{i} = load volatile {vector}, ptr %p, align 4" for i in (*chains, "")),
        "br label %loop",
        "loop:",
        "%i = phi i64 [0, %entry], [%next, %loop]",
        *(f"%a{i} = phi {vector} [%s{i}, %entry], [%b{i}, %loop]" for i in chains),
        *(f"%b{i} = call {vector} @llvm.fma({vector} %s, {vector} %s, {vector} %a{i})" for i in chains),
        "%next = add i64 %i, 1",
        f"%more = icmp ult i64 %next, {_TRIPS}",
        "br i1 %more, label %loop, label %end",
        "end:",
        *(f"store volatile {vector} %b{i}, ptr %p, align 4" for i in chains),
        "ret void }",
    ]
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    features = llvm.get_host_cpu_features().flatten()
    machine = llvm.Target.from_default_triple().create_target_machine(llvm.get_host_cpu_name(), features)
    engine = llvm.create_mcjit_compiler(llvm.parse_assembly("\n".join(lines)), machine)
    function = ctypes.CFUNCTYPE(None, ctypes.c_void_p)(engine.get_function_address("peak"))
    return partial(
        lambda _engine, zeros: function(zeros), engine, (ctypes.c_float * lanes)()
    ), _TRIPS * _CHAINS * lanes
