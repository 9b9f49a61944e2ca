// RUN: twc-opt %s -p scalar-cse,scalar-dce | filecheck %s

// CHECK-LABEL: @loads_of_one_version_merge
// CHECK-NEXT:    %a = scalar.load(%m, %p) : i64
// CHECK-NEXT:    %m1 = scalar.store(%m, %p, %a)
// CHECK-NEXT:    %c = scalar.load(%m1, %p) : i64
// CHECK-NEXT:    %narrow = scalar.load(%m1, %p) : i8
// CHECK-NEXT:    %m2 = scalar.store(%m1, %c, %narrow)
func.func private @loads_of_one_version_merge(%m: !scalar.memory, %p: i64) -> !scalar.memory {
  %a = scalar.load(%m, %p) : i64
  %b = scalar.load(%m, %p) : i64
  %m1 = scalar.store(%m, %p, %b) : !scalar.memory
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
