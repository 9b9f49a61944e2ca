// RUN: twc-opt %s --split-input-file --verify-diagnostics -p 'set-target{target=simd8},select-opcodes' | filecheck %s

// Constants are immediates, constant terms are offsets, and a broadcast is left to its reader.
// CHECK-LABEL: @operands
func.func @operands(%m: !scalar.memory) -> !scalar.memory {
  // CHECK-NEXT: opcode.argument(dst = t0)
  %p = scalar.argument(index = 0) : i64
  %c64 = scalar.constant(value = 64) : i64
  %q = scalar.add(%p, %c64) : i64
  // CHECK-NEXT: opcode.load(dst = t2, src_address = t0, offset = 68) : f32
  %x = scalar.load(%m, %q, offset = 4) : f32
  %xs = scalar.broadcast(%x) : vector<16xf32>
  %half = scalar.constant(value = 0.5) : f32
  // CHECK-NEXT: opcode.address(dst = t3, segment = constants)
  %table = scalar.constant_address(values = Values(f32, [2], [1.0, 2.0])) : i64
  %two = scalar.constant(value = 2) : i64
  // CHECK-NEXT: opcode.load(dst = t4, src_address = t3, count = 2) : f32x16 checked
  %w = scalar.load(%m, %table, %two, masked = true, checked = true) : vector<16xf32>
  // CHECK-NEXT: opcode.fma(dst = t5, lhs = t4, rhs = t2, addend = 0.5) : f32x16
  %y = scalar.fma(%w, %xs, %half) : vector<16xf32>
  // CHECK-NEXT: opcode.maths(dst = t6, function = sin, lhs = t5) : f32x16
  %s = scalar.sin(%y) : vector<16xf32>
  // CHECK-NEXT: opcode.store(dst_address = 64, src = t6) : f32x16
  %m1 = scalar.store(%m, %c64, %s) : !scalar.memory
  // Equal constants share a place, and others follow at the next multiple of 64.
  // CHECK-NEXT: opcode.address(dst = t7, segment = constants)
  // CHECK-NEXT: opcode.address(dst = t9, segment = constants, offset = 66)
  %same = scalar.constant_address(values = Values(f32, [2], [1.0, 2.0])) : i64
  %other = scalar.constant_address(values = Values(i8, [3], [1, 2, 3])) : i64
  %last = scalar.add(%other, %two) : i64
  // CHECK-NEXT: opcode.invoke(@kernel, t7, t9, 2) attributes {twc.kernel = #twc.literal<KernelInfo(macs = 3)>}
  %m2 = func.call @kernel(%m1, %same, %last, %two) {twc.kernel = #twc.literal<KernelInfo(macs = 3)>} : (!scalar.memory, i64, i64, i64) -> !scalar.memory
  // CHECK-NEXT: opcode.halt()
  func.return %m2 : !scalar.memory
}
// CHECK-LABEL: private @kernel() {
// CHECK-NEXT:    opcode.parameter(dst = t0)
// CHECK-NEXT:    opcode.parameter(dst = t1)
// CHECK-NEXT:    opcode.parameter(dst = t2)
// CHECK-NEXT:    func.return
func.func private @kernel(%m: !scalar.memory, %a: i64, %b: i64, %c: i64) -> !scalar.memory {
  func.return %m : !scalar.memory
}
// CHECK:      opcode.data(offset = 0, values = Values(f32, [2], [1.0, 2.0]))
// CHECK-NEXT: opcode.data(offset = 64, values = Values(i8, [3], [1, 2, 3]))

// -----

// A comparison joins its jump. That of floats is not inverted, since NaN would then take the wrong way.
// CHECK-LABEL: @branches
// CHECK-NEXT:    opcode.argument(dst = t0)
// CHECK-NEXT:    opcode.load(dst = t1, src_address = t0) : f32
// CHECK-NEXT:    opcode.jump_compare(comparison = less_equal, lhs = 8, rhs = t0, ^end0)
// CHECK-NEXT:    opcode.jump_compare(comparison = less, lhs = t1, rhs = 0.0, ^then1) : f32
// CHECK-NEXT:    opcode.jump(^end0)
// CHECK-NEXT:    opcode.label(^then1)
// CHECK-NEXT:    opcode.store(dst_address = 8, src = t1) : f32
// CHECK-NEXT:    opcode.label(^end0)
// CHECK-NEXT:    opcode.halt()
func.func @branches(%m: !scalar.memory) -> !scalar.memory {
  %p = scalar.argument(index = 0) : i64
  %x = scalar.load(%m, %p) : f32
  %c8 = scalar.constant(value = 8) : i64
  %zero = scalar.constant(value = 0.0) : f32
  %is_low = scalar.less(%p, %c8) : i1
  %is_negative = scalar.less(%x, %zero) : i1
  %m3 = scalar.if(%is_low) : !scalar.memory {
    %m2 = scalar.if(%is_negative) : !scalar.memory {
      %m1 = scalar.store(%m, %c8, %x) : !scalar.memory
      scalar.yield(%m1)
    } {
      scalar.yield(%m)
    }
    scalar.yield(%m2)
  } {
    scalar.yield(%m)
  }
  func.return %m3 : !scalar.memory
}

// -----

// A loop is tested at the bottom, and before the top only if it may have no trips. Its values change at once.
// CHECK-LABEL: @loops
// CHECK-NEXT:    opcode.argument(dst = t0)
// CHECK-NEXT:    opcode.load_immediate(dst = t1, value = 0)
// CHECK-NEXT:    opcode.load_immediate(dst = t2, value = 0)
// CHECK-NEXT:    opcode.load_immediate(dst = t3, value = 8)
// CHECK-NEXT:    opcode.jump_compare(comparison = less_equal, lhs = t0, rhs = t1, ^end0)
// CHECK-NEXT:    opcode.label(^loop0)
// CHECK-NEXT:    opcode.move(dst = t4, src = t2)
// CHECK-NEXT:    opcode.move(dst = t2, src = t3)
// CHECK-NEXT:    opcode.move(dst = t3, src = t4)
// CHECK-NEXT:    opcode.add(dst = t1, lhs = t1, rhs = 1)
// CHECK-NEXT:    opcode.jump_compare(comparison = less, lhs = t1, rhs = t0, ^loop0)
// CHECK-NEXT:    opcode.label(^end0)
// CHECK-NEXT:    opcode.load_immediate(dst = t5, value = 0)
// CHECK-NEXT:    opcode.move(dst = t6, src = t2)
// CHECK-NEXT:    opcode.label(^loop1)
// CHECK-NEXT:    opcode.store(dst_address = t6, src = t5, offset = 8)
// CHECK-NEXT:    opcode.add(dst = t6, lhs = t6, rhs = 8)
// CHECK-NEXT:    opcode.add(dst = t5, lhs = t5, rhs = 2)
// CHECK-NEXT:    opcode.jump_compare(comparison = less, lhs = t5, rhs = 8, ^loop1)
// CHECK-NEXT:    opcode.halt()
func.func @loops(%m: !scalar.memory) -> !scalar.memory {
  %n = scalar.argument(index = 0) : i64
  %c0 = scalar.constant(value = 0) : i64
  %c8 = scalar.constant(value = 8) : i64
  %first, %second = scalar.for(%c0, %n, %c0, %c8) : i64, i64 (%i: i64, %a: i64, %b: i64) {
    scalar.yield(%b, %a)
  }
  %end, %m3 = scalar.for(%c0, %c8, %first, %m, step = 2) : i64, !scalar.memory (%j: i64, %p: i64, %m1: !scalar.memory) {
    %next = scalar.add(%p, %c8) : i64
    %m2 = scalar.store(%m1, %next, %j) : !scalar.memory
    scalar.yield(%next, %m2)
  }
  func.return %m3 : !scalar.memory
}

// -----

// CHECK-LABEL: @while
// CHECK-NEXT:    opcode.argument(dst = t0)
// CHECK-NEXT:    opcode.move(dst = t1, src = t0)
// CHECK-NEXT:    opcode.jump_compare(comparison = less_equal, lhs = 100, rhs = t0, ^end0)
// CHECK-NEXT:    opcode.label(^loop0)
// CHECK-NEXT:    opcode.multiply(dst = t3, lhs = t1, rhs = t1)
// CHECK-NEXT:    opcode.move(dst = t1, src = t3)
// CHECK-NEXT:    opcode.jump_compare(comparison = less, lhs = t3, rhs = 100, ^loop0)
// CHECK-NEXT:    opcode.label(^end0)
// CHECK-NEXT:    opcode.halt(status = t1)
// CHECK-NEXT:    func.return
func.func @while(%m: !scalar.memory) -> !scalar.memory {
  %start = scalar.argument(index = 0) : i64
  %c100 = scalar.constant(value = 100) : i64
  %last = scalar.while(%start) : i64 (%x: i64) {
    %goes_on = scalar.less(%x, %c100) : i1
    scalar.yield(%goes_on, %x)
  } (%y: i64) {
    %square = scalar.multiply(%y, %y) : i64
    scalar.yield(%square)
  }
  %m1 = scalar.halt(%m, %last) : !scalar.memory
  func.return %m1 : !scalar.memory
}

// -----

// CHECK: scalar.modulo has no opcode: run the scalar passes first
func.func @main(%m: !scalar.memory) -> !scalar.memory {
  %x = scalar.argument(index = 0) : i64
  %y = scalar.modulo(%x, %x) : i64
  func.return %m : !scalar.memory
}

// -----

// CHECK: @main can only take memory, and give memory
func.func @main(%m: !scalar.memory, %x: i64) -> !scalar.memory {
  func.return %m : !scalar.memory
}
