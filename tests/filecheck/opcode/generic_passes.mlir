// RUN: twc-opt %s -p canonicalize,cse,dce | filecheck %s

// Opcodes have no SSA results, but none is unused or a repeat of another.
// CHECK-LABEL: @main
// CHECK-NEXT:    opcode.load_immediate(dst = r0, value = 1)
// CHECK-NEXT:    opcode.add(dst = r0, lhs = r0, rhs = r0)
// CHECK-NEXT:    opcode.add(dst = r0, lhs = r0, rhs = r0)
// CHECK-NEXT:    opcode.halt(status = r0)
func.func @main() {
  opcode.load_immediate(r0, 1)
  opcode.add(r0, r0, r0)
  opcode.add(r0, r0, r0)
  opcode.halt(r0)
  func.return
}
// CHECK: opcode.data(offset = 0
opcode.data(offset = 0, values = Values(i8, [1], [1]))
