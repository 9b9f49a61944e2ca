// RUN: twc-opt %s --split-input-file -p 'set-target{target=simd8},tile-to-scalar' | filecheck %s

// Whole groups of registers in a loop, then the rest as one narrower value. One core does the writing.
func.func private @rest(%out: !tile.buffer<133xf32>, %x: !tile.buffer<133xf32>) {
  tile.compute(%out, %x, body = Body(x0: f32) {t1 = abs(x0)})
  func.return
}
// CHECK-LABEL: @rest
// CHECK: scalar.parallel
// CHECK: scalar.for({{.*}} step = 32)
// CHECK: scalar.abs({{.*}}) : vector<32xf32>
// CHECK: scalar.yield
// CHECK: scalar.abs({{.*}}) : vector<5xf32>

// -----

// A row's sum is kept in lanes and reduced across them once.
func.func private @rows(%out: !tile.buffer<2x64xf32, [1, 0]>, %x: !tile.buffer<2x64xf32>) {
  tile.compute(%out, %x, combiner = "add", body = Body(x0: f32) {})
  func.return
}
// CHECK-LABEL: @rows
// CHECK: [[SUM:%.*]] = scalar.for({{.*}} step = 32) : vector<32xf32>
// CHECK: scalar.reduce([[SUM]], combiner = "add") : f32

// -----

// A product carries one SIMD value per row of its block, and broadcasts the lhs.
func.func private @product(%out: !tile.buffer<2x16xf32>, %a: !tile.buffer<2x7xf32>, %b: !tile.buffer<7x16xf32>) {
  %no = scalar.constant(value = false) : i1
  tile.matmul(%out, %a, %b, %no)
  func.return
}
// CHECK-LABEL: @product
// CHECK: scalar.for({{.*}} vector<16xf32>, vector<16xf32>
// CHECK: [[RIGHT:%.*]] = scalar.load({{.*}}) : vector<16xf32>
// CHECK: [[LEFT:%.*]] = scalar.load({{.*}}) : f32
// CHECK-NEXT: scalar.fma([[RIGHT]], [[LEFT]],
// CHECK: scalar.fma([[RIGHT]],
