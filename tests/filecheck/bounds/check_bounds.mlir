// RUN: twc-opt %s --split-input-file -p check-bounds | filecheck %s

// The last tile is shorter, and only the loop's trips taken one by one show that it fits.
// CHECK-LABEL: func.func @main
// CHECK-SAME: twc.no_overflow
// CHECK-SAME: twc.in_bounds
// CHECK-NOT: tile.check
func.func @main(%x: !tile.buffer<10xi32>, %at: !tile.buffer<i64>, %y: !tile.buffer<10xi32>) attributes {twc.signature =
    #twc.literal<Signature(inputs = [TensorSpec("x", [10], i32), TensorSpec("at", [], i64)], outputs = [TensorSpec("y", [10], i32)])>} {
  %c0 = scalar.constant(value = 0) : i64
  %c4 = scalar.constant(value = 4) : i64
  %c10 = scalar.constant(value = 10) : i64
  tile.for(%c0, %c10, step = 4) (%i: i64) {
    %left = scalar.subtract(%c10, %i) : i64
    %size = scalar.minimum(%left, %c4) : i64
    %from = tile.view(%x, %i, %size, steps = [-1], offset = 9) : !tile.buffer<?xi32, [-1]>
    %to = tile.view(%y, %i, %size, steps = [1]) : !tile.buffer<?xi32, [1]>
    tile.copy(%to, %from)
  }
  func.return
}

// -----

// An index from data needs no check once it is clamped, tested or checked as an index.
// CHECK-LABEL: func.func @main
// CHECK-SAME: twc.in_bounds
// CHECK-NOT: tile.check
func.func @main(%x: !tile.buffer<10xi32>, %at: !tile.buffer<i64>, %y: !tile.buffer<10xi32>) attributes {twc.signature =
    #twc.literal<Signature(inputs = [TensorSpec("x", [10], i32), TensorSpec("at", [], i64)], outputs = [TensorSpec("y", [10], i32)])>} {
  %c0 = scalar.constant(value = 0) : i64
  %c9 = scalar.constant(value = 9) : i64
  %c10 = scalar.constant(value = 10) : i64
  %i = tile.load(%at) : i64
  %low = scalar.maximum(%i, %c0) : i64
  %clamped = scalar.minimum(%low, %c9) : i64
  %index = scalar.check_index(%i, %c10) : i64
  %from = tile.view(%x, %clamped, steps = [1]) : !tile.buffer<i32>
  %to = tile.view(%y, %index, steps = [1]) : !tile.buffer<i32>
  tile.copy(%to, %from)
  %fits = scalar.less(%low, %c10) : i1
  tile.if(%fits) {
    %tested = tile.view(%y, %low, steps = [1]) : !tile.buffer<i32>
    tile.copy(%tested, %from)
  } {
  }
  func.return
}

// -----

// The last trip reads past the end. The write needs no check.
// CHECK-LABEL: func.func @main
// CHECK: tile.check({{.*}}, message = "a read is outside its buffer of 10 elements")
// CHECK-NEXT: tile.copy
func.func @main(%x: !tile.buffer<10xi32>, %at: !tile.buffer<i64>, %y: !tile.buffer<10xi32>) attributes {twc.signature =
    #twc.literal<Signature(inputs = [TensorSpec("x", [10], i32), TensorSpec("at", [], i64)], outputs = [TensorSpec("y", [10], i32)])>} {
  %c0 = scalar.constant(value = 0) : i64
  %c10 = scalar.constant(value = 10) : i64
  tile.for(%c0, %c10) (%i: i64) {
    %from = tile.view(%x, %i, steps = [1], offset = 1) : !tile.buffer<i32>
    %to = tile.view(%y, %i, steps = [1]) : !tile.buffer<i32>
    tile.copy(%to, %from)
  }
  func.return
}

// -----

// The sum may wrap to a negative number, which the minimum lets through.
// CHECK-LABEL: func.func @main
// CHECK-NOT: twc.no_overflow
// CHECK: tile.check({{.*}}, message = "a write is outside its buffer of 10 elements")
func.func @main(%x: !tile.buffer<10xi32>, %at: !tile.buffer<i64>, %y: !tile.buffer<10xi32>) attributes {twc.signature =
    #twc.literal<Signature(inputs = [TensorSpec("x", [10], i32), TensorSpec("at", [], i64)], outputs = [TensorSpec("y", [10], i32)])>} {
  %c0 = scalar.constant(value = 0) : i64
  %c1 = scalar.constant(value = 1) : i64
  %c9 = scalar.constant(value = 9) : i64
  %i = tile.load(%at) : i64
  %low = scalar.maximum(%i, %c0) : i64
  %next = scalar.add(%low, %c1) : i64
  %index = scalar.minimum(%next, %c9) : i64
  %to = tile.view(%y, %index, steps = [1]) : !tile.buffer<i32>
  %zero = scalar.constant(value = 0) : i32
  tile.fill(%to, %zero)
  func.return
}

// -----

// A kernel is proven for the integers and buffers of all its calls.
// CHECK-LABEL: func.func private @fits
// CHECK-NOT: tile.check
// CHECK-LABEL: func.func private @misused
// CHECK: message = "a write to an input or a constant, which is read-only"
// CHECK: message = "a write is outside its buffer of 4 elements"
// CHECK-LABEL: func.func @main
// CHECK: message = "a view is outside its buffer of 10 elements"
// CHECK-NEXT: func.call @fits
// CHECK-NOT: tile.check
func.func private @fits(%row: !tile.buffer<4xi32>, %i: i64) {
  %zero = scalar.constant(value = 0) : i32
  %to = tile.view(%row, %i, steps = [1]) : !tile.buffer<i32>
  tile.fill(%to, %zero)
  func.return
}
func.func private @misused(%row: !tile.buffer<4xi32>, %i: i64) {
  %zero = scalar.constant(value = 0) : i32
  %to = tile.view(%row, %i, steps = [1]) : !tile.buffer<i32>
  tile.fill(%to, %zero)
  func.return
}
func.func @main(%x: !tile.buffer<10xi32>, %at: !tile.buffer<i64>, %y: !tile.buffer<10xi32>) attributes {twc.signature =
    #twc.literal<Signature(inputs = [TensorSpec("x", [10], i32), TensorSpec("at", [], i64)], outputs = [TensorSpec("y", [10], i32)])>} {
  %c3 = scalar.constant(value = 3) : i64
  %c4 = scalar.constant(value = 4) : i64
  %c7 = scalar.constant(value = 7) : i64
  %past = tile.view(%y, %c7, steps = [1]) : !tile.buffer<4xi32>
  func.call @fits(%past, %c3) : (!tile.buffer<4xi32>, i64) -> ()
  %start = tile.view(%y) : !tile.buffer<4xi32>
  func.call @misused(%start, %c4) : (!tile.buffer<4xi32>, i64) -> ()
  %input = tile.view(%x) : !tile.buffer<4xi32>
  func.call @misused(%input, %c3) : (!tile.buffer<4xi32>, i64) -> ()
  func.return
}

// -----

// The buffer ends past the planned memory, so nothing is proven, whatever the text claims.
// CHECK-LABEL: func.func @main
// CHECK-NOT: twc.in_bounds
func.func @main(%x: !tile.buffer<10xi32>, %at: !tile.buffer<i64>, %y: !tile.buffer<10xi32>) attributes {twc.in_bounds = #twc.literal<true>, twc.memory = #twc.literal<MemoryPlan(shared = 64)>, twc.signature =
    #twc.literal<Signature(inputs = [TensorSpec("x", [10], i32), TensorSpec("at", [], i64)], outputs = [TensorSpec("y", [10], i32)])>} {
  %kept = tile.alloc(address = 28) : !tile.buffer<10xi32>
  tile.copy(%kept, %x)
  func.return
}
