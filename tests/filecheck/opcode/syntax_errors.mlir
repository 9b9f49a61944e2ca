// RUN: twc-opt %s --split-input-file --parsing-diagnostics | filecheck %s

// CHECK: Add has no such operand; it takes dst, lhs, rhs
func.func @main() {
  opcode.add(left = 1)
  func.return
}

// -----

// CHECK: 'lhs' is set twice
func.func @main() {
  opcode.add(lhs = 1, lhs = 2)
  func.return
}

// -----

// CHECK: Add needs the operand 'rhs'
func.func @main() {
  opcode.add(r0, 1)
  func.return
}

// -----

// CHECK: Add takes 3 operands at most
func.func @main() {
  opcode.add(r0, 1, 2, 3)
  func.return
}

// -----

// CHECK: 'target_program_counter' must be a ^label
func.func @main() {
  opcode.jump(7)
  func.return
}

// -----

// CHECK: 'status' cannot be a ^label
func.func @main() {
  opcode.halt(^top)
  func.return
}

// -----

// CHECK: expected a register, a number, a word or a label
func.func @main() {
  opcode.halt([1])
  func.return
}

// -----

// CHECK: expected a type such as i32 or f32x16
func.func @main() {
  opcode.halt() : f33
  func.return
}
