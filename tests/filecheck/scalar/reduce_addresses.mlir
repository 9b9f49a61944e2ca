// RUN: twc-opt %s -p reduce-addresses,dce | filecheck %s

// Nothing rules out an overflow in parsed IR, so the counter stays. Both loads share a pointer.
// CHECK-LABEL: @neighbours
// CHECK:         [[STEP:%\w+]] = scalar.constant(value = 8)
// CHECK:         scalar.for(%zero, %n, %zero, %base, step = 2) : i64, i64 (%i: i64, %sum: i64, [[P:%\w+]]: i64) {
// CHECK-NEXT:      %a = scalar.load(%m, [[P]]) : i64
// CHECK-NEXT:      %b = scalar.load(%m, [[P]], offset = 104) : i64
// CHECK-NEXT:      %next = scalar.fma(%a, %b, %sum)
// CHECK-NEXT:      [[STEPPED:%\w+]] = scalar.add([[P]], [[STEP]])
// CHECK-NEXT:      scalar.yield(%next, [[STEPPED]])
func.func private @neighbours(%m: !scalar.memory, %base: i64, %n: i64) -> i64 {
  %zero = scalar.constant(value = 0) : i64
  %four = scalar.constant(value = 4) : i64
  %hundred = scalar.constant(value = 100) : i64
  %beyond = scalar.add(%base, %hundred) : i64
  %r = scalar.for(%zero, %n, %zero, step = 2) : i64 (%i: i64, %sum: i64) {
    %bytes = scalar.multiply(%i, %four) : i64
    %p = scalar.add(%base, %bytes) : i64
    %q = scalar.add(%bytes, %beyond) : i64
    %a = scalar.load(%m, %p) : i64
    %b = scalar.load(%m, %q, offset = 4) : i64
    %next = scalar.fma(%a, %b, %sum) : i64
    scalar.yield(%next)
  }
  func.return %r : i64
}

// CHECK-LABEL: @run_time_stride_and_a_square
// CHECK:         [[FIRST:%\w+]] = scalar.multiply(%start, %stride)
// CHECK-NEXT:    scalar.for(%start, %n, %m, [[FIRST]]) {{.*}} [[P:%\w+]]: i64) {
// CHECK-NEXT:      %square = scalar.multiply(%i, %i)
// CHECK-NEXT:      %next = scalar.dma(%inner, %square, [[P]], %n,
// CHECK-NEXT:      scalar.add([[P]], %stride)
func.func private @run_time_stride_and_a_square(%m: !scalar.memory, %start: i64, %n: i64, %stride: i64) -> !scalar.memory {
  %r = scalar.for(%start, %n, %m) : !scalar.memory (%i: i64, %inner: !scalar.memory) {
    %square = scalar.multiply(%i, %i) : i64
    %p = scalar.multiply(%stride, %i) : i64
    %next = scalar.dma(%inner, %square, %p, %n, dst_space = "scratchpad", src_space = "main") : !scalar.memory
    scalar.yield(%next)
  }
  func.return %r : !scalar.memory
}
