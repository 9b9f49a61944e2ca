// RUN: twc-opt %s --split-input-file -p 'set-target{target=simd8},decompose,fuse-elementwise,fuse-loops' | filecheck %s

// An epilogue shares both loops of a product.
func.func @main(%a: tensor<64x32xf32>, %b: tensor<32x48xf32>) -> tensor<64x48xf32> {
  %p = tensor.matmul(%a, %b) : tensor<64x48xf32>
  %e = tensor.exp(%p) : tensor<64x48xf32>
  func.return %e : tensor<64x48xf32>
}
// CHECK-LABEL: @main
// CHECK-NEXT: tensor.fused(loops = [64, 48]) : tensor<64x48xf32> {
// CHECK-NEXT:   [[P:%.*]] = tensor.generic(%a, %b, extents = [64, 48, 32]
// CHECK-NEXT:   [[E:%.*]] = tensor.generic([[P]], extents = [64, 48]
// CHECK-NEXT:   tensor.yield([[E]])

// -----

// A row reduction leaves only the loop over rows.
func.func @main(%a: tensor<64x32xf32>, %b: tensor<32x48xf32>) -> tensor<64xf32> {
  %p = tensor.matmul(%a, %b) : tensor<64x48xf32>
  %m = tensor.reduce(%p, combiner = "maximum", axes = [1]) : tensor<64xf32>
  func.return %m : tensor<64xf32>
}
// CHECK-LABEL: @main
// CHECK-NEXT: tensor.fused(loops = [64]) : tensor<64xf32> {

// -----

// t + t.T needs other tiles of t, so the two stay apart.
func.func @main(%a: tensor<512x32xf32>, %b: tensor<32x512xf32>) -> tensor<512x512xf32> {
  %p = tensor.matmul(%a, %b) : tensor<512x512xf32>
  %t = tensor.transpose(%p, permutation = [1, 0]) : tensor<512x512xf32>
  %s = tensor.add(%p, %t) : tensor<512x512xf32>
  func.return %s : tensor<512x512xf32>
}
// CHECK-LABEL: @main
// CHECK-NEXT: [[P:%.*]] = tensor.generic(%a, %b,
// CHECK-NEXT: tensor.generic([[P]], [[P]],
