// RUN: twc-opt %s -p merge-duplicates | filecheck %s

func.func @main(%c: tensor<i1>, %x: tensor<2xf32>) -> (tensor<2xf32>, tensor<2xf32>, tensor<f32>, tensor<f32>) {
  %first = tensor.exp(%x) : tensor<2xf32>
  %y = tensor.if(%c) : tensor<2xf32> {
    %again = tensor.exp(%x) : tensor<2xf32>
    %inside = tensor.negate(%again) : tensor<2xf32>
    tensor.yield(%inside)
  } {
    tensor.yield(%x)
  }
  %after = tensor.negate(%first) : tensor<2xf32>
  %zero = tensor.constant(values = Values(f32, [], [0.0])) : tensor<f32>
  %minus_zero = tensor.constant(values = Values(f32, [], [-0.0])) : tensor<f32>
  func.return %y, %after, %zero, %minus_zero : tensor<2xf32>, tensor<2xf32>, tensor<f32>, tensor<f32>
}

// CHECK:      tensor.if(%c)
// CHECK-NEXT: %inside = tensor.negate(%first)
// CHECK:      %after = tensor.negate(%first)
// CHECK:      func.return %y, %after, %zero, %minus_zero
