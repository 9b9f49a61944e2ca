// RUN: twc-opt %s -p 'decompose,bufferize,run-in-stripes' | filecheck %s

// The reader takes neighbouring rows, so each stripe of the writer has one more, and the two stripes overlap.
builtin.module attributes {twc.target = #twc.target<"npu16">} {
  func.func @main(%x: tensor<65537xi32>) -> tensor<65536xi32> {
    %a = tensor.negate(%x) : tensor<65537xi32>
    %low = tensor.slice(%a, starts = [0], steps = [1]) : tensor<65536xi32>
    %high = tensor.slice(%a, starts = [1], steps = [1]) : tensor<65536xi32>
    %b = tensor.multiply(%low, %high) : tensor<65536xi32>
    func.return %b : tensor<65536xi32>
  }
}
// CHECK-LABEL: func.func @main
// CHECK-NEXT: [[FIRST:%.*]] = tile.alloc() : !tile.buffer<32769xi32>
// CHECK: func.call [[WRITER:@map[0-9_]+]]([[FIRST]], {{.*}}stripe = [1, 2]
// CHECK: func.call [[READER:@map[0-9_]+]]({{%.*}}, [[FIRST]])
// CHECK-NEXT: [[SECOND:%.*]] = tile.alloc() : !tile.buffer<32769xi32>
// CHECK-NEXT: tile.view({{%.*}}, offset = 32768) : !tile.buffer<32769xi32>
// CHECK-NEXT: func.call [[WRITER]]([[SECOND]], {{.*}}stripe = [2, 2]
// CHECK-NEXT: tile.view({{%.*}}, offset = 32768) : !tile.buffer<32768xi32>
// CHECK-NEXT: func.call [[READER]]({{%.*}}, [[SECOND]])
