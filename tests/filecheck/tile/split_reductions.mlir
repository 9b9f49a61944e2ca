// RUN: twc-opt %s --split-input-file -p decompose,split-reductions | filecheck %s

func.func @main(%large: tensor<65536xf32>, %small: tensor<64xf32>) -> (tensor<f32>, tensor<f32>) {
  %a = tensor.reduce(%large, combiner = "minimum", axes = [0]) : tensor<f32>
  // CHECK: [[PARTS:%.*]] = tensor.generic(%large, extents = [256, 256], reads = [Access([256, 1])], write = Access([1, 0]), combiner = "minimum"
  // CHECK-NEXT: tensor.generic([[PARTS]], extents = [256], reads = [Access([1])], write = Access([0]), combiner = "minimum"
  %b = tensor.reduce(%small, combiner = "add", axes = [0]) : tensor<f32>
  // CHECK-NEXT: tensor.generic(%small, extents = [64], reads = [Access([1])], write = Access([0]), combiner = "add"
  func.return %a, %b : tensor<f32>, tensor<f32>
}

// -----

func.func @long_sums(%even: tensor<40000x3xf32>, %prime: tensor<40009x3xf32>) -> (tensor<3xf32>, tensor<3xf32>) {
  %a = tensor.reduce(%even, combiner = "add", axes = [0]) : tensor<3xf32>
  // CHECK: [[PARTS:%.*]] = tensor.generic(%even, extents = [200, 200, 3], reads = [Access([600, 3, 1])], write = Access([3, 0, 1])
  // CHECK-NEXT: tensor.generic([[PARTS]], extents = [3, 200], reads = [Access([1, 3])], write = Access([1, 0])
  %b = tensor.reduce(%prime, combiner = "add", axes = [0]) : tensor<3xf32>
  // CHECK-NEXT: tensor.generic(%prime, extents = [200, 200, 3],
  // CHECK-NEXT: [[HEAD:%.*]] = tensor.generic
  // CHECK-NEXT: [[TAIL:%.*]] = tensor.generic(%prime, extents = [9, 3], reads = [Access([3, 1], offset = 120000)]
  // CHECK-NEXT: tensor.generic([[HEAD]], [[TAIL]],
  func.return %a, %b : tensor<3xf32>, tensor<3xf32>
}
