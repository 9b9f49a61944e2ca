// RUN: twc-opt %s -p decompose,split-reductions | filecheck %s

func.func @main(%large: tensor<65536xf32>, %small: tensor<64xf32>) -> (tensor<f32>, tensor<f32>) {
  %a = tensor.reduce(%large, combiner = "minimum", axes = [0]) : tensor<f32>
  // CHECK: [[PARTS:%.*]] = tensor.generic(%large, extents = [256, 256], reads = [Access([256, 1])], write = Access([1, 0]), combiner = "minimum"
  // CHECK-NEXT: tensor.generic([[PARTS]], extents = [256], reads = [Access([1])], write = Access([0]), combiner = "minimum"
  %b = tensor.reduce(%small, combiner = "add", axes = [0]) : tensor<f32>
  // CHECK-NEXT: tensor.generic(%small, extents = [64], reads = [Access([1])], write = Access([0]), combiner = "add"
  func.return %a, %b : tensor<f32>, tensor<f32>
}
