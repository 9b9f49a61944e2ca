// RUN: twc-opt %s --split-input-file -p fold-scales | filecheck %s

func.func @batch_norm(%x: tensor<3x1xf32>) -> tensor<3x2xf32> {
  %w = tensor.constant(values = Values(f32, [1, 2], [1.0, 2.0])) : tensor<1x2xf32>
  %c = tensor.constant(values = Values(f32, [2], [10.0, 100.0])) : tensor<2xf32>
  %product = tensor.matmul(%x, %w) : tensor<3x2xf32>
  %centred = tensor.subtract(%product, %c) : tensor<3x2xf32>
  %scaled = tensor.multiply(%c, %centred) : tensor<3x2xf32>
  %y = tensor.add(%scaled, %c) : tensor<3x2xf32>
  func.return %y : tensor<3x2xf32>
}
// CHECK-LABEL: @batch_norm
// CHECK-NEXT: [[W:%\w+]] = tensor.constant(values = Values(f32, [1, 2], [10.0, 200.0]))
// CHECK-NEXT: [[PRODUCT:%\w+]] = tensor.matmul(%x, [[W]])
// CHECK-NEXT: [[BIAS:%\w+]] = tensor.constant(values = Values(f32, [2], [-90.0, -9900.0]))
// CHECK-NEXT: [[Y:%\w+]] = tensor.add([[PRODUCT]], [[BIAS]])
// CHECK-NEXT: func.return [[Y]]

// -----

func.func @scale_by_row(%x: tensor<2x1xf32>) -> tensor<2x2xf32> {
  %w = tensor.constant(values = Values(f32, [1, 2], [1.0, 2.0])) : tensor<1x2xf32>
  %c = tensor.constant(values = Values(f32, [2, 1], [10.0, 100.0])) : tensor<2x1xf32>
  %product = tensor.matmul(%x, %w) : tensor<2x2xf32>
  %y = tensor.multiply(%product, %c) : tensor<2x2xf32>
  func.return %y : tensor<2x2xf32>
}
// CHECK-LABEL: @scale_by_row
// CHECK: %y = tensor.multiply(%product, %c)
