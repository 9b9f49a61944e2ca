// RUN: twc-opt %s --split-input-file -p 'set-target{target=npu16},tile-to-scalar' | filecheck %s

// An in-order vector unit gets several rows at once, which share the load of the bias.
func.func private @rows() {
  %x = tile.alloc(address = 0) : !tile.buffer<32x16xf32, scratchpad>
  %bias = tile.alloc(address = 2048) : !tile.buffer<16xf32, scratchpad>
  %each = tile.view(%bias) : !tile.buffer<32x16xf32, [0, 1], scratchpad>
  tile.compute(%x, %x, %each, body = Body(x0: f32, x1: f32) {t2 = add(x0, x1)})
  func.return
}
// CHECK-LABEL: @rows
// CHECK: [[BIAS:%.*]] = scalar.load({{.*}}) : vector<16xf32>
// CHECK: scalar.for
// CHECK: scalar.add({{%.*}}, [[BIAS]])
// CHECK-NEXT: scalar.add({{%.*}}, [[BIAS]])
// CHECK: scalar.store

// -----

// DMA fills, and copies to or from main memory. The vector unit copies on chip.
func.func private @copies(%x: !tile.buffer<16xf32>) {
  %a = tile.alloc(address = 0) : !tile.buffer<16xf32, scratchpad>
  %b = tile.alloc(address = 64) : !tile.buffer<16xf32, scratchpad>
  %one = scalar.constant(value = 1.0) : f32
  tile.fill(%a, %one)
  tile.copy(%b, %a)
  tile.copy(%x, %b)
  func.return
}
// CHECK-LABEL: @copies
// CHECK: scalar.dma_fill
// CHECK: scalar.load({{.*}}) : vector<16xf32>
// CHECK: scalar.store
// CHECK: scalar.dma(
