// RUN: twc-opt %s --split-input-file --verify-diagnostics

func.func @main(%x: tensor<2xf32>) {
  // expected-error @below {{%y is not defined here}}
  %z = tensor.exp(%y) : tensor<2xf32>
}
// -----
// expected-error @below {{func.func: has a block that lacks its terminator}}
func.func @main(%x: tensor<2xf32>) {
  %y = tensor.exp(%x) : tensor<2xf32>
}
// -----
func.func @main() { func.return }
// expected-error @below {{func.func: @main is defined twice}}
func.func @main() { func.return }
// -----
// expected-error @below {{func.func: needs a body of one block}}
func.func private @elsewhere()
// -----
func.func @main() {
  // expected-error @below {{func.call: there is no function @kernel}}
  func.call @kernel() : () -> ()
  func.return
}
// -----
func.func private @kernel(%i: i64) { func.return }
func.func @main() {
  // expected-error @below {{func.call: does not match the type of @kernel, (i64) -> ()}}
  func.call @kernel() : () -> ()
  func.return
}
// -----
func.func @main() {
  // expected-error @below {{func.call: @main calls itself, and twc has no recursion}}
  func.call @main() : () -> ()
  func.return
}
// -----
func.func private @same(%i: i64) -> i64 { func.return %i : i64 }
func.func @main() {
  // expected-error @below {{func.call: uses a value that is not defined before it}}
  %a = func.call @same(%a) : (i64) -> i64
  func.return
}
// -----
func.func @main() {
  // expected-error @below {{func.func: belongs directly in the module}}
  func.func @inner() { func.return }
  func.return
}
// -----
// expected-error @below {{func.return: belongs directly in a function}}
func.return
// -----
// expected-error @below {{func.func: twc.signature does not match its type}}
func.func @main(%x: tensor<2xf32>) attributes {twc.signature = #twc.literal<Signature(inputs = [TensorSpec("x", [3], f32)])>} {
  func.return
}
// -----
// expected-error @below {{func.func: twc.signature has a negative size}}
func.func @main() attributes {twc.signature = #twc.literal<Signature(inputs = [TensorSpec("x", [-3], f32)])>} {
  func.return
}
// -----
// expected-error @below {{func.func: twc.signature needs a Quantization or none for every input, or for every output}}
func.func @main() attributes {twc.signature = #twc.literal<Signature(inputs = [TensorSpec("x", [], i8)], input_quantization = [none, Quantization(0.5, 3)])>} {
  func.return
}
// -----
// expected-error @below {{func.func: twc.signature gives two inputs the same name}}
func.func @main() attributes {twc.signature = #twc.literal<Signature(inputs = [TensorSpec("x", [], f32), TensorSpec("x", [], f32)])>} {
  func.return
}
// -----
// expected-error @below {{vector.lanes must be a power of two}}
builtin.module attributes {twc.target = #twc.target<"simd8", vector.lanes = 6>} {}
// -----
// expected-error @below {{'mine.toml' is not a built-in target}}
builtin.module attributes {twc.target = #twc.target<"mine.toml">} {}
// -----
// expected-error @unknown {{twc.target must be a target such as #twc.target<"npu16">}}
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
    // expected-error @below {{func.call: @between runs a parallel loop, and those cannot nest}}
    func.call @between(%j) : (i64) -> ()
  }
  func.return
}
// -----
// expected-error @below {{func.func: twc.memory has a negative size}}
func.func @main() attributes {twc.memory = #twc.literal<MemoryPlan(private = -1)>} { func.return }
// -----
func.func @main(%x: tensor<2xf32>) {
  // expected-error @below {{tensor.softmax: cannot take this value for 'axes'}}
  %y = tensor.softmax(%x, axes = [false]) : tensor<2xf32>
  func.return
}
// -----
// expected-error @below {{Expected a name in ASCII}}
func.func @main(%é: i64) { func.return }
