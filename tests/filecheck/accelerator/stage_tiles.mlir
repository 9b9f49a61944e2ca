// RUN: twc-opt %s --split-input-file -p 'decompose,fuse-elementwise,fuse-loops,bufferize,stage-tiles' | filecheck %s

// A product and its epilogue: prefetch, slices that take turns on the two units, then the store.
builtin.module attributes {twc.target = #twc.target<"npu16">} {
  func.func @main(%a: tensor<512x128xi8>, %b: tensor<128x64xi8>) -> tensor<512x64xi32> {
    %p = tensor.matmul(%a, %b) : tensor<512x64xi32>
    %n = tensor.negate(%p) : tensor<512x64xi32>
    func.return %n : tensor<512x64xi32>
  }
}
// CHECK-LABEL: func.func private @product0
// CHECK-NEXT: scalar.constant
// CHECK: tile.for({{.*}}, parallel = true)
// CHECK-NEXT: [[A:%.*]] = tile.alloc() : !tile.buffer<2x{{[0-9]+}}xi8, scratchpad>
// CHECK-NEXT: {{%.*}} = tile.alloc() : !tile.buffer<{{1x8192|2x4096|4x2048}}xi8, scratchpad>
// CHECK-NEXT: [[SUMS:%.*]] = tile.alloc() : !tile.buffer<2x{{[0-9]+}}xi32, accumulator>
// CHECK-NEXT: [[OUT:%.*]] = tile.alloc() : !tile.buffer<2x{{[0-9]+}}xi32, scratchpad>
// CHECK: tile.for
// CHECK: [[NEXT:%.*]] = tile.view([[A]],
// CHECK: tile.copy([[NEXT]],
// CHECK: tile.for
// CHECK: [[PART:%.*]] = tile.view([[SUMS]],
// CHECK: tile.matmul([[PART]],
// CHECK: [[RESULT:%.*]] = tile.view([[OUT]],
// CHECK: [[EARLIER:%.*]] = tile.view([[SUMS]],
// CHECK: tile.compute([[RESULT]], [[EARLIER]], body = Body(x0: i32) {t1 = negate(x0)})
// CHECK: [[DONE:%.*]] = tile.view([[OUT]],
// CHECK: tile.copy({{%.*}}, [[DONE]])
// CHECK: matrix_macs = {{\[\[}}"int8", 4194304]]{{.*}} of 512x64x128, {{.*}}matrix | vector

// -----

// A type that the matrix unit lacks runs on the vector unit.
builtin.module attributes {twc.target = #twc.target<"npu16">} {
  func.func @main(%a: tensor<8x16xi32>, %b: tensor<16x32xi32>) -> tensor<8x32xi32> {
    %p = tensor.matmul(%a, %b) : tensor<8x32xi32>
    func.return %p : tensor<8x32xi32>
  }
}
// CHECK-LABEL: func.func private @product0
// CHECK-NOT: accumulator
// CHECK: tile.compute({{.*}}, combiner = "add"
// CHECK-NOT: matrix_macs

// -----

// A row that is longer than the scratchpad is summed a step at a time.
builtin.module attributes {twc.target = #twc.target<"npu16">} {
  func.func @main(%x: tensor<2x100003xf32>) -> tensor<2xf32> {
    %s = tensor.reduce(%x, combiner = "add", axes = [1]) : tensor<2xf32>
    func.return %s : tensor<2xf32>
  }
}
// CHECK-LABEL: func.func private
// CHECK: [[ZERO:%.*]] = scalar.constant(value = 0{{(.0)?}}) : f32
// CHECK: tile.compute({{%.*}}, [[ZERO]], body = Body(x0: f32) {})
// CHECK: tile.compute({{.*}}, combiner = "add", accumulate = true

// -----

// A lookup in a large table checks each index and copies its row.
builtin.module attributes {twc.target = #twc.target<"npu16">} {
  func.func @main(%table: tensor<30000x64xf32>, %rows: tensor<4xi64>) -> tensor<4x64xf32> {
    %y = tensor.gather(%table, %rows) : tensor<4x64xf32>
    func.return %y : tensor<4x64xf32>
  }
}
// CHECK-LABEL: func.func private
// CHECK: [[INDEX:%.*]] = tile.load(
// CHECK: [[ROW:%.*]] = scalar.check_index([[INDEX]],
// CHECK: [[SOURCE:%.*]] = tile.view({{.*}}[[ROW]]
// CHECK: tile.copy({{%.*}}, [[SOURCE]])
// CHECK-NOT: lookups

// -----

// A machine without a scratchpad is left to tile-loops.
builtin.module attributes {twc.target = #twc.target<"simd8">} {
  func.func @main(%x: tensor<64xf32>) -> tensor<64xf32> {
    %y = tensor.negate(%x) : tensor<64xf32>
    func.return %y : tensor<64xf32>
  }
}
// CHECK-LABEL: func.func private
// CHECK-NEXT: tile.nest
