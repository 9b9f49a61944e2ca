// RUN: twc-opt %s -p fold-constants,simplify | filecheck %s
// RUN: twc-opt %s -p lower-to-tile | filecheck %s --check-prefix=TILE
// RUN: twc-opt %s -p lower-to-scalar | filecheck %s --check-prefix=SCALAR
// RUN: twc-opt %s -p lower-to-opcodes | filecheck %s --check-prefix=OPCODE

func.func @main(%count: tensor<i64>, %go: tensor<i1>, %fine: tensor<i1>) -> tensor<i64> {
  %yes = tensor.constant(values = Values(i1, [], [true])) : tensor<i1>
  tensor.check(%yes, message = "known to hold")
  %unused = tensor.for(%count, %go, keep_going = 0) : tensor<i1> (%i: tensor<i64>, %flag: tensor<i1>) {
    tensor.check(%fine, message = "not fine")
    %next = tensor.not(%flag) : tensor<i1>
    tensor.yield(%next)
  }
  func.return %count : tensor<i64>
}

// A loop that checks something stays, though nothing uses its result.
// CHECK-NOT:   known to hold
// CHECK:       tensor.for(%count, %go, keep_going = 0)
// CHECK-NEXT:    tensor.check(%fine, message = "not fine")

// TILE:        tile.for(%{{\w+}}, %{{\w+}}, %{{\w+}}) (
// TILE:          tile.check(%{{\w+}}, message = "not fine")

// SCALAR:      scalar.while(
// SCALAR:        scalar.check(%{{\w+}}, %{{\w+}}, message = "not fine")

// OPCODE:      opcode.check
