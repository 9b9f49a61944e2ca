// RUN: twc-opt %s --split-input-file -p 'set-target{target=simd8},decompose,fuse-loops,bufferize,reuse-in-place,tile-loops' | filecheck %s

// The sums go straight to the result, and the epilogue works there.
func.func @main(%a: tensor<4x8xf32>, %b: tensor<8x24xf32>, %c: tensor<4x24xf32>) -> tensor<4x24xf32> {
  %p = tensor.matmul(%a, %b) : tensor<4x24xf32>
  %sum = tensor.add(%p, %c) : tensor<4x24xf32>
  func.return %sum : tensor<4x24xf32>
}
// CHECK: func.func private @product0
// CHECK-NOT: tile.alloc
// CHECK: tile.matmul

// -----

// Not if the result has taken over the buffer of an input that the epilogue has yet to read.
func.func @main(%a: tensor<4x8xf32>, %b: tensor<8x24xf32>, %c: tensor<24x4xf32>) -> tensor<4x4xf32> {
  %first = tensor.matmul(%a, %b) : tensor<4x24xf32>
  %p = tensor.matmul(%a, %b) : tensor<4x24xf32>
  %sum = tensor.add(%p, %first) : tensor<4x24xf32>
  %last = tensor.matmul(%sum, %c) : tensor<4x4xf32>
  func.return %last : tensor<4x4xf32>
}
// CHECK: func.func private @product1
// CHECK: tile.alloc
// CHECK: tile.matmul
// CHECK: func.call @product1(%0, %1, %4, %4)
