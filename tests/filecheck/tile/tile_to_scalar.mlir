// RUN: twc-opt %s --split-input-file -p 'set-target{target=simd8},tile-to-scalar' | filecheck %s

// Whole groups of registers in a loop, then the rest as one narrower value. One core does the writing.
func.func private @rest(%out: !tile.buffer<133xf32>, %x: !tile.buffer<133xf32>) {
  tile.compute(%out, %x, body = Body(x0: f32) {t1 = abs(x0)})
  func.return
}
// CHECK-LABEL: @rest
// CHECK: [[TRIPS:%.*]] = scalar.constant(value = 4)
// CHECK: scalar.parallel
// CHECK: scalar.for({{%.*}}, [[TRIPS]],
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
// CHECK: [[SUM:%.*]] = scalar.for({{.*}}) : vector<32xf32>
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

// -----

// A length that is known only at run time masks the accesses at its edge, where the idle lanes divide by 1.
func.func private @masked(%x: !tile.buffer<64xi32>, %n: i64) {
  %part = tile.view(%x, %n) : !tile.buffer<?xi32, [1]>
  tile.compute(%part, %part, %part, body = Body(x0: i32, x1: i32) {t2 = divide(x0, x1)})
  func.return
}
// CHECK-LABEL: @masked
// CHECK: scalar.divide({{.*}}) : vector<32xi32>
// CHECK: [[X:%.*]] = scalar.load({{.*}} masked = true) : vector<8xi32>
// CHECK: [[DIVISOR:%.*]] = scalar.select({{%.*}}, [[X]],
// CHECK: scalar.divide([[X]], [[DIVISOR]])
// CHECK: scalar.store({{.*}} masked = true)

// -----

// Beside a parallel loop, every core loads, all wait until the others have, and one core writes.
func.func private @cores(%x: !tile.buffer<1xi64>, %y: !tile.buffer<1xi64>) {
  %zero = scalar.constant(value = 0) : i64
  %count = tile.load(%x) : i64
  tile.fill(%x, %zero)
  tile.for(%zero, %count, parallel = true) (%i: i64) {
    %element = tile.view(%y, %i, steps = [1]) : !tile.buffer<1xi64>
    tile.fill(%element, %i)
  }
  func.return
}
// CHECK-LABEL: @cores
// CHECK: [[COUNT:%.*]] = scalar.load
// CHECK-NEXT: scalar.parallel({{%.*}}, [[ONE:%.*]]) :
// CHECK-NEXT: scalar.yield
// CHECK: scalar.parallel({{%.*}}, [[ONE]]) :
// CHECK-NEXT: scalar.store
// CHECK: scalar.parallel({{%.*}}, [[COUNT]]) :
