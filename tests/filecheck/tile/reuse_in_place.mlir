// RUN: twc-opt %s --split-input-file -p decompose,bufferize,reuse-in-place | filecheck %s

func.func @main(%x: tensor<8x8xf32>) -> tensor<8x8xf32> {
  %a = tensor.exp(%x) : tensor<8x8xf32>
  %b = tensor.abs(%a) : tensor<8x8xf32>
  %c = tensor.sqrt(%b) : tensor<8x8xf32>
  func.return %c : tensor<8x8xf32>
}
// CHECK: func.func @main([[X:%.*]]: !tile.buffer<8x8xf32>, [[OUT:%.*]]: !tile.buffer<8x8xf32>)
// CHECK-NEXT: [[A:%.*]] = tile.alloc()
// CHECK-NEXT: func.call @map0([[A]], [[X]])
// CHECK-NEXT: func.call @map1([[A]], [[A]])
// CHECK-NEXT: func.call @map2([[OUT]], [[A]])

// -----

// t + t.T would overwrite elements that it has yet to read.
func.func @main(%x: tensor<8x8xf32>) -> tensor<8x8xf32> {
  %a = tensor.exp(%x) : tensor<8x8xf32>
  %t = tensor.transpose(%a, permutation = [1, 0]) : tensor<8x8xf32>
  %b = tensor.add(%a, %t) : tensor<8x8xf32>
  %c = tensor.sqrt(%b) : tensor<8x8xf32>
  func.return %c : tensor<8x8xf32>
}
// CHECK: func.func @main
// CHECK-NEXT: [[A:%.*]] = tile.alloc()
// CHECK-NEXT: func.call @map0([[A]],
// CHECK-NEXT: [[B:%.*]] = tile.alloc()
// CHECK-NEXT: func.call @map1([[B]], [[A]])
