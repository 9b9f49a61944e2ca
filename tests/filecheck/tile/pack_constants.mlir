// RUN: twc-opt %s -p pack-constants | filecheck %s

func.func private @kernel(%out: !tile.buffer<2x2xi32>, %weights: !tile.buffer<2x3xi32>) attributes {tile.constants = #twc.literal<[1]>} {
  %packed = tile.pack(%weights, tiles = [2, 2]) : !tile.buffer<1x2x2x2xi32>
  %second = tile.view(%packed, offset = 4) : !tile.buffer<2x2xi32>
  tile.copy(%out, %second)
  func.return
}
// CHECK: func.func private @kernel(%out: !tile.buffer<2x2xi32>, [[PACKED:%.*]]: !tile.buffer<1x2x2x2xi32>) {
// CHECK-NEXT: tile.view([[PACKED]], offset = 4)

func.func @main(%out: !tile.buffer<2x2xi32>) {
  %weights = tile.constant(values = Values(i32, [2, 3], [1, 2, 3, 4, 5, 6])) : !tile.buffer<2x3xi32>
  func.call @kernel(%out, %weights) : (!tile.buffer<2x2xi32>, !tile.buffer<2x3xi32>) -> ()
  func.return
}
// CHECK: func.func @main
// CHECK-NEXT: [[VALUES:%.*]] = tile.constant(values = Values(i32, [1, 2, 2, 2], [1, 2, 4, 5, 3, 0, 6, 0]))
// CHECK-NEXT: func.call @kernel(%out, [[VALUES]])
