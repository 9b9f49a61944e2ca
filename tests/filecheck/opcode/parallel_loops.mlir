// RUN: twc-opt %s --split-input-file -p select-opcodes | filecheck %s

// Where there is a core for each thread, their number is known only at run time.
// CHECK-LABEL: @threads
// CHECK-NEXT:    opcode.core_count(dst = t0)
// CHECK-NEXT:    opcode.core_id(dst = t1)
// CHECK-NEXT:    opcode.multiply(dst = t2, lhs = t1, rhs = 10)
// CHECK-NEXT:    opcode.add(dst = t3, lhs = t2, rhs = t0)
// CHECK-NEXT:    opcode.add(dst = t4, lhs = t3, rhs = -1)
// CHECK-NEXT:    opcode.divide(dst = t5, lhs = t4, rhs = t0)
// CHECK-NEXT:    opcode.add(dst = t6, lhs = t3, rhs = 9)
// CHECK-NEXT:    opcode.divide(dst = t7, lhs = t6, rhs = t0)
// CHECK-NEXT:    opcode.move(dst = t8, src = t5)
// CHECK-NEXT:    opcode.jump_compare(comparison = less_equal, lhs = t7, rhs = t8, ^end0)
// CHECK-NEXT:    opcode.label(^loop0)
// CHECK-NEXT:    opcode.store(dst_address = t8, src = 1) : i8
// CHECK-NEXT:    opcode.add(dst = t8, lhs = t8, rhs = 1)
// CHECK-NEXT:    opcode.jump_compare(comparison = less, lhs = t8, rhs = t7, ^loop0)
// CHECK-NEXT:    opcode.label(^end0)
// CHECK-NEXT:    opcode.barrier()
// CHECK-NEXT:    opcode.barrier()
// CHECK-NEXT:    opcode.halt()
builtin.module attributes {twc.target = #twc.target<"simd8">} {
  func.func @threads(%m: !scalar.memory) -> !scalar.memory {
    %count = scalar.constant(value = 10) : i64
    %one = scalar.constant(value = 1) : i8
    %m3 = scalar.parallel(%m, %count) : !scalar.memory (%i: i64, %m1: !scalar.memory) {
      %m2 = scalar.store(%m1, %i, %one) : !scalar.memory
      scalar.yield(%m2)
    }
    %m5 = scalar.parallel(%m3, %count) : !scalar.memory (%j: i64, %m4: !scalar.memory) {
      scalar.yield(%m4)
    }
    func.return %m5 : !scalar.memory
  }
}

// -----

// CHECK-LABEL: @four_cores
// CHECK-NEXT:    opcode.core_id(dst = t0)
// CHECK-NEXT:    opcode.multiply(dst = t1, lhs = t0, rhs = 10)
// CHECK-NEXT:    opcode.add(dst = t3, lhs = t1, rhs = 3)
// CHECK-NEXT:    opcode.shift_right(dst = t4, lhs = t3, rhs = 2)
// CHECK-NEXT:    opcode.add(dst = t5, lhs = t1, rhs = 13)
// CHECK-NEXT:    opcode.shift_right(dst = t6, lhs = t5, rhs = 2)
// CHECK:         opcode.barrier()
builtin.module attributes {twc.target = #twc.target<"npu16", cores = 4>} {
  func.func @four_cores(%m: !scalar.memory) -> !scalar.memory {
    %count = scalar.constant(value = 10) : i64
    %m3 = scalar.parallel(%m, %count) : !scalar.memory (%i: i64, %m1: !scalar.memory) {
      %m2 = scalar.prefetch(%m1, %i) : !scalar.memory
      scalar.yield(%m2)
    }
    func.return %m3 : !scalar.memory
  }
}

// -----

// CHECK-LABEL: @one_core
// CHECK-NEXT:    opcode.load_immediate(dst = t0, value = 0)
// CHECK-NEXT:    opcode.label(^loop0)
// CHECK-NEXT:    opcode.prefetch(src_address = t0)
// CHECK-NEXT:    opcode.add(dst = t0, lhs = t0, rhs = 1)
// CHECK-NEXT:    opcode.jump_compare(comparison = less, lhs = t0, rhs = 10, ^loop0)
// CHECK-NEXT:    opcode.halt()
builtin.module attributes {twc.target = #twc.target<"npu16">} {
  func.func @one_core(%m: !scalar.memory) -> !scalar.memory {
    %count = scalar.constant(value = 10) : i64
    %m3 = scalar.parallel(%m, %count) : !scalar.memory (%i: i64, %m1: !scalar.memory) {
      %m2 = scalar.prefetch(%m1, %i) : !scalar.memory
      scalar.yield(%m2)
    }
    func.return %m3 : !scalar.memory
  }
}

// -----

// CHECK-LABEL: @nothing_to_share
// CHECK-NEXT:    opcode.prefetch(src_address = 0)
// CHECK-NEXT:    opcode.halt()
builtin.module attributes {twc.target = #twc.target<"simd8">} {
  func.func @nothing_to_share(%m: !scalar.memory) -> !scalar.memory {
    %count = scalar.constant(value = 1) : i64
    %m3 = scalar.parallel(%m, %count) : !scalar.memory (%i: i64, %m1: !scalar.memory) {
      %m2 = scalar.prefetch(%m1, %i) : !scalar.memory
      scalar.yield(%m2)
    }
    func.return %m3 : !scalar.memory
  }
}

// -----

// With a core for each trip, the code does not depend on how many more there are.
// CHECK-LABEL: @one_trip_each
// CHECK-NEXT:    opcode.core_id(dst = t0)
// CHECK-NEXT:    opcode.jump_compare(comparison = less_equal, lhs = 3, rhs = t0, ^end0)
// CHECK-NEXT:    opcode.store(dst_address = t0, src = 1) : i8
// CHECK-NEXT:    opcode.label(^end0)
// CHECK-NEXT:    opcode.barrier()
builtin.module attributes {twc.target = #twc.target<"npu16", cores = 6>} {
  func.func @one_trip_each(%m: !scalar.memory) -> !scalar.memory {
    %count = scalar.constant(value = 3) : i64
    %one = scalar.constant(value = 1) : i8
    %m3 = scalar.parallel(%m, %count) : !scalar.memory (%i: i64, %m1: !scalar.memory) {
      %m2 = scalar.store(%m1, %i, %one) : !scalar.memory
      scalar.yield(%m2)
    }
    func.return %m3 : !scalar.memory
  }
}
