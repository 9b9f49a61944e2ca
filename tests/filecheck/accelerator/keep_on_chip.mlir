// RUN: twc-opt %s --split-input-file -p 'decompose,bufferize,keep-on-chip,stage-tiles,pack-constants,note-buffers' | filecheck %s

// The kernel in the middle reads and writes the scratchpad in place, so it copies nothing.
builtin.module attributes {twc.target = #twc.target<"npu16">} {
  func.func @main(%x: tensor<4096xi32>) -> tensor<4096xi32> {
    %a = tensor.negate(%x) : tensor<4096xi32>
    %b = tensor.multiply(%a, %a) : tensor<4096xi32>
    %c = tensor.add(%b, %x) : tensor<4096xi32>
    func.return %c : tensor<4096xi32>
  }
}
// CHECK-LABEL: func.func private @map1
// CHECK-SAME: !tile.buffer<4096xi32, scratchpad>, {{.*}}!tile.buffer<4096xi32, scratchpad>
// CHECK-NOT: tile.{{copy|alloc}}
// CHECK: func.return
// CHECK-LABEL: func.func @main
// CHECK-NEXT: [[A:%.*]] = tile.alloc(address = 237568) : !tile.buffer<4096xi32, scratchpad>
// CHECK-NEXT: func.call @map0([[A]], {{.*}}["buffer0", "scratchpad", 16384, true], ["input0", "main", 16384, false]
// CHECK-NEXT: [[B:%.*]] = tile.alloc(address = 221184) : !tile.buffer<4096xi32, scratchpad>
// CHECK-NEXT: func.call @map1([[B]], [[A]])

// -----

// What does not fit stays in main memory.
builtin.module attributes {twc.target = #twc.target<"npu16">} {
  func.func @main(%x: tensor<100000xi32>) -> tensor<100000xi32> {
    %a = tensor.negate(%x) : tensor<100000xi32>
    %b = tensor.multiply(%a, %a) : tensor<100000xi32>
    func.return %b : tensor<100000xi32>
  }
}
// CHECK-LABEL: func.func @main
// CHECK-NEXT: tile.alloc() : !tile.buffer<100000xi32>
// CHECK-NEXT: ["buffer0", "main", 400000, true]
