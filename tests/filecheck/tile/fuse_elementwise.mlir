// RUN: twc-opt %s --split-input-file -p decompose,fuse-elementwise | filecheck %s

// A chain becomes one body, through a transpose and a reshape.
func.func @main(%x: tensor<4x6xf32>, %y: tensor<24xf32>) -> tensor<24xf32> {
  %e = tensor.exp(%x) : tensor<4x6xf32>
  %r = tensor.reshape(%y) : tensor<6x4xf32>
  %t = tensor.transpose(%e, permutation = [1, 0]) : tensor<6x4xf32>
  %s = tensor.add(%r, %t) : tensor<6x4xf32>
  %f = tensor.reshape(%s) : tensor<24xf32>
  %n = tensor.negate(%f) : tensor<24xf32>
  func.return %n : tensor<24xf32>
}
// CHECK-LABEL: @main
// CHECK-NEXT: tensor.generic(%y, %x, extents = [6, 4], reads = [Access([4, 1]), Access([1, 6])], write = Access([4, 1]), body = Body(x0: f32, x1: f32) {t2 = exp(x1), t3 = add(x0, t2), t4 = negate(t3)})
// CHECK-NEXT: func.return

// -----

// A producer goes into a reduction, but is not repeated for each element of a broadcast.
func.func @main(%x: tensor<4x6xf32>, %y: tensor<6xf32>) -> tensor<4xf32> {
  %e = tensor.exp(%y) : tensor<6xf32>
  %s = tensor.subtract(%x, %e) : tensor<4x6xf32>
  %m = tensor.reduce(%s, combiner = "maximum", axes = [1]) : tensor<4xf32>
  func.return %m : tensor<4xf32>
}
// CHECK-LABEL: @main
// CHECK-NEXT: [[E:%.*]] = tensor.generic(%y, extents = [6], {{.*}} {t1 = exp(x0)})
// CHECK-NEXT: tensor.generic(%x, [[E]], {{.*}} combiner = "maximum", body = Body(x0: f32, x1: f32) {t2 = subtract(x0, x1)})
// CHECK-NEXT: func.return

// -----

// A contraction keeps its plain body.
func.func @main(%x: tensor<4x4xf32>, %y: tensor<4x4xf32>) -> tensor<4x4xf32> {
  %n = tensor.abs(%x) : tensor<4x4xf32>
  %p = tensor.matmul(%n, %y) : tensor<4x4xf32>
  func.return %p : tensor<4x4xf32>
}
// CHECK-LABEL: @main
// CHECK-NEXT: {t1 = abs(x0)})
// CHECK-NEXT: {t2 = multiply(x0, x1)})
