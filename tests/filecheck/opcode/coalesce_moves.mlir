// RUN: twc-opt %s --split-input-file -p 'set-target{target=simd8},coalesce-moves' | filecheck %s

// CHECK-LABEL: @updated_in_place
// CHECK-NEXT:    opcode.iota(dst = t1) : f32x8
// CHECK-NEXT:    opcode.label(^loop)
// CHECK-NEXT:    opcode.add(dst = t1, lhs = t1, rhs = 1.0) : f32x8
// CHECK-NEXT:    opcode.jump(^loop)
func.func @updated_in_place() {
  opcode.iota(t0) : f32x8
  opcode.move(t1, t0) : f32x8
  opcode.label(^loop)
  opcode.add(t2, t1, 1.0) : f32x8
  opcode.move(t1, t2) : f32x8
  opcode.jump(^loop)
  func.return
}

// -----

// The old value is read after the new one is made, and the first is read after the loop.
// CHECK-LABEL: @both_needed
// CHECK-NEXT:    opcode.argument(dst = t0)
// CHECK-NEXT:    opcode.move(dst = t1, src = t0)
// CHECK-NEXT:    opcode.label(^loop)
// CHECK-NEXT:    opcode.add(dst = t2, lhs = t1, rhs = 8)
// CHECK-NEXT:    opcode.store(dst_address = t1, src = t2)
// CHECK-NEXT:    opcode.move(dst = t1, src = t2)
func.func @both_needed() {
  opcode.argument(t0)
  opcode.move(t1, t0)
  opcode.label(^loop)
  opcode.add(t2, t1, 8)
  opcode.store(t1, t2)
  opcode.move(t1, t2)
  opcode.jump_compare(less, t1, 64, ^loop)
  opcode.halt(t0)
  func.return
}

// -----

// A branch that held only a move goes, and its jump with it.
// CHECK-LABEL: @emptied_branch
// CHECK-NEXT:    opcode.argument(dst = t1)
// CHECK-NEXT:    opcode.jump_if(condition = t1, ^end)
// CHECK-NEXT:    opcode.load_immediate(dst = t1, value = 7)
// CHECK-NEXT:    opcode.label(^end)
// CHECK-NEXT:    opcode.halt(status = t1)
func.func @emptied_branch() {
  opcode.argument(t0)
  opcode.jump_if(t0, ^else)
  opcode.load_immediate(t1, 7)
  opcode.jump(^end)
  opcode.label(^else)
  opcode.move(t1, t0)
  opcode.label(^end)
  opcode.halt(t1)
  func.return
}

// -----

// A branch over a jump is inverted, a jump to a jump goes straight on, and a loop that nothing enters goes.
// CHECK-LABEL: @peepholes
// CHECK-NEXT:    opcode.argument(dst = t1)
// CHECK-NEXT:    opcode.jump_compare(comparison = less_equal, lhs = 8, rhs = t1, ^end)
// CHECK-NEXT:    opcode.store(dst_address = 0, src = t1)
// CHECK-NEXT:    opcode.label(^end)
// CHECK-NEXT:    opcode.halt(status = t1) {my.tag}
// CHECK-NEXT:    func.return
func.func @peepholes() {
  opcode.argument(t0)
  opcode.move(t1, t0)
  opcode.jump_compare(less, t1, 8, ^then)
  opcode.jump(^else)
  opcode.label(^then)
  opcode.store(0, t1)
  opcode.label(^else)
  opcode.jump(^end)
  opcode.label(^dead)
  opcode.jump_if(t1, ^out)
  opcode.jump(^dead)
  opcode.label(^out)
  opcode.store(8, t1)
  opcode.label(^end)
  opcode.halt(t0) {my.tag}
  func.return
}
