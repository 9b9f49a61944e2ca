// RUN: twc-opt %s | twc-opt | filecheck %s
// RUN: twc-opt %s --print-op-generic | twc-opt | filecheck %s

builtin.module attributes {twc.target = #twc.target<"npu16">} {
  func.func @main() {
    // CHECK:      opcode.address(dst = r0, segment = constants, offset = 64)
    opcode.address(r0, constants, offset = 64)
    // CHECK-NEXT: opcode.dma(dst_address = 0, src_address = r0, run = 8, dst_space = scratchpad)
    opcode.dma(0, r0, run = 8, inner_count = 1, dst_space = scratchpad)
    // CHECK-NEXT: opcode.label(^top)
    opcode.label(^top)
    // CHECK-NEXT: opcode.load(dst = v0, src_address = 0, space = scratchpad, count = 2) : f32x64 checked
    opcode.load(v0, 0, space = scratchpad, count = 2) : f32x64 checked
    // CHECK-NEXT: opcode.fma(dst = v0, lhs = v0, rhs = -0.0, addend = -inf) : f32x64
    opcode.fma(v0, v0, -0.0, -inf) : f32x64
    // CHECK-NEXT: opcode.select(dst = r1, condition = true, if_true = nan, if_false = 1.0e-30) : f64
    opcode.select(r1, true, nan, 1.0e-30) : f64
    // CHECK-NEXT: opcode.saturate(dst = v4, src = v0, to = ui8) : f32x64
    opcode.saturate(to = ui8, v4, v0) : f32x64
    // CHECK-NEXT: opcode.store(dst_address = 64, src = v4, space = scratchpad) : ui8x64 spill
    opcode.store(64, v4, space = scratchpad) : ui8x64 spill
    // CHECK-NEXT: opcode.jump_compare(comparison = less, lhs = r0, rhs = 10, ^top)
    opcode.jump_compare(less, r0, 10, ^top)
    // CHECK-NEXT: opcode.call(@"a kernel", arguments = 1) attributes {twc.kernel = #twc.literal<KernelInfo(macs = 3)>}
    opcode.call(@"a kernel", 1) attributes {twc.kernel = #twc.literal<KernelInfo(macs = 3)>}
    // CHECK-NEXT: opcode.halt()
    opcode.halt(0)
    func.return
  }
  func.func private @"a kernel"() {
    // CHECK:      opcode.parameter(dst = t0)
    opcode.parameter(t0)
    // CHECK-NEXT: opcode.invoke(@other, t0, -5)
    opcode.invoke(@other, t0, -5)
    func.return
  }
  func.func private @other() {
    opcode.parameter(t0)
    opcode.parameter(t1)
    func.return
  }
  // CHECK: opcode.data(offset = 64, values = Values(f32, [2], [1.0, -inf]))
  opcode.data(offset = 64, values = Values(f32, [2], [1.0, -inf]))
}
