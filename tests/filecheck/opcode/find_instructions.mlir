// RUN: twc-opt %s --split-input-file -p find-instructions | twc-opt --split-input-file | filecheck %s

builtin.module attributes {twc.target = #twc.target<"simd8", instructions.scale = []>} {
  // CHECK-LABEL: @main
  func.func @main() {
    // CHECK-NEXT: opcode.load(dst = t0, src_address = 0) : i32x8
    // CHECK-NEXT: opcode.load(dst = t1, src_address = 32) : f32
    opcode.load(t0, 0) : i32x8
    opcode.load(t1, 32) : f32

    // The factors of a product may change places.
    // CHECK-NEXT: opcode.custom(@scale, t4, t0, t1, 0.5, 0.0) : i32x8
    opcode.convert(t2, t0, f32) : i32x8
    opcode.fma(t3, t1, t2, 0.5) : f32x8
    opcode.maximum(t4, t3, 0.0) : f32x8

    // What is missing gets the value that changes nothing.
    // CHECK-NEXT: opcode.custom(@scale, t6, t0, 3.0, -0.0, -inf) : i32x8
    opcode.convert(t5, t0, f32) : i32x8
    opcode.multiply(t6, t5, 3.0) : f32x8

    // The conversion is needed twice.
    // CHECK-NEXT: opcode.convert(dst = t7
    // CHECK-NEXT: opcode.multiply(dst = t8
    opcode.convert(t7, t0, f32) : i32x8
    opcode.multiply(t8, t7, 3.0) : f32x8
    opcode.store(0, t7) : f32x8

    // The operand changes on the way.
    // CHECK:      opcode.convert(dst = t9
    // CHECK-NEXT: opcode.iota(dst = t0)
    // CHECK-NEXT: opcode.multiply(dst = t10
    opcode.convert(t9, t0, f32) : i32x8
    opcode.iota(t0) : i32x8
    opcode.multiply(t10, t9, 3.0) : f32x8
    func.return
  }
  // CHECK: opcode.define(definition = Definition("scale", "vector", [i32, f32, f32, f32], [Step("convert", [0], f32), Step("fma", [4, 1, 2], f32), Step("maximum", [5, 3], f32)], cycles = 2))
  opcode.define(definition = Definition("scale", "vector", [i32, f32, f32, f32], [Step("convert", [0], f32), Step("fma", [4, 1, 2], f32), Step("maximum", [5, 3], f32)], cycles = 2))
}
