// RUN: twc-opt %s --split-input-file -p keep-quantized | filecheck %s

func.func @max_pool(%q: tensor<1x2x4xi8>) -> tensor<4xi8> {
  %scale = tensor.constant(values = Values(f32, [], [0.1])) : tensor<f32>
  %zero = tensor.constant(values = Values(i8, [], [3])) : tensor<i8>
  %x = tensor.dequantize(%q, %scale, %zero) : tensor<1x2x4xf32>
  %pooled = tensor.pool(%x, combiner = "maximum", window = [2], strides = [2], dilations = [1], pads = [[0, 0]]) : tensor<1x2x2xf32>
  %flat = tensor.reshape(%pooled) : tensor<4xf32>
  %y = tensor.quantize(%flat, %scale, %zero) : tensor<4xi8>
  func.return %y : tensor<4xi8>
}
// CHECK-LABEL: @max_pool
// CHECK-NEXT: [[POOLED:%\w+]] = tensor.pool(%q, combiner = "maximum",
// CHECK-NEXT: [[FLAT:%\w+]] = tensor.reshape([[POOLED]]) : tensor<4xi8>
// CHECK-NEXT: func.return [[FLAT]]

// -----

func.func @embedding(%table: tensor<9x4xui8>, %scale: tensor<9x1xf32>, %zero: tensor<ui8>, %ids: tensor<2xi64>) -> tensor<2x4xf32> {
  %x = tensor.dequantize(%table, %scale, %zero) : tensor<9x4xf32>
  %y = tensor.gather(%x, %ids) : tensor<2x4xf32>
  func.return %y : tensor<2x4xf32>
}
// CHECK-LABEL: @embedding
// CHECK-NEXT: [[ROWS:%\w+]] = tensor.gather(%table, %ids) : tensor<2x4xui8>
// CHECK-NEXT: [[SCALES:%\w+]] = tensor.gather(%scale, %ids) : tensor<2x1xf32>
// CHECK-NEXT: tensor.dequantize([[ROWS]], [[SCALES]], %zero)
