// RUN: twc-opt %s -p inline-calls | filecheck %s

func.func private @square(%x: tensor<4xf32>) -> tensor<4xf32> {
  %y = tensor.multiply(%x, %x) : tensor<4xf32>
  func.return %y : tensor<4xf32>
}
func.func private @fourth(%x: tensor<4xf32>) -> tensor<4xf32> {
  %y = func.call @square(%x) : (tensor<4xf32>) -> tensor<4xf32>
  %z = func.call @square(%y) : (tensor<4xf32>) -> tensor<4xf32>
  func.return %z : tensor<4xf32>
}
func.func @main(%a: tensor<4xf32>) -> tensor<4xf32> {
  %b = func.call @fourth(%a) : (tensor<4xf32>) -> tensor<4xf32>
  func.return %b : tensor<4xf32>
}

// CHECK:      builtin.module {
// CHECK-NEXT: func.func @main(%a:
// CHECK-NEXT: [[SQUARE:%\w+]] = tensor.multiply(%a, %a)
// CHECK-NEXT: [[FOURTH:%\w+]] = tensor.multiply([[SQUARE]], [[SQUARE]])
// CHECK-NEXT: func.return [[FOURTH]]
