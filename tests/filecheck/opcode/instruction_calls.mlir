// RUN: twc-opt %s -p 'set-target{target=simd8 set="instructions.table.cycles=1"},select-opcodes' | filecheck %s --check-prefix=ENABLED
// RUN: twc-opt %s -p 'set-target{target=simd8},select-opcodes' | filecheck %s --check-prefix=GATHERED
// RUN: twc-opt %s -p 'set-target{target=npu16},select-opcodes' | filecheck %s --check-prefix=SELECTED

// ENABLED:      opcode.iota(dst = t0) : i8x8
// ENABLED-NEXT: opcode.custom(@table, t1, t0) : i8x8
// ENABLED:      opcode.define(definition = Definition("table", "vector", [i8],

// GATHERED:      opcode.maximum(dst = t1, lhs = t0, rhs = 0) : i8x8
// GATHERED-NEXT: opcode.minimum(dst = t2, lhs = t1, rhs = 3) : i8x8
// GATHERED-NEXT: opcode.convert(dst = t3, src = t2, to = i32) : i8x8
// GATHERED-NEXT: opcode.multiply(dst = t4, lhs = t3, rhs = 2) : i32x8
// GATHERED-NEXT: opcode.address(dst = t5, segment = constants)
// GATHERED-NEXT: opcode.gather(dst = t6, src_address = t5, offsets = t4, offset_type = i32) : i16x8
// GATHERED:      opcode.data(offset = 0, values = Values(i16, [4], [5, 7, 7, 9]))

// SELECTED:      opcode.less(dst = t1, lhs = t0, rhs = 1) : i8x8
// SELECTED-NEXT: opcode.select(dst = t2, condition = t1, if_true = 5, if_false = 7) : i16x8
// SELECTED-NEXT: opcode.less(dst = t3, lhs = t0, rhs = 3) : i8x8
// SELECTED-NEXT: opcode.select(dst = t4, condition = t3, if_true = t2, if_false = 9) : i16x8
func.func @main(%m: !scalar.memory) -> !scalar.memory {
  %index = scalar.iota() : vector<8xi8>
  %entry = scalar.instruction(%index, definition = Definition("table", "vector", [i8], [Step("lookup", [0], i16, values = [5, 7, 7, 9])])) : vector<8xi16>
  %sum = scalar.reduce(%entry, combiner = "add") : i16
  %m1 = scalar.halt(%m, %sum) : !scalar.memory
  func.return %m1 : !scalar.memory
}
