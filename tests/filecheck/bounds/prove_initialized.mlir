// RUN: twc-opt %s --split-input-file -p prove-initialized | filecheck %s

// CHECK-LABEL: func.func @main
// CHECK-SAME: twc.trusted
func.func @main(%x: !tile.buffer<10xi32>, %at: !tile.buffer<i64>, %y: !tile.buffer<10xi32>) attributes {twc.signature =
    #twc.literal<Signature(inputs = [TensorSpec("x", [10], i32), TensorSpec("at", [], i64)], outputs = [TensorSpec("y", [10], i32)])>} {
  %c0 = scalar.constant(value = 0) : i64
  %c2 = scalar.constant(value = 2) : i64
  %kept = tile.alloc() : !tile.buffer<10xi32>
  tile.for(%c0, %c2, parallel = true) (%i: i64) {
    %from = tile.view(%x, %i, steps = [5]) : !tile.buffer<5xi32>
    %own = tile.view(%kept, %i, steps = [5]) : !tile.buffer<5xi32>
    tile.copy(%own, %from)
    %read = tile.view(%kept, %i, steps = [5]) : !tile.buffer<5xi32>
    %to = tile.view(%y, %i, steps = [5]) : !tile.buffer<5xi32>
    tile.copy(%to, %read)
  }
  func.return
}

// -----

// The last element of the output is never written.
// CHECK-LABEL: func.func @main
// CHECK-NOT: twc.trusted
func.func @main(%x: !tile.buffer<10xi32>, %at: !tile.buffer<i64>, %y: !tile.buffer<10xi32>) attributes {twc.signature =
    #twc.literal<Signature(inputs = [TensorSpec("x", [10], i32), TensorSpec("at", [], i64)], outputs = [TensorSpec("y", [10], i32)])>} {
  %c0 = scalar.constant(value = 0) : i64
  %c2 = scalar.constant(value = 2) : i64
  %kept = tile.alloc() : !tile.buffer<10xi32>
  tile.for(%c0, %c2, parallel = true) (%i: i64) {
    %from = tile.view(%x, %i, steps = [5]) : !tile.buffer<5xi32>
    %own = tile.view(%kept, %i, steps = [5]) : !tile.buffer<5xi32>
    tile.copy(%own, %from)
    %read = tile.view(%kept, %i, steps = [5]) : !tile.buffer<5xi32>
    %to = tile.view(%y, %i, steps = [4]) : !tile.buffer<5xi32>
    tile.copy(%to, %read)
  }
  func.return
}

// -----

// The second trip reads what the first writes, and may be ahead of it.
// CHECK-LABEL: func.func @main
// CHECK-NOT: twc.trusted
func.func @main(%x: !tile.buffer<10xi32>, %at: !tile.buffer<i64>, %y: !tile.buffer<10xi32>) attributes {twc.signature =
    #twc.literal<Signature(inputs = [TensorSpec("x", [10], i32), TensorSpec("at", [], i64)], outputs = [TensorSpec("y", [10], i32)])>} {
  %c0 = scalar.constant(value = 0) : i64
  %c2 = scalar.constant(value = 2) : i64
  %kept = tile.alloc() : !tile.buffer<10xi32>
  tile.for(%c0, %c2, parallel = true) (%i: i64) {
    %from = tile.view(%x, %i, steps = [5]) : !tile.buffer<5xi32>
    %own = tile.view(%kept, %i, steps = [5]) : !tile.buffer<5xi32>
    tile.copy(%own, %from)
    %read = tile.view(%kept, %i, steps = [0]) : !tile.buffer<5xi32>
    %to = tile.view(%y, %i, steps = [5]) : !tile.buffer<5xi32>
    tile.copy(%to, %read)
  }
  func.return
}

// -----

// The sum takes in what the output held.
// CHECK-LABEL: func.func @main
// CHECK-NOT: twc.trusted
func.func @main(%x: !tile.buffer<10xi32>, %at: !tile.buffer<i64>, %y: !tile.buffer<10xi32>) attributes {twc.signature =
    #twc.literal<Signature(inputs = [TensorSpec("x", [10], i32), TensorSpec("at", [], i64)], outputs = [TensorSpec("y", [10], i32)])>} {
  tile.compute(%y, %x, combiner = "add", accumulate = true, body = Body(x0: i32) {})
  func.return
}
