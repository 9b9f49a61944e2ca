// RUN: twc-opt %s --split-input-file -p use-fixed-point | filecheck %s

builtin.module attributes {twc.target = #twc.target<"micro256">} {
  func.func @main(%a: tensor<3x4xi8>, %b: tensor<4x2xi8>) -> (tensor<3x2xi8>, tensor<3x4xi8>) {
    %bias = tensor.constant(values = Values(f32, [2], [4.0, -8.0])) : tensor<2xf32>
    %step = tensor.constant(values = Values(f32, [], [0.03])) : tensor<f32>
    %wide_step = tensor.constant(values = Values(f32, [], [37.0])) : tensor<f32>
    %zero = tensor.constant(values = Values(i8, [], [-128])) : tensor<i8>
    %sums = tensor.matmul(%a, %b) : tensor<3x2xi32>
    %floats = tensor.convert(%sums) : tensor<3x2xf32>
    %biased = tensor.add(%floats, %bias) : tensor<3x2xf32>
    %y = tensor.quantize(%biased, %wide_step, %zero) : tensor<3x2xi8>
    %x = tensor.dequantize(%a, %step, %zero) : tensor<3x4xf32>
    %tanh = tensor.tanh(%x) : tensor<3x4xf32>
    %z = tensor.quantize(%tanh, %step, %zero) : tensor<3x4xi8>
    func.return %y, %z : tensor<3x2xi8>, tensor<3x4xi8>
  }
}
// CHECK-LABEL: @main
// CHECK-NOT: f32
// CHECK: [[FINE:%\w+]] = tensor.fma(%sums,
// CHECK-NOT: f32
// CHECK: [[STEPS:%\w+]] = tensor.rescale([[FINE]],
// CHECK-NEXT: tensor.saturate([[STEPS]]) : tensor<3x2xi8>
// CHECK-NOT: f32
// CHECK: [[TABLE:%\w+]] = tensor.constant(values = Values(i8, [256],
// CHECK-NOT: f32
// CHECK: tensor.gather([[TABLE]],

// -----

builtin.module attributes {twc.target = #twc.target<"npu16">} {
  func.func @main(%a: tensor<4xi8>, %step: tensor<f32>, %zero: tensor<i8>) -> tensor<4xf32> {
    %x = tensor.dequantize(%a, %step, %zero) : tensor<4xf32>
    func.return %x : tensor<4xf32>
  }
}
// CHECK-LABEL: @main
// CHECK-NEXT: tensor.dequantize
