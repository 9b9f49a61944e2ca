// RUN: twc-opt %s --split-input-file -p canonicalize,cse,dce | filecheck %s

// Views of views and constant indices fold, and a view of the whole buffer goes.
func.func @main(%x: !tile.buffer<8x8xf32>, %out: !tile.buffer<4xf32>) {
  %zero = scalar.constant(value = 0) : i64
  %two = scalar.constant(value = 2) : i64
  tile.for(%zero, %two) (%i: i64) {
    %rows = tile.view(%x, %two, steps = [8], offset = 1) : !tile.buffer<4x4xf32, [8, 1]>
    %row = tile.view(%rows, %i, steps = [8], offset = 2) : !tile.buffer<4xf32>
    %whole = tile.view(%out) : !tile.buffer<4xf32>
    tile.copy(%whole, %row)
  }
  func.return
}
// CHECK: tile.for(%zero, %two) (%i: i64) {
// CHECK-NEXT: %row = tile.view(%x, %i, steps = [8], offset = 19) : !tile.buffer<4xf32>
// CHECK-NEXT: tile.copy(%out, %row)
// CHECK-NEXT: }

// -----

// Loops of no trip or one, constant branches, passing checks and unused buffers go. A parallel loop stays.
func.func @main(%x: !tile.buffer<2x4xf32>, %out: !tile.buffer<4xf32>) {
  %one = scalar.constant(value = 1) : i64
  %two = scalar.constant(value = 2) : i64
  %true = scalar.constant(value = true) : i1
  %value = scalar.constant(value = 3.0) : f32
  %unused = tile.alloc() : !tile.buffer<4xf32>
  tile.for(%two, %one) (%i: i64) {
    tile.fill(%unused, %value)
  }
  tile.dealloc(%unused)
  tile.check(%true, message = "never")
  tile.for(%one, %two) (%i: i64) {
    %row = tile.view(%x, %i, steps = [4]) : !tile.buffer<4xf32>
    tile.if(%true) {
      tile.copy(%out, %row)
    } {
      tile.fill(%out, %value)
    }
  }
  tile.for(%one, %two, parallel = true) (%j: i64) {
    tile.fill(%out, %value)
  }
  tile.for(%one, %two, parallel = true) (%k: i64) {
  }
  func.return
}
// CHECK: %value = scalar.constant
// CHECK-NEXT: %row = tile.view(%x, offset = 4) : !tile.buffer<4xf32>
// CHECK-NEXT: tile.copy(%out, %row)
// CHECK-NEXT: tile.for(%one, %two, parallel = true) (%j: i64) {
// CHECK-NEXT: tile.fill(%out, %value)
// CHECK-NEXT: }
// CHECK-NEXT: func.return

// -----

// Equal views and loads merge, but not across a write. Allocations never do, and a check that may fail stays.
func.func @main(%out: !tile.buffer<2xi1>) {
  %a = tile.alloc() : !tile.buffer<2xi1>
  %b = tile.alloc() : !tile.buffer<2xi1>
  %last = tile.view(%out, offset = 1) : !tile.buffer<i1>
  %again = tile.view(%out, offset = 1) : !tile.buffer<i1>
  %first = tile.load(%last) : i1
  %second = tile.load(%again) : i1
  %dead = tile.load(%a) : i1
  tile.fill(%a, %first)
  tile.fill(%b, %second)
  tile.copy(%out, %b)
  %third = tile.load(%again) : i1
  tile.check(%third, message = "false")
  func.return
}
// CHECK: %a = tile.alloc()
// CHECK-NEXT: %b = tile.alloc()
// CHECK-NEXT: %last = tile.view(%out, offset = 1)
// CHECK-NEXT: %first = tile.load(%last)
// CHECK-NEXT: tile.fill(%a, %first)
// CHECK-NEXT: tile.fill(%b, %first)
// CHECK-NEXT: tile.copy(%out, %b)
// CHECK-NEXT: %third = tile.load(%last)
// CHECK-NEXT: tile.check(%third

// -----

// A view that the verifier would refuse once its index is folded stays as it is.
func.func @main(%x: !tile.buffer<4xf32>, %flag: !tile.buffer<i1>, %out: !tile.buffer<2xf32>) {
  %three = scalar.constant(value = 3) : i64
  %condition = tile.load(%flag) : i1
  tile.if(%condition) {
    %past = tile.view(%x, %three, steps = [1]) : !tile.buffer<2xf32>
    tile.copy(%out, %past)
  } {
  }
  func.return
}
// CHECK: %past = tile.view(%x, %three, steps = [1])
