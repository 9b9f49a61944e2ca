// RUN: twc-opt %s | filecheck %s

// They are counted from the front as the op is made, so no pass meets one.
func.func @main(%x: tensor<2x3xf32>, %i: tensor<2xi64>) -> tensor<6xf32> {
  %a = tensor.softmax(%x, axes = [-1]) : tensor<2x3xf32>
  // CHECK: tensor.softmax(%x, axes = [1])
  %b = tensor.layer_norm(%a, axes = [-2, 1], epsilon = 0.5) : tensor<2x3xf32>
  // CHECK: tensor.layer_norm(%a, axes = [0, 1],
  %c = tensor.gather(%b, %i, axis = -1) : tensor<2x2xf32>
  // CHECK: tensor.gather(%b, %i, axis = 1)
  %d = tensor.scatter(%x, %b, %i, axis = -2) : tensor<2x3xf32>
  // CHECK: tensor.scatter(%x, %b, %i) :
  %e = tensor.concat(%d, %x, axis = -1) : tensor<2x6xf32>
  // CHECK: tensor.concat(%d, %x, axis = 1)
  %f = tensor.transpose(%e, permutation = [-1, -2]) : tensor<6x2xf32>
  // CHECK: tensor.transpose(%e, permutation = [1, 0])
  %g = "tensor.reduce"(%f) <{combiner = #twc.literal<"add">, axes = #twc.literal<[-1]>}> : (tensor<6x2xf32>) -> tensor<6xf32>
  // CHECK: tensor.reduce(%f, combiner = "add", axes = [1])
  func.return %g : tensor<6xf32>
}
