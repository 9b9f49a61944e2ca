// RUN: twc-opt %s -p canonicalize | filecheck %s

// CHECK-LABEL: @constants_move_outwards
// CHECK-NEXT:    %four = scalar.constant(value = 4)
// CHECK-NEXT:    [[PRODUCT:%\w+]] = scalar.multiply(%x, %four)
// CHECK-NEXT:    [[TWENTY:%\w+]] = scalar.constant(value = 20)
// CHECK-NEXT:    [[SUM:%\w+]] = scalar.add([[PRODUCT]], [[TWENTY]])
// CHECK-NEXT:    func.return [[SUM]]
func.func private @constants_move_outwards(%x: i64) -> i64 {
  %one = scalar.constant(value = 1) : i64
  %four = scalar.constant(value = 4) : i64
  %a = scalar.add(%one, %x) : i64
  %b = scalar.add(%a, %four) : i64
  %c = scalar.multiply(%b, %four) : i64
  func.return %c : i64
}

// x * 1 is x, but x + 0 changes -0 and x * 0 changes NaN.
// CHECK-LABEL: @floats
// CHECK-NEXT:    %zero = scalar.constant(value = 0.0)
// CHECK-NEXT:    %b = scalar.add(%x, %zero)
// CHECK-NEXT:    %c = scalar.multiply(%b, %zero)
// CHECK-NEXT:    %d = scalar.subtract(%c, %c)
func.func private @floats(%x: f32) -> f32 {
  %zero = scalar.constant(value = 0.0) : f32
  %one = scalar.constant(value = 1.0) : f32
  %a = scalar.multiply(%x, %one) : f32
  %b = scalar.add(%a, %zero) : f32
  %c = scalar.multiply(%b, %zero) : f32
  %d = scalar.subtract(%c, %c) : f32
  func.return %d : f32
}

// CHECK-LABEL: @decided_by_the_counter
// CHECK:         scalar.for(%zero, %ten, %x)
// CHECK-NEXT:      %more = scalar.add(%sum, %i)
// CHECK-NEXT:      scalar.yield(%more)
// CHECK-NEXT:    }
// CHECK-NEXT:    func.return %total
func.func private @decided_by_the_counter(%x: i64) -> i64 {
  %zero = scalar.constant(value = 0) : i64
  %ten = scalar.constant(value = 10) : i64
  %total = scalar.for(%zero, %ten, %x) : i64 (%i: i64, %sum: i64) {
    %inside = scalar.less(%i, %ten) : i1
    %next = scalar.if(%inside) : i64 {
      %index = scalar.check_index(%i, %ten) : i64
      %more = scalar.add(%sum, %index) : i64
      scalar.yield(%more)
    } {
      scalar.yield(%sum)
    }
    scalar.yield(%next)
  }
  %same = scalar.for(%ten, %zero, %total) : i64 (%j: i64, %last: i64) {
    scalar.yield(%j)
  }
  func.return %same : i64
}

// CHECK-LABEL: @traps_stay
// CHECK:         %q = scalar.divide(%one, %zero)
// CHECK-NEXT:    %r = scalar.multiply(%q, %zero)
func.func private @traps_stay() -> i64 {
  %zero = scalar.constant(value = 0) : i64
  %one = scalar.constant(value = 1) : i64
  %q = scalar.divide(%one, %zero) : i64
  %r = scalar.multiply(%q, %zero) : i64
  func.return %r : i64
}

// CHECK-LABEL: @double_negation
// CHECK-NEXT:    func.return %x
func.func private @double_negation(%x: vector<4xf32>) -> vector<4xf32> {
  %a = scalar.negate(%x) : vector<4xf32>
  %b = scalar.negate(%a) : vector<4xf32>
  func.return %b : vector<4xf32>
}

// CHECK-LABEL: @slices_and_broadcasts
// CHECK-NEXT:    %b = scalar.slice(%v, start = 5) : f32
// CHECK-NEXT:    %d = scalar.multiply(%v, %b)
// CHECK-NEXT:    func.return %d
func.func private @slices_and_broadcasts(%v: vector<8xf32>) -> vector<8xf32> {
  %a = scalar.slice(%v, start = 4) : vector<4xf32>
  %b = scalar.slice(%a, start = 1) : f32
  %c = scalar.broadcast(%b) : vector<8xf32>
  %d = scalar.multiply(%v, %c) : vector<8xf32>
  func.return %d : vector<8xf32>
}

// CHECK-LABEL: @a_decided_branch_keeps_its_store
// CHECK-NEXT:    %m1 = scalar.store(%m, %p, %p)
// CHECK-NEXT:    func.return %m1
func.func private @a_decided_branch_keeps_its_store(%m: !scalar.memory, %p: i64) -> !scalar.memory {
  %never = scalar.less(%p, %p) : i1
  %m2 = scalar.if(%never) : !scalar.memory {
    %m0 = scalar.halt(%m, %p) : !scalar.memory
    scalar.yield(%m0)
  } {
    %m1 = scalar.store(%m, %p, %p) : !scalar.memory
    scalar.yield(%m1)
  }
  func.return %m2 : !scalar.memory
}
