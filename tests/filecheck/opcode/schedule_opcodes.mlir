// RUN: twc-opt %s --split-input-file -p schedule-opcodes | filecheck %s

// Two chains take turns. The second load passes the first store because their bytes are known to differ.
// CHECK-LABEL: @interleaved
// CHECK-NEXT:    opcode.argument(dst = t0)
// CHECK-NEXT:    opcode.load(dst = t1,
// CHECK-NEXT:    opcode.load(dst = t3,
// CHECK-NEXT:    opcode.abs(dst = t2,
// CHECK-NEXT:    opcode.abs(dst = t4,
// CHECK-NEXT:    opcode.store(dst_address = t0, src = t2,
// CHECK-NEXT:    opcode.store(dst_address = t0, src = t4,
builtin.module attributes {twc.target = #twc.target<"npu16">} {
  func.func @interleaved() {
    opcode.argument(t0)
    opcode.load(t1, t0, 0, scratchpad) : f32x64
    opcode.abs(t2, t1) : f32x64
    opcode.store(t0, t2, 0, scratchpad) : f32x64
    opcode.load(t3, t0, 256, scratchpad) : f32x64
    opcode.abs(t4, t3) : f32x64
    opcode.store(t0, t4, 256, scratchpad) : f32x64
    func.return
  }
}

// -----

// CHECK-LABEL: @may_overlap
// CHECK-NEXT:    opcode.argument(dst = t0)
// CHECK-NEXT:    opcode.load(dst = t1,
// CHECK-NEXT:    opcode.load(dst = t3, src_address = 0, space = accumulator)
// CHECK-NEXT:    opcode.store(dst_address = t0, src = t1,
// CHECK-NEXT:    opcode.load(dst = t2, src_address = 4096,
builtin.module attributes {twc.target = #twc.target<"npu16">} {
  func.func @may_overlap() {
    opcode.argument(t0)
    opcode.load(t1, t0, 0, scratchpad) : f32x16
    opcode.store(t0, t1, 64, scratchpad) : f32x16
    opcode.load(t2, 4096, 0, scratchpad) : f32x16
    opcode.load(t3, 0, 0, accumulator) : f32x16
    func.return
  }
}

// -----

// CHECK-LABEL: @no_registers_to_spare
// CHECK-NEXT:    opcode.load(dst = t1,
// CHECK-NEXT:    opcode.store(dst_address = 0, src = t1,
// CHECK-NEXT:    opcode.load(dst = t2,
builtin.module attributes {twc.target = #twc.target<"npu16", vector.registers = 8>} {
  func.func @no_registers_to_spare() {
    opcode.load(t1, 0, 0, accumulator) : f32x80
    opcode.store(0, t1, 0, scratchpad) : f32x80
    opcode.load(t2, 320, 0, accumulator) : f32x80
    opcode.store(320, t2, 0, scratchpad) : f32x80
    func.return
  }
}
