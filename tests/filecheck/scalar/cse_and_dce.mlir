// RUN: twc-opt %s -p cse,dce | filecheck %s

// CHECK-LABEL: @loads_of_one_version_merge
// CHECK-NEXT:    %a = scalar.load(%m, %p) : i64
// CHECK-NEXT:    %twice = scalar.add(%a, %a)
// CHECK-NEXT:    %m1 = scalar.store(%m, %p, %twice)
// CHECK-NEXT:    %c = scalar.load(%m1, %p) : i64
// CHECK-NEXT:    %narrow = scalar.load(%m1, %p) : i8
// CHECK-NEXT:    %m2 = scalar.store(%m1, %c, %narrow)
func.func private @loads_of_one_version_merge(%m: !scalar.memory, %p: i64) -> !scalar.memory {
  %a = scalar.load(%m, %p) : i64
  %b = scalar.load(%m, %p) : i64
  %twice = scalar.add(%a, %b) : i64
  %m1 = scalar.store(%m, %p, %twice) : !scalar.memory
  %c = scalar.load(%m1, %p) : i64
  %narrow = scalar.load(%m1, %p) : i8
  %m2 = scalar.store(%m1, %c, %narrow) : !scalar.memory
  func.return %m2 : !scalar.memory
}

// CHECK-LABEL: @branches_and_signed_zeros_stay_apart
// CHECK:         %plus = scalar.constant(value = 0.0)
// CHECK-NEXT:    %minus = scalar.constant(value = -0.0)
// CHECK:           %a = scalar.add(%plus, %minus)
// CHECK:         %b = scalar.add(%plus, %minus)
func.func private @branches_and_signed_zeros_stay_apart(%c: i1) -> (f32, f32) {
  %plus = scalar.constant(value = 0.0) : f32
  %minus = scalar.constant(value = -0.0) : f32
  %r = scalar.if(%c) : f32 {
    %a = scalar.add(%plus, %minus) : f32
    scalar.yield(%a)
  } {
    scalar.yield(%plus)
  }
  %b = scalar.add(%plus, %minus) : f32
  func.return %r, %b : f32, f32
}

// CHECK-LABEL: @effects_stay
// CHECK-NEXT:    %m1 = scalar.parallel(%m, %n)
// CHECK-NEXT:      scalar.yield(%inner)
// CHECK-NEXT:    }
// CHECK-NEXT:    %m2 = scalar.store(%m1, %n, %n)
// CHECK-NEXT:    func.return
func.func private @effects_stay(%m: !scalar.memory, %n: i64) {
  %unused = scalar.for(%n, %n, %n) : i64 (%i: i64, %x: i64) {
    %y = scalar.load(%m, %x) : i64
    scalar.yield(%y)
  }
  %m1 = scalar.parallel(%m, %n) : !scalar.memory (%j: i64, %inner: !scalar.memory) {
    scalar.yield(%inner)
  }
  %m2 = scalar.store(%m1, %n, %n) : !scalar.memory
  func.return
}

// CHECK-LABEL: @branches_that_differ_in_a_type_stay_apart
// CHECK:         scalar.convert(%x) : i8
// CHECK:         scalar.convert(%x) : i16
// CHECK:         func.return %a, %b
func.func private @branches_that_differ_in_a_type_stay_apart(%c: i1, %x: i64) -> (i64, i64) {
  %a = scalar.if(%c) : i64 {
    %narrow = scalar.convert(%x) : i8
    %wide = scalar.convert(%narrow) : i64
    scalar.yield(%wide)
  } {
    scalar.yield(%x)
  }
  %b = scalar.if(%c) : i64 {
    %narrow = scalar.convert(%x) : i16
    %wide = scalar.convert(%narrow) : i64
    scalar.yield(%wide)
  } {
    scalar.yield(%x)
  }
  func.return %a, %b : i64, i64
}

// A division that may trap stays in its branch, and one that is unused goes.
// CHECK-LABEL: @traps
// CHECK-NEXT:    %r = scalar.if
// CHECK-NEXT:      %guarded = scalar.divide(%x, %y)
// CHECK:         %later = scalar.divide(%x, %y)
func.func private @traps(%c: i1, %x: i64, %y: i64) -> (i64, i64) {
  %unused = scalar.remainder(%x, %y) : i64
  %r = scalar.if(%c) : i64 {
    %guarded = scalar.divide(%x, %y) : i64
    scalar.yield(%guarded)
  } {
    scalar.yield(%x)
  }
  %later = scalar.divide(%x, %y) : i64
  func.return %r, %later : i64, i64
}
