// RUN: twc-opt %s --split-input-file --verify-diagnostics | filecheck %s

// CHECK: opcode.add: dst needs r16, and the target has 16 such registers
builtin.module attributes {twc.target = #twc.target<"simd8">} {
  func.func @main() {
    opcode.add(r16, 1, 2)
    func.return
  }
}

// -----

// CHECK: opcode.iota: dst needs v16, and the target has 16 such registers
builtin.module attributes {twc.target = #twc.target<"simd8">} {
  func.func @main() {
    opcode.iota(v13) : i32x32
    func.return
  }
}

// -----

// CHECK: opcode.iota: its lanes need more than 8 registers
builtin.module attributes {twc.target = #twc.target<"simd8">} {
  func.func @main() {
    opcode.iota(v0) : i32x65
    func.return
  }
}

// -----

// CHECK: opcode.iota: the target has no vector unit
builtin.module attributes {twc.target = #twc.target<"scalar">} {
  func.func @main() {
    opcode.iota(v0) : i32x4
    func.return
  }
}

// -----

// CHECK: opcode.load_weights: the target has no matrix unit
builtin.module attributes {twc.target = #twc.target<"simd8">} {
  func.func @main() {
    opcode.load_weights(0, 4, 4, 4, 1) : i8
    func.return
  }
}

// -----

// CHECK: opcode.load: the vector unit reaches only the scratchpad and the accumulators
builtin.module attributes {twc.target = #twc.target<"npu16">} {
  func.func @main() {
    opcode.load(v0, 0) : f32x16
    func.return
  }
}

// -----

// CHECK: opcode.sqrt: it is not defined on i64
builtin.module attributes {twc.target = #twc.target<"simd8">} {
  func.func @main() {
    opcode.sqrt(r0, 4)
    func.return
  }
}

// -----

// CHECK: opcode.add: 128 is not a value of type i8
builtin.module attributes {twc.target = #twc.target<"simd8">} {
  func.func @main() {
    opcode.add(r0, 1, 128) : i8
    func.return
  }
}

// -----

// CHECK: opcode.jump: there is no label ^nowhere in this function
builtin.module attributes {twc.target = #twc.target<"simd8">} {
  func.func @main() {
    opcode.jump(^nowhere)
    func.return
  }
}

// -----

// CHECK: opcode.label: ^top is defined twice
builtin.module attributes {twc.target = #twc.target<"simd8">} {
  func.func @main() {
    opcode.label(^top)
    opcode.label(^top)
    func.return
  }
}

// -----

// CHECK: opcode.call: there is no private function @main
builtin.module attributes {twc.target = #twc.target<"simd8">} {
  func.func @main() {
    opcode.call(@main)
    func.return
  }
}

// -----

// CHECK: @k calls itself, and twc has no recursion
builtin.module attributes {twc.target = #twc.target<"simd8">} {
  func.func @main() {
    opcode.call(@k)
    func.return
  }
  func.func private @k() {
    opcode.call(@k)
    func.return
  }
}

// -----

// CHECK: opcode.invoke: @k takes 1 arguments, not 0
builtin.module attributes {twc.target = #twc.target<"simd8">} {
  func.func @main() {
    opcode.invoke(@k)
    func.return
  }
  func.func private @k() {
    opcode.parameter(t0)
    func.return
  }
}

// -----

// CHECK: opcode.invoke: an argument cannot be 0.5
builtin.module attributes {twc.target = #twc.target<"simd8">} {
  func.func @main() {
    opcode.invoke(@k, 0.5)
    func.return
  }
  func.func private @k() {
    opcode.parameter(t0)
    func.return
  }
}

// -----

// CHECK: opcode.parameter: belongs at the start of a private function
builtin.module attributes {twc.target = #twc.target<"simd8">} {
  func.func @main() {
    opcode.parameter(t0)
    func.return
  }
}

// -----

// CHECK: opcode.parameter: its dst must be a temporary
builtin.module attributes {twc.target = #twc.target<"simd8">} {
  func.func @main() {
    opcode.halt()
    func.return
  }
  func.func private @k() {
    opcode.parameter(r0)
    func.return
  }
}

// -----

// CHECK: opcode.return: the entry function has no caller
builtin.module attributes {twc.target = #twc.target<"simd8">} {
  func.func @main() {
    opcode.return()
    func.return
  }
}

// -----

// CHECK: opcode.move: a function cannot mix registers and temporaries
builtin.module attributes {twc.target = #twc.target<"simd8">} {
  func.func @main() {
    opcode.move(t0, r0)
    func.return
  }
}

// -----

// CHECK: opcode.halt: nothing writes t0
builtin.module attributes {twc.target = #twc.target<"simd8">} {
  func.func @main() {
    opcode.halt(t0)
    func.return
  }
}

// -----

// CHECK: opcode.negate: t0 is i32x8, and src is f32x8
builtin.module attributes {twc.target = #twc.target<"simd8">} {
  func.func @main() {
    opcode.iota(t0) : i32x8
    opcode.negate(t1, t0) : f32x8
    func.return
  }
}

// -----

// CHECK: opcode.load_immediate: t0 is i64, and dst is f32
builtin.module attributes {twc.target = #twc.target<"simd8">} {
  func.func @main() {
    opcode.load_immediate(t0, 1)
    opcode.load_immediate(t0, 1.0) : f32
    func.return
  }
}

// -----

// CHECK: scalar.constant: cannot stand among opcodes
builtin.module attributes {twc.target = #twc.target<"simd8">} {
  func.func @main() {
    opcode.barrier()
    %0 = scalar.constant(value = 1) : i64
    func.return
  }
}

// -----

// CHECK: func.func: a function of opcodes has no arguments or results
builtin.module attributes {twc.target = #twc.target<"simd8">} {
  func.func @main() {
    opcode.halt()
    func.return
  }
  func.func private @k(%x: i64) {
    opcode.barrier()
    func.return
  }
}

// -----

// CHECK: opcode.halt: belongs directly in a function
builtin.module attributes {twc.target = #twc.target<"simd8">} {
  func.func @main() {
    func.return
  }
  opcode.halt()
}

// -----

// CHECK: opcode.halt: holds another op's instruction
builtin.module attributes {twc.target = #twc.target<"simd8">} {
  func.func @main() {
    "opcode.halt"() <{instruction = #opcode.instruction<Barrier()>}> : () -> ()
    func.return
  }
}

// -----

// CHECK: opcode.data: belongs directly in the module
builtin.module attributes {twc.target = #twc.target<"simd8">} {
  func.func @main() {
    opcode.data(offset = 0, values = Values(i8, [1], [1]))
    func.return
  }
}

// -----

// CHECK: opcode.data: its offset must be a multiple of 64
builtin.module attributes {twc.target = #twc.target<"simd8">} {
  func.func @main() {
    func.return
  }
  opcode.data(offset = 8, values = Values(i8, [1], [1]))
}

// -----

// CHECK: opcode.data: overlaps the data at offset 0
builtin.module attributes {twc.target = #twc.target<"simd8">} {
  func.func @main() {
    func.return
  }
  opcode.data(offset = 0, values = Values(i8, [1], [1]))
  opcode.data(offset = 0, values = Values(i8, [1], [2]))
}

// -----

// CHECK: opcode.custom: no opcode.define gives @twice for i64
builtin.module attributes {twc.target = #twc.target<"simd8">} {
  func.func @main() {
    opcode.custom(@twice, r0, 1)
    func.return
  }
}

// -----

// CHECK: opcode.custom: @twice takes a destination and 1 sources
builtin.module attributes {twc.target = #twc.target<"simd8">} {
  func.func @main() {
    opcode.custom(@twice, r0)
    func.return
  }
  opcode.define(definition = Definition("twice", "scalar", [i64], [Step("add", [0, 0], i64)]))
}

// -----

// CHECK: opcode.custom: the target has no [instructions.twice]
builtin.module attributes {twc.target = #twc.target<"simd8">} {
  func.func @main() {
    opcode.custom(@twice, r0, 1)
    func.return
  }
  opcode.define(definition = Definition("twice", "scalar", [i64], [Step("add", [0, 0], i64)]))
}

// -----

// CHECK: opcode.define: belongs directly in the module
builtin.module attributes {twc.target = #twc.target<"simd8">} {
  func.func @main() {
    opcode.define(definition = Definition("twice", "scalar", [i64], [Step("add", [0, 0], i64)]))
    func.return
  }
}

// -----

// CHECK: opcode.define: a step can use only the values before it
builtin.module attributes {twc.target = #twc.target<"simd8">} {
  func.func @main() {
    func.return
  }
  opcode.define(definition = Definition("twice", "scalar", [i64], [Step("add", [0, 1], i64)]))
}

// -----

// CHECK: opcode.define: 'add' with these operands and values is no step that gives f32
builtin.module attributes {twc.target = #twc.target<"simd8">} {
  func.func @main() {
    func.return
  }
  opcode.define(definition = Definition("twice", "scalar", [i64], [Step("add", [0, 0], f32)]))
}

// -----

// CHECK: scalar.instruction: takes (i32, i32)
func.func private @k(%a: i32, %b: f32) {
  %0 = scalar.instruction(%a, %b, definition = Definition("sum", "vector", [i32, i32], [Step("add", [0, 1], i32)])) : i32
  func.return
}

// -----

// CHECK: scalar.instruction: its SIMD operands must have the same number of lanes
func.func private @k(%a: vector<4xi32>, %b: vector<8xi32>) {
  %0 = scalar.instruction(%a, %b, definition = Definition("sum", "vector", [i32, i32], [Step("add", [0, 1], i32)])) : vector<8xi32>
  func.return
}

// -----

// CHECK: scalar.instruction: gives i32, not f32
func.func private @k(%a: i32, %b: i32) {
  %0 = scalar.instruction(%a, %b, definition = Definition("sum", "vector", [i32, i32], [Step("add", [0, 1], i32)])) : f32
  func.return
}

// -----

// CHECK: opcode.define: it takes 0 steps, and an instruction takes from 1 to 256
opcode.define(definition = Definition("empty", "vector", [i32], []))

// -----

// CHECK: opcode.dma: a transfer writes 8796093022208 bytes into a span of only 8
builtin.module attributes {twc.target = #twc.target<"npu16">} {
  func.func @main() {
    opcode.dma(0, 0, run = 8, inner_count = 1099511627776, dst_space = scratchpad)
    func.return
  }
}

// -----

// CHECK: opcode.convert: to cannot be t9
func.func @main() {
  opcode.halt(t0)
  opcode.convert(t0, 1, t9)
  func.return
}
