// RUN: twc-opt %s --split-input-file -p multiply-integers,fold-constants | filecheck %s

func.func @conv(%q: tensor<1x1x4xui8>) -> tensor<1x2x5xf32> {
  %x_scale = tensor.constant(values = Values(f32, [], [0.5])) : tensor<f32>
  %x_zero = tensor.constant(values = Values(ui8, [], [100])) : tensor<ui8>
  %weights = tensor.constant(values = Values(i8, [2, 1, 2], [1, 2, -3, -4])) : tensor<2x1x2xi8>
  %w_scale = tensor.constant(values = Values(f32, [2, 1, 1], [1.0, 4.0])) : tensor<2x1x1xf32>
  %w_zero = tensor.constant(values = Values(i8, [], [0])) : tensor<i8>
  %fill = tensor.constant(values = Values(f32, [], [0.0])) : tensor<f32>
  %x = tensor.dequantize(%q, %x_scale, %x_zero) : tensor<1x1x4xf32>
  %w = tensor.dequantize(%weights, %w_scale, %w_zero) : tensor<2x1x2xf32>
  %y = tensor.conv(%x, %w, %fill, strides = [1], dilations = [1], pads = [[1, 1]]) : tensor<1x2x5xf32>
  func.return %y : tensor<1x2x5xf32>
}
// CHECK-LABEL: @conv
// CHECK:      [[SUMS:%\w+]] = tensor.conv(%q, %weights, %x_zero, {{.*}} : tensor<1x2x5xi32>
// CHECK-NEXT: [[CORRECTION:%\w+]] = tensor.constant(values = Values(i32, [1, 2, 1], [300, -700]))
// CHECK-NEXT: [[CORRECTED:%\w+]] = tensor.subtract([[SUMS]], [[CORRECTION]])
// CHECK-NEXT: [[SCALE:%\w+]] = tensor.constant(values = Values(f32, [1, 2, 1], [0.5, 2.0]))
// CHECK-NEXT: [[FLOATS:%\w+]] = tensor.convert([[CORRECTED]])
// CHECK-NEXT: tensor.multiply([[FLOATS]], [[SCALE]])

// -----

func.func @scale_along_the_sum(%q: tensor<2x2xi8>, %scale: tensor<2xf32>, %zero: tensor<i8>) -> tensor<2x2xf32> {
  %x = tensor.dequantize(%q, %scale, %zero) : tensor<2x2xf32>
  %y = tensor.matmul(%x, %x) : tensor<2x2xf32>
  func.return %y : tensor<2x2xf32>
}
// CHECK-LABEL: @scale_along_the_sum
// CHECK: tensor.matmul(%x, %x) : tensor<2x2xf32>
