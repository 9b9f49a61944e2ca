// RUN: twc-opt %s --load %S/own_softmax.py -p use-custom-kernels | filecheck %s
// RUN: twc-opt %s --load %S/own_softmax.py -p lower-to-tile | filecheck %s --check-prefix TILE

func.func @main(%x: tensor<2x3xf32>) -> tensor<2x3xf32> {
  %y = tensor.softmax(%x, axes = [1]) : tensor<2x3xf32>
  // CHECK: %y = tensor.custom(%x, op = "tensor.softmax", options = {{\[}}["axes", [1]]]) : tensor<2x3xf32>
  %z = tensor.softmax(%y, axes = [0]) : tensor<2x3xf32>
  // CHECK-NEXT: %z = tensor.softmax(%y, axes = [0])
  func.return %z : tensor<2x3xf32>
}
// TILE: func.func private @tensor_softmax0(
// TILE: func.call @tensor_softmax0(
