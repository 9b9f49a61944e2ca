// RUN: twc-opt %s --split-input-file -p fuse-requantization | filecheck %s

func.func @after_a_product(%a: tensor<3x4xi8>, %b: tensor<4x2xi8>) -> tensor<3x2xi8> {
  %correction = tensor.constant(values = Values(i32, [2], [8, -16])) : tensor<2xi32>
  %half = tensor.constant(values = Values(f32, [], [0.5])) : tensor<f32>
  %nought = tensor.constant(values = Values(f32, [], [0.0])) : tensor<f32>
  %step = tensor.constant(values = Values(f32, [], [4.0])) : tensor<f32>
  %zero = tensor.constant(values = Values(i8, [], [-128])) : tensor<i8>
  %sums = tensor.matmul(%a, %b) : tensor<3x2xi32>
  %corrected = tensor.subtract(%sums, %correction) : tensor<3x2xi32>
  %floats = tensor.convert(%corrected) : tensor<3x2xf32>
  %scaled = tensor.multiply(%floats, %half) : tensor<3x2xf32>
  %relu = tensor.maximum(%scaled, %nought) : tensor<3x2xf32>
  %y = tensor.quantize(%relu, %step, %zero) : tensor<3x2xi8>
  func.return %y : tensor<3x2xi8>
}
// CHECK-LABEL: @after_a_product
// CHECK-NEXT: %sums = tensor.matmul(%a, %b)
// CHECK-NEXT: [[OFFSET:%\w+]] = tensor.constant(values = Values(f32, [2], [-129.0, -126.0]))
// CHECK-NEXT: [[FACTOR:%\w+]] = tensor.constant(values = Values(f32, [], [0.125]))
// CHECK-NEXT: [[FLOATS:%\w+]] = tensor.convert(%sums)
// CHECK-NEXT: [[STEPS:%\w+]] = tensor.fma([[FLOATS]], [[FACTOR]], [[OFFSET]])
// CHECK-NEXT: tensor.saturate([[STEPS]]) : tensor<3x2xi8>

// -----

func.func @only_approximate_floats(%x: tensor<4xf32>, %step: tensor<f32>, %zero: tensor<ui8>) -> (tensor<4xui8>, tensor<4xui8>) {
  %exact = tensor.quantize(%x, %step, %zero) : tensor<4xui8>
  %power = tensor.exp(%x) : tensor<4xf32>
  %y = tensor.quantize(%power, %step, %zero) : tensor<4xui8>
  func.return %exact, %y : tensor<4xui8>, tensor<4xui8>
}
// CHECK-LABEL: @only_approximate_floats
// CHECK-NEXT: %exact = tensor.quantize(%x, %step, %zero)
// CHECK:      [[INVERSE:%\w+]] = tensor.divide(%{{\w+}}, %step) : tensor<f32>
// CHECK-NEXT: [[ZERO:%\w+]] = tensor.convert(%zero)
// CHECK-NEXT: [[STEPS:%\w+]] = tensor.fma(%power, [[INVERSE]], [[ZERO]])
// CHECK-NEXT: tensor.saturate([[STEPS]])
