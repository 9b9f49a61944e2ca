// RUN: twc-opt %s -p 'set-target{target=simd8},decompose,fuse-elementwise,fuse-loops,bufferize,tile-loops' | filecheck %s

func.func @main(%a: tensor<1024x512xf32>, %b: tensor<512x1024xf32>) -> tensor<1024x1024xf32> {
  %p = tensor.matmul(%a, %b) : tensor<1024x1024xf32>
  %y = tensor.softmax(%p, axes = [1]) : tensor<1024x1024xf32>
  func.return %y : tensor<1024x1024xf32>
}
// A tile's rows of the lhs outgrow L2, so each register block prefetches those of the next.
// CHECK: %[[FIRST:.*]] = tile.view(%0, {{.*}}, offset = 2048) : !tile.buffer<512xf32>
// CHECK-NEXT: %[[SECOND:.*]] = tile.view(%0, {{.*}}, offset = 2560) : !tile.buffer<512xf32>
// CHECK-NEXT: tile.matmul({{.*}}, %[[FIRST]], %[[SECOND]])

// So do its sums, and the softmax takes them four rows at a time.
// CHECK: %[[STRIP:.*]] = tile.view(%2, {{.*}}) : !tile.buffer<4x1024xf32>
// CHECK-NEXT: tile.compute({{.*}}, %[[STRIP]], combiner = "maximum"
// CHECK-NOT: tile.for
// CHECK: tile.compute(%[[STRIP]], %[[STRIP]], {{.*}} multiply
// CHECK: schedule = "1024 in tiles of 256,
