// RUN: twc-opt %s --split-input-file -p canonicalize | filecheck %s

func.func @pairs_cancel(%x: tensor<2x3xf32>, %flags: tensor<2xi1>) -> (tensor<2x3xf32>, tensor<2xi1>) {
  %a = tensor.transpose(%x, permutation = [1, 0]) : tensor<3x2xf32>
  %b = tensor.transpose(%a, permutation = [1, 0]) : tensor<2x3xf32>
  %c = tensor.negate(%b) : tensor<2x3xf32>
  %d = tensor.negate(%c) : tensor<2x3xf32>
  %e = tensor.reshape(%d) : tensor<6xf32>
  %f = tensor.reshape(%e) : tensor<2x3xf32>
  %g = tensor.slice(%f, starts = [0, 0], steps = [1, 1]) : tensor<2x3xf32>
  %no = tensor.not(%flags) : tensor<2xi1>
  %yes = tensor.not(%no) : tensor<2xi1>
  func.return %g, %yes : tensor<2x3xf32>, tensor<2xi1>
}
// CHECK-LABEL: @pairs_cancel
// CHECK-NEXT: func.return %x, %flags

// -----

func.func @transposes_compose(%x: tensor<2x3x4xf32>) -> tensor<4x3x2xf32> {
  %a = tensor.transpose(%x, permutation = [1, 2, 0]) : tensor<3x4x2xf32>
  %b = tensor.transpose(%a, permutation = [1, 0, 2]) attributes {my.tag} : tensor<4x3x2xf32>
  func.return %b : tensor<4x3x2xf32>
}
// CHECK-LABEL: @transposes_compose
// CHECK-NEXT: %b = tensor.transpose(%x, permutation = [2, 1, 0]) {{.*}}{my.tag}

// -----

func.func @a_neutral_operand_still_broadcasts(%x: tensor<1xi32>, %c: tensor<i1>) -> tensor<2xi32> {
  %zeros = tensor.constant(values = Values(i32, [2], [0, 0])) : tensor<2xi32>
  %same = tensor.select(%c, %x, %x) : tensor<1xi32>
  %y = tensor.add(%zeros, %same) : tensor<2xi32>
  func.return %y : tensor<2xi32>
}
// CHECK-LABEL: @a_neutral_operand_still_broadcasts
// CHECK-NEXT: %y = tensor.broadcast(%x) : tensor<2xi32>

// -----

func.func @known_control_flow(%x: tensor<2xf32>, %fine: tensor<i1>) -> tensor<2xf32> {
  %yes = tensor.constant(values = Values(i1, [], [true])) : tensor<i1>
  %never = tensor.constant(values = Values(i64, [], [0])) : tensor<i64>
  tensor.check(%yes, message = "known to hold")
  %a = tensor.negate(%x) : tensor<2xf32>
  %b = tensor.if(%yes) : tensor<2xf32> {
    tensor.check(%fine, message = "taken")
    %negated = tensor.negate(%a) : tensor<2xf32>
    tensor.yield(%negated)
  } {
    tensor.check(%fine, message = "not taken")
    tensor.yield(%a)
  }
  %c = tensor.for(%never, %b) : tensor<2xf32> (%i: tensor<i64>, %carried: tensor<2xf32>) {
    %next = tensor.exp(%carried) : tensor<2xf32>
    tensor.yield(%next)
  }
  func.return %c : tensor<2xf32>
}
// CHECK-LABEL: @known_control_flow
// CHECK-NEXT: tensor.check(%fine, message = "taken")
// CHECK-NEXT: func.return %x
