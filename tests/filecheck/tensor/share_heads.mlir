// RUN: twc-opt %s -p share-heads | filecheck %s

func.func @grouped(%q: tensor<6x1x4xf32>, %k: tensor<2x1x5x4xf32>) -> tensor<6x1x5xf32> {
  %spread = tensor.broadcast(%k) : tensor<2x3x5x4xf32>
  %heads = tensor.reshape(%spread) : tensor<6x5x4xf32>
  %keys = tensor.transpose(%heads, permutation = [0, 2, 1]) : tensor<6x4x5xf32>
  %scores = tensor.matmul(%q, %keys) : tensor<6x1x5xf32>
  func.return %scores : tensor<6x1x5xf32>
}
// CHECK-LABEL: @grouped
// CHECK-NOT: tensor.broadcast
// CHECK: tensor.matmul{{.*}} : tensor<2x3x1x5xf32>
