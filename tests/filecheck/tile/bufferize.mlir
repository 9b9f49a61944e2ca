// RUN: twc-opt %s --split-input-file -p decompose,bufferize | filecheck %s

// Equal computations share a kernel, and the last writes straight into the output.
func.func @main(%x: tensor<4x6xf32>) -> tensor<4x6xf32> {
  %a = tensor.exp(%x) : tensor<4x6xf32>
  %b = tensor.exp(%a) : tensor<4x6xf32>
  func.return %b : tensor<4x6xf32>
}
// CHECK: func.func private @map0(
// CHECK-NEXT: tile.nest(loops = [24]) {
// CHECK: tile.compute({{.*}} {t1 = exp(x0)})
// CHECK-NOT: func.func private
// CHECK: func.func @main([[X:%.*]]: !tile.buffer<4x6xf32>, [[OUT:%.*]]: !tile.buffer<4x6xf32>)
// CHECK-NEXT: [[A:%.*]] = tile.alloc() : !tile.buffer<4x6xf32>
// CHECK-NEXT: func.call @map0([[A]], [[X]])
// CHECK-NEXT: func.call @map0([[OUT]], [[A]])
// CHECK-NEXT: func.return

// -----

// The pieces of a concatenation are computed in their places.
func.func @main(%x: tensor<4x6xf32>) -> tensor<4x12xf32> {
  %a = tensor.exp(%x) : tensor<4x6xf32>
  %b = tensor.abs(%x) : tensor<4x6xf32>
  %c = tensor.concat(%a, %b, axis = 1) : tensor<4x12xf32>
  func.return %c : tensor<4x12xf32>
}
// CHECK: tile.view({{%.*}}) : !tile.buffer<4x6xf32, [12, 1]>
// CHECK: tile.view({{%.*}}, offset = 6) : !tile.buffer<4x6xf32, [12, 1]>
// CHECK: func.func @main([[X:%.*]]: !tile.buffer<4x6xf32>, [[OUT:%.*]]: !tile.buffer<4x12xf32>)
// CHECK-NEXT: func.call @map0([[OUT]], [[X]])
// CHECK-NEXT: func.call @map1([[OUT]], [[X]])
// CHECK-NEXT: func.return

// -----

// A result never aliases an input.
func.func @main(%x: tensor<8xi32>) -> tensor<8xi32> {
  func.return %x : tensor<8xi32>
}
// CHECK: tile.compute({{.*}} body = Body(x0: i32) {})
// CHECK: func.func @main([[X:%.*]]: !tile.buffer<8xi32>, [[OUT:%.*]]: !tile.buffer<8xi32>)
// CHECK-NEXT: func.call @map0([[OUT]], [[X]])

// -----

// A scatter writes over a tensor that only earlier kernels have read.
func.func @main(%x: tensor<8xf32>, %ids: tensor<8xi64>) -> tensor<8xf32> {
  %a = tensor.exp(%x) : tensor<8xf32>
  %b = tensor.abs(%a) : tensor<8xf32>
  %c = tensor.scatter(%a, %b, %ids) : tensor<8xf32>
  %d = tensor.exp(%c) : tensor<8xf32>
  func.return %d : tensor<8xf32>
}
// CHECK: func.func @main([[X:%.*]]: !tile.buffer<8xf32>, [[IDS:%.*]]: !tile.buffer<8xi64>, [[OUT:%.*]]: !tile.buffer<8xf32>)
// CHECK-NEXT: [[A:%.*]] = tile.alloc()
// CHECK-NEXT: func.call @map0([[A]], [[X]])
// CHECK-NEXT: [[B:%.*]] = tile.alloc()
// CHECK-NEXT: func.call @map1([[B]], [[A]])
// CHECK-NEXT: func.call @{{.*}}([[A]], [[IDS]], [[B]])
// CHECK-NEXT: func.call @map0([[OUT]], [[A]])
