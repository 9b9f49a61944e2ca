// RUN: twc-opt %s --split-input-file -p decompose | filecheck %s

func.func @views_become_strides(%x: tensor<4x6xf32>, %y: tensor<4x5xf32>) -> tensor<3x5xf32> {
  %odd = tensor.slice(%x, starts = [3, 1], steps = [-1, 2]) : tensor<4x3xf32>
  %turned = tensor.transpose(%odd, permutation = [1, 0]) : tensor<3x4xf32>
  %z = tensor.matmul(%turned, %y) : tensor<3x5xf32>
  func.return %z : tensor<3x5xf32>
}
// CHECK-LABEL: @views_become_strides(%x: tensor<4x6xf32>, %y:
// CHECK-NEXT: %0 = tensor.generic(%x, %y, extents = [3, 5, 4],
// CHECK-SAME:   reads = [Access([2, 0, -6], offset = 19), Access([0, 1, 5])], write = Access([5, 1, 0]),
// CHECK-SAME:   combiner = "add", body = Body(x0: f32, x1: f32) {t2 = multiply(x0, x1)})
// CHECK-NEXT: func.return %0

// -----

func.func @a_reshape_may_need_a_copy(%x: tensor<2x3xf16>) -> tensor<6xf16> {
  %turned = tensor.transpose(%x, permutation = [1, 0]) : tensor<3x2xf16>
  %flat = tensor.reshape(%turned) : tensor<6xf16>
  %two = tensor.constant(values = Values(f16, [1], [2.0])) : tensor<1xf16>
  %y = tensor.add(%flat, %two) : tensor<6xf16>
  func.return %y : tensor<6xf16>
}
// CHECK-LABEL: @a_reshape_may_need_a_copy
// CHECK-NEXT: %0 = tensor.generic(%x, extents = [3, 2], reads = [Access([1, 3])], write = Access([2, 1]), body = Body(x0: f16) {})
// CHECK-NEXT: %1 = tensor.generic(%0, extents = [6], reads = [Access([1])], write = Access([1]),
// CHECK-SAME:   {t1 = convert(x0) : f32, t2 = 2.0 : f32, t3 = add(t1, t2), t4 = convert(t3) : f16})

// -----

func.func @conv(%x: tensor<1x2x5xi8>, %w: tensor<4x2x3xi8>, %fill: tensor<i8>) -> tensor<1x4x3xi32> {
  %y = tensor.conv(%x, %w, %fill, strides = [2], dilations = [1], pads = [[1, 1]]) : tensor<1x4x3xi32>
  func.return %y : tensor<1x4x3xi32>
}
// CHECK-LABEL: @conv
// CHECK-NEXT: %0 = tensor.generic(%x, extents = [5, 2], reads = [Access([1, 5])], write = Access([2, 1]),
// CHECK-NEXT: %1 = tensor.generic(%fill, extents = [2, 2], reads = [Access([0, 0])], write = Access([2, 1]),
// CHECK-NEXT: %2 = tensor.assemble(%0, %1, places = [Place([5, 2], Access([2, 1], offset = 2)), Place([2, 2], Access([12, 1]))])
// CHECK-NEXT: %3 = tensor.generic(%2, %w, extents = [3, 4, 3, 2],
// CHECK-SAME:   reads = [Access([4, 0, 2, 1]), Access([0, 6, 1, 3])], write = Access([4, 1, 0, 0]), combiner = "add",
// CHECK-SAME:   {t2 = convert(x0) : i32, t3 = convert(x1) : i32, t4 = multiply(t2, t3)})
// CHECK-NEXT: %4 = tensor.generic(%3, extents = [4, 3], reads = [Access([1, 4])], write = Access([3, 1]),
// CHECK-NEXT: %5 = tensor.reshape(%4) : tensor<1x4x3xi32>

// -----

func.func @known_indices_become_strides(%x: tensor<5x7xf32>, %columns: tensor<2xi64>) -> tensor<2xf32> {
  %rows = tensor.constant(values = Values(i64, [2], [1, -1])) : tensor<2xi64>
  %y = tensor.gather(%x, %rows, %columns) : tensor<2xf32>
  func.return %y : tensor<2xf32>
}
// CHECK-LABEL: @known_indices_become_strides
// CHECK-NEXT: tensor.generic(%columns, %x, extents = [2], reads = [Access([1]), Access([21], offset = 7, lookups = [Lookup(0, 1, 7)])],

// -----

func.func @empty(%x: tensor<2x0xf32>) -> (tensor<2xf32>, tensor<2x0xf32>) {
  %highest = tensor.reduce(%x, combiner = "maximum", axes = [1]) : tensor<2xf32>
  %powers = tensor.exp(%x) : tensor<2x0xf32>
  func.return %highest, %powers : tensor<2xf32>, tensor<2x0xf32>
}
// CHECK-LABEL: @empty
// CHECK-NEXT: %0 = tensor.generic(extents = [2], reads = [], write = Access([1]), body = Body() {t0 = -inf : f32})
// CHECK-NEXT: %1 = tensor.constant(values = Values(f32, [2, 0], []))
// CHECK-NEXT: func.return %0, %1
