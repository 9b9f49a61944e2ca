// RUN: twc-opt %s -p 'set-target{target=simd8},hoist-invariants' | filecheck %s

// CHECK-LABEL: @scalars_leave_every_loop_and_branch
// CHECK-NEXT:    %square = scalar.multiply(%n, %n)
// CHECK-NEXT:    %r = scalar.for
// CHECK-NEXT:      %row = scalar.add(%square, %i)
// CHECK-NEXT:      %s = scalar.for
// CHECK-NEXT:        %t = scalar.if
// CHECK-NEXT:          %may_trap = scalar.divide(%row, %n)
// CHECK-NEXT:          %loaded = scalar.load(%m, %n)
func.func private @scalars_leave_every_loop_and_branch(%m: !scalar.memory, %n: i64, %c: i1) -> i64 {
  %r = scalar.for(%n, %n, %n) : i64 (%i: i64, %a: i64) {
    %s = scalar.for(%n, %n, %a) : i64 (%j: i64, %b: i64) {
      %t = scalar.if(%c) : i64 {
        %square = scalar.multiply(%n, %n) : i64
        %row = scalar.add(%square, %i) : i64
        %may_trap = scalar.divide(%row, %n) : i64
        %loaded = scalar.load(%m, %n) : i64
        scalar.yield(%may_trap)
      } {
        scalar.yield(%b)
      }
      scalar.yield(%t)
    }
    scalar.yield(%s)
  }
  func.return %r : i64
}

// CHECK-LABEL: @simd_values_leave_one_loop_while_there_is_room
// CHECK-NEXT:    scalar.for
// CHECK-NEXT:      %small = scalar.iota()
// CHECK-NEXT:      scalar.for
// CHECK-NEXT:        %large = scalar.iota()
func.func private @simd_values_leave_one_loop_while_there_is_room(%n: i64) {
  scalar.for(%n, %n) (%i: i64) {
    scalar.for(%n, %n) (%j: i64) {
      %small = scalar.iota() : vector<8xf32>
      %large = scalar.iota() : vector<64xf32>
      scalar.yield()
    }
    scalar.yield()
  }
  func.return
}
