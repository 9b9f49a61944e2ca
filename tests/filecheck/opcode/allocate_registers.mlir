// RUN: twc-opt %s --split-input-file --verify-diagnostics -p allocate-registers | filecheck %s

// A result takes the group of an operand that dies, and a small group keeps out of the large ones' way.
// CHECK-LABEL: @groups
// CHECK-NEXT:    opcode.load(dst = v0, src_address = 0) : f32x32
// CHECK-NEXT:    opcode.less(dst = v15, lhs = v0, rhs = 0.0) : f32x32
// CHECK-NEXT:    opcode.negate(dst = v4, src = v0) : f32x32
// CHECK-NEXT:    opcode.select(dst = v4, condition = v15, if_true = v4, if_false = v0) : f32x32
builtin.module attributes {twc.target = #twc.target<"simd8">} {
  func.func @groups() {
    opcode.load(t0, 0) : f32x32
    opcode.less(t1, t0, 0.0) : f32x32
    opcode.negate(t2, t0) : f32x32
    opcode.select(t3, t1, t2, t0) : f32x32
    opcode.store(0, t3) : f32x32
    func.return
  }
}

// -----

// What a loop does not use waits in memory, beyond what the plan has there already.
// CHECK-LABEL: @spills_around_loop() attributes {twc.memory = #twc.literal<MemoryPlan(private = 256)>}
// CHECK-NEXT:    opcode.address(dst = r15, segment = private, offset = 128)
// CHECK-NEXT:    opcode.load(dst = v0, src_address = 0) : f32x32
// CHECK-NEXT:    opcode.load(dst = v4, src_address = 128) : f32x32
// CHECK-NEXT:    opcode.load_immediate(dst = r0, value = 0)
// CHECK-NEXT:    opcode.store(dst_address = r15, src = v0) : f32x32 spill
// CHECK-NEXT:    opcode.label(^loop)
// CHECK-NEXT:    opcode.load(dst = v0, src_address = r0) : f32x32
// CHECK-NEXT:    opcode.add(dst = v4, lhs = v4, rhs = v0) : f32x32
// CHECK-NEXT:    opcode.add(dst = r0, lhs = r0, rhs = 128)
// CHECK-NEXT:    opcode.jump_compare(comparison = less, lhs = r0, rhs = 1024, ^loop)
// CHECK-NEXT:    opcode.load(dst = v0, src_address = r15) : f32x32 spill
builtin.module attributes {twc.target = #twc.target<"simd8", vector.registers = 8>} {
  func.func @spills_around_loop() attributes {twc.memory = #twc.literal<MemoryPlan(private = 100)>} {
    opcode.load(t0, 0) : f32x32
    opcode.load(t1, 128) : f32x32
    opcode.load_immediate(t2, 0)
    opcode.label(^loop)
    opcode.load(t3, t2) : f32x32
    opcode.add(t1, t1, t3) : f32x32
    opcode.add(t2, t2, 128)
    opcode.jump_compare(less, t2, 1024, ^loop)
    opcode.multiply(t4, t0, t1) : f32x32
    opcode.store(0, t4) : f32x32
    func.return
  }
}

// -----

// A group that fills the whole file is saved and then overwritten. A timed target spills to its scratchpad.
// CHECK-LABEL: @whole_file
// CHECK-NEXT:    opcode.load(dst = v0, src_address = 0, space = scratchpad) : f32x128
// CHECK-NEXT:    opcode.store(dst_address = 0, src = v0, offset = 261632, space = scratchpad) : f32x128 spill
// CHECK-NEXT:    opcode.abs(dst = v0, src = v0) : f32x128
// CHECK-NEXT:    opcode.store(dst_address = 512, src = v0, space = scratchpad) : f32x128
// CHECK-NEXT:    opcode.load(dst = v0, src_address = 0, offset = 261632, space = scratchpad) : f32x128 spill
builtin.module attributes {twc.target = #twc.target<"npu16", vector.registers = 8>} {
  func.func @whole_file() {
    opcode.load(t0, 0, space = scratchpad) : f32x128
    opcode.abs(t1, t0) : f32x128
    opcode.store(512, t1, space = scratchpad) : f32x128
    opcode.store(1024, t0, space = scratchpad) : f32x128
    func.return
  }
}

// -----

// A call keeps no register, so an address is made again and a loaded value is saved.
// The eighth argument goes in the callee's frame.
// CHECK-LABEL: @calls
// CHECK-NEXT:    opcode.address(dst = r7, segment = private)
// CHECK-NEXT:    opcode.load(dst = r0, src_address = 0)
// CHECK-NEXT:    opcode.store(dst_address = r7, src = 7)
// CHECK-NEXT:    opcode.store(dst_address = r7, src = r0, offset = 8) spill
// CHECK-NEXT:    opcode.move(dst = r1, src = r0)
// CHECK-NEXT:    opcode.address(dst = r0, segment = constants)
// CHECK-NEXT:    opcode.load_immediate(dst = r2, value = 2)
// CHECK:         opcode.call(@kernel, arguments = 7)
// CHECK-NEXT:    opcode.address(dst = r7, segment = private)
// CHECK-NEXT:    opcode.address(dst = r0, segment = constants)
// CHECK-NEXT:    opcode.load(dst = r1, src_address = r7, offset = 8) spill
// CHECK-NEXT:    opcode.add(dst = r0, lhs = r0, rhs = r1)
// CHECK-LABEL: private @kernel
// CHECK-NEXT:    opcode.address(dst = r7, segment = private)
// CHECK-NEXT:    opcode.load(dst = r0, src_address = r7) spill
// CHECK-NEXT:    opcode.store(dst_address = r6, src = r0)
builtin.module attributes {twc.target = #twc.target<"simd8", scalar.registers = 8>} {
  func.func @calls() {
    opcode.address(t0, constants)
    opcode.load(t1, 0)
    opcode.invoke(@kernel, t0, t1, 2, 3, 4, 5, 6, 7)
    opcode.add(t2, t0, t1)
    func.return
  }
  func.func private @kernel() {
    opcode.parameter(t0)
    opcode.parameter(t1)
    opcode.parameter(t2)
    opcode.parameter(t3)
    opcode.parameter(t4)
    opcode.parameter(t5)
    opcode.parameter(t6)
    opcode.parameter(t7)
    opcode.store(t6, t7)
    func.return
  }
}

// -----

// CHECK: vector.registers = 8 is too small for the operands of Add.f32x40: make it at least 10
builtin.module attributes {twc.target = #twc.target<"simd8", vector.registers = 8>} {
  func.func @main() {
    opcode.load(t0, 0) : f32x40
    opcode.load(t1, 160) : f32x40
    opcode.add(t2, t0, t1) : f32x40
    func.return
  }
}

// -----

// CHECK: scratchpad.bytes = 1024 has no room for 512 bytes of spilled registers: make it at least 1536
builtin.module attributes {twc.target = #twc.target<"npu16", vector.registers = 8, scratchpad.bytes = 1024>} {
  func.func @main() attributes {twc.memory = #twc.literal<MemoryPlan(scratchpad = 1024)>} {
    opcode.load(t0, 0, space = scratchpad) : f32x128
    opcode.abs(t1, t0) : f32x128
    opcode.store(512, t0, space = scratchpad) : f32x128
    func.return
  }
}

// -----

// CHECK: t1 may be read before it is written
func.func @main() {
  opcode.argument(t0)
  opcode.jump_if(t0, ^end)
  opcode.load_immediate(t1, 1)
  opcode.label(^end)
  opcode.halt(t1)
  func.return
}

// -----

// A frame lies beyond those of all that it calls, even through a function that is on registers already.
// CHECK-LABEL: @outer
// CHECK:         opcode.store(dst_address = r{{[0-9]+}}, src = r0, offset = 8) spill
// CHECK-LABEL: private @inner
// CHECK:         opcode.store(dst_address = r{{[0-9]+}}, src = r0) spill
builtin.module attributes {twc.target = #twc.target<"simd8">} {
  func.func @outer() {
    opcode.load(t0, 0)
    opcode.invoke(@between)
    opcode.halt(t0)
    func.return
  }
  func.func private @between() {
    opcode.call(@inner)
    func.return
  }
  func.func private @inner() {
    opcode.load(t0, 8)
    opcode.invoke(@leaf)
    opcode.store(16, t0)
    func.return
  }
  func.func private @leaf() {
    func.return
  }
}
