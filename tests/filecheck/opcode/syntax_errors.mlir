// RUN: twc-opt %s --split-input-file --verify-diagnostics

func.func @main() {
  // expected-error @below {{Add has no such operand; it takes dst, lhs, rhs}}
  opcode.add(left = 1)
  func.return
}

// -----

func.func @main() {
  // expected-error @below {{'lhs' is set twice}}
  opcode.add(lhs = 1, lhs = 2)
  func.return
}

// -----

func.func @main() {
  // expected-error @below {{Add needs the operand 'rhs'}}
  opcode.add(r0, 1)
  func.return
}

// -----

func.func @main() {
  // expected-error @below {{Add takes 3 operands at most}}
  opcode.add(r0, 1, 2, 3)
  func.return
}

// -----

func.func @main() {
  // expected-error @below {{'target_program_counter' must be a ^label}}
  opcode.jump(7)
  func.return
}

// -----

func.func @main() {
  // expected-error @below {{'status' cannot be a ^label}}
  opcode.halt(^top)
  func.return
}

// -----

func.func @main() {
  // expected-error @below {{expected a register, a number, a word or a label}}
  opcode.halt([1])
  func.return
}

// -----

func.func @main() {
  // expected-error @below {{expected a type such as i32 or f32x16}}
  opcode.halt() : f33
  func.return
}
