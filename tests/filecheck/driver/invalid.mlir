// RUN: twc-opt %s --split-input-file --verify-diagnostics --parsing-diagnostics | filecheck %s

func.func @main(%x: tensor<2xf32>) {
  // CHECK:      invalid.mlir:7:19: %y is not defined here
  // CHECK-NEXT: %z = tensor.exp(%y)
  // CHECK-NEXT: ^
  %z = tensor.exp(%y) : tensor<2xf32>
}
// -----
// CHECK: invalid.mlir:11: func.func: has a block that lacks its terminator
func.func @main(%x: tensor<2xf32>) {
  %y = tensor.exp(%x) : tensor<2xf32>
}
// -----
func.func @main() { func.return }
// CHECK: func.func: @main is defined twice
func.func @main() { func.return }
// -----
// CHECK: func.func: needs a body of one block
func.func private @elsewhere()
// -----
func.func @main() {
  // CHECK: func.call: there is no function @kernel
  func.call @kernel() : () -> ()
  func.return
}
// -----
func.func private @kernel(%i: i64) { func.return }
func.func @main() {
  // CHECK: func.call: does not match the type of @kernel, (i64) -> ()
  func.call @kernel() : () -> ()
  func.return
}
// -----
// CHECK: func.call: @main calls itself, and twc has no recursion
func.func @main() {
  func.call @main() : () -> ()
  func.return
}
// -----
func.func private @same(%i: i64) -> i64 { func.return %i : i64 }
func.func @main() {
  // CHECK: func.call: uses a value that is not defined before it
  %a = func.call @same(%a) : (i64) -> i64
  func.return
}
// -----
func.func @main() {
  // CHECK: func.func: belongs directly in the module
  func.func @inner() { func.return }
  func.return
}
// -----
// CHECK: func.return: belongs directly in a function
func.return
// -----
// CHECK: func.func: twc.signature does not match its type
func.func @main(%x: tensor<2xf32>) attributes {twc.signature = #twc.literal<Signature(inputs = [TensorSpec("x", [3], f32)])>} {
  func.return
}
// -----
// CHECK: func.func: twc.signature has a negative size
func.func @main() attributes {twc.signature = #twc.literal<Signature(inputs = [TensorSpec("x", [-3], f32)])>} {
  func.return
}
// -----
// CHECK: func.func: twc.signature gives two inputs the same name
func.func @main() attributes {twc.signature = #twc.literal<Signature(inputs = [TensorSpec("x", [], f32), TensorSpec("x", [], f32)])>} {
  func.return
}
// -----
// CHECK: vector.lanes must be a power of two
builtin.module attributes {twc.target = #twc.target<"simd8", vector.lanes = 6>} {}
// -----
// CHECK: 'mine.toml' is not a built-in target
builtin.module attributes {twc.target = #twc.target<"mine.toml">} {}
// -----
// CHECK: twc.target must be a target such as #twc.target<"npu16">
builtin.module attributes {twc.target = "npu16"} {}
// -----
func.func private @inner(%i: i64) {
  tile.for(%i, %i, parallel = true) (%j: i64) {}
  func.return
}
func.func private @between(%i: i64) {
  func.call @inner(%i) : (i64) -> ()
  func.return
}
func.func @main(%i: i64) {
  tile.for(%i, %i, parallel = true) (%j: i64) {
    // CHECK: func.call: @between runs a parallel loop, and those cannot nest
    func.call @between(%j) : (i64) -> ()
  }
  func.return
}
// -----
// CHECK: func.func: twc.memory has a negative size
func.func @main() attributes {twc.memory = #twc.literal<MemoryPlan(private = -1)>} { func.return }
// -----
func.func @main(%x: tensor<2xf32>) {
  // CHECK: tensor.softmax: cannot take this value for 'axes'
  %y = tensor.softmax(%x, axes = [false]) : tensor<2xf32>
  func.return
}
// -----
// CHECK: Expected a name in ASCII
func.func @main(%é: i64) { func.return }
