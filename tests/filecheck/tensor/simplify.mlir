// RUN: twc-opt %s --split-input-file -p simplify | filecheck %s

func.func @nothing_is_left(%x: tensor<2x3xf32>) -> tensor<2x3xf32> {
  %one = tensor.constant(values = Values(f32, [], [1.0])) : tensor<f32>
  %dead = tensor.exp(%x) : tensor<2x3xf32>
  %a = tensor.transpose(%x, permutation = [1, 0]) : tensor<3x2xf32>
  %b = tensor.transpose(%a, permutation = [1, 0]) : tensor<2x3xf32>
  %c = tensor.reshape(%b) : tensor<6xf32>
  %d = tensor.reshape(%c) : tensor<2x3xf32>
  %e = tensor.convert(%d) : tensor<2x3xf64>
  %f = tensor.convert(%e) : tensor<2x3xf32>
  %g = tensor.multiply(%one, %f) : tensor<2x3xf32>
  func.return %g : tensor<2x3xf32>
}
// CHECK-LABEL: @nothing_is_left
// CHECK-NEXT: func.return %x

// -----

func.func @unsound_rules_are_not_applied(%x: tensor<2xf32>) -> tensor<2xf32> {
  %zero = tensor.constant(values = Values(f32, [], [0.0])) : tensor<f32>
  %three = tensor.constant(values = Values(f32, [], [3.0])) : tensor<f32>
  %a = tensor.add(%x, %zero) : tensor<2xf32>
  %b = tensor.multiply(%a, %zero) : tensor<2xf32>
  %c = tensor.divide(%b, %three) : tensor<2xf32>
  %d = tensor.convert(%c) : tensor<2xf16>
  %e = tensor.convert(%d) : tensor<2xf32>
  %f = tensor.slice(%e, starts = [1], steps = [-1]) : tensor<2xf32>
  func.return %f : tensor<2xf32>
}
// CHECK-LABEL: @unsound_rules_are_not_applied
// CHECK:      %a = tensor.add(%x, %zero)
// CHECK-NEXT: %b = tensor.multiply(%a, %zero)
// CHECK-NEXT: %c = tensor.divide(%b, %three)
// CHECK-NEXT: %d = tensor.convert(%c)
// CHECK-NEXT: %e = tensor.convert(%d)
// CHECK-NEXT: %f = tensor.slice(%e,

// -----

func.func @cheaper_arithmetic(%x: tensor<2x8xf32>, %variance: tensor<2x1xf32>) -> tensor<2x8xf32> {
  %two = tensor.constant(values = Values(f32, [], [2.0])) : tensor<f32>
  %a = tensor.power(%x, %two) : tensor<2x8xf32>
  %b = tensor.divide(%a, %two) : tensor<2x8xf32>
  %root = tensor.sqrt(%variance) : tensor<2x1xf32>
  %c = tensor.divide(%b, %root) : tensor<2x8xf32>
  func.return %c : tensor<2x8xf32>
}
// CHECK-LABEL: @cheaper_arithmetic
// CHECK-NEXT: [[A:%\w+]] = tensor.multiply(%x, %x)
// CHECK-NEXT: [[HALF:%\w+]] = tensor.constant(values = Values(f32, [], [0.5]))
// CHECK-NEXT: [[B:%\w+]] = tensor.multiply([[A]], [[HALF]])
// CHECK-NEXT: %root = tensor.sqrt(%variance)
// CHECK-NEXT: [[ONE:%\w+]] = tensor.constant(values = Values(f32, [], [1.0]))
// CHECK-NEXT: [[INVERSE:%\w+]] = tensor.divide([[ONE]], %root) : tensor<2x1xf32>
// CHECK-NEXT: tensor.multiply([[B]], [[INVERSE]])

// -----

func.func @padding_joins_its_convolution(%x: tensor<1x2x5xf32>, %w: tensor<1x2x3xf32>, %fill: tensor<f32>) -> tensor<1x1x6xf32> {
  %padded = tensor.pad(%x, %fill, pads = [[0, 0], [0, 0], [0, 1]]) : tensor<1x2x6xf32>
  %y = tensor.conv(%padded, %w, %fill, strides = [1], dilations = [1], pads = [[1, 1]]) : tensor<1x1x6xf32>
  func.return %y : tensor<1x1x6xf32>
}
// CHECK-LABEL: @padding_joins_its_convolution
// CHECK-NEXT: tensor.conv(%x, %w, %fill, strides = [1], dilations = [1], pads = {{\[\[}}1, 2]])

// -----

func.func @probabilities_stay_unrounded(%scores: tensor<2x3xf16>, %values: tensor<3x4xf16>) -> tensor<2x4xf16> {
  %probabilities = tensor.softmax(%scores, axes = [1]) : tensor<2x3xf16>
  %y = tensor.matmul(%probabilities, %values) : tensor<2x4xf16>
  func.return %y : tensor<2x4xf16>
}
// CHECK-LABEL: @probabilities_stay_unrounded
// CHECK: [[P:%\w+]] = tensor.softmax({{.*}}) : tensor<2x3xf32>
// CHECK: [[Y:%\w+]] = tensor.matmul([[P]], {{.*}}) : tensor<2x4xf32>
// CHECK-NEXT: tensor.convert([[Y]]) : tensor<2x4xf16>
