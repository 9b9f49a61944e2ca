// RUN: twc-opt %s | filecheck %s --check-prefix KEPT
// RUN: twc-opt %s -p 'set-target{target=simd8}' | filecheck %s --check-prefix NAMED
// RUN: twc-opt %s -p 'set-target{target=npu16 set="matrix=none","instructions.clip.cycles=2"}' | twc-opt | filecheck %s --check-prefix CHANGED
// RUN: not twc-opt %s -p 'set-target{target=npu16 set="matrix.row=4"}' 2>&1 | filecheck %s --check-prefix WRONG

builtin.module attributes {twc.target = #twc.target<"npu16", matrix.rows = 4>} {
}

// KEPT: name = "npu16", {{.*}} matrix.rows = 4, matrix.columns = 16,
// NAMED: twc.target = #twc.target<"simd8">
// CHANGED: vector.slow_cycles = 8, scratchpad.bytes = 262144, {{.*}} instructions.clip.cycles = 2>
// WRONG: twc-opt: unknown key matrix.row: did you mean matrix.rows?
