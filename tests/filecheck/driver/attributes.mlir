// RUN: twc-opt %s --split-input-file -p canonicalize,cse,dce | twc-opt --split-input-file --print-op-generic | twc-opt --split-input-file | filecheck %s

// CHECK: builtin.module attributes {my.module}
builtin.module attributes {my.module} {
  // CHECK: func.func @main({{.*}} attributes {my.function = "f"}
  func.func @main(%x: tensor<4xf32>, %c: tensor<i1>) -> tensor<4xf32> attributes {my.function = "f"} {
    // Ops are merged only if their attributes are the same too.
    // CHECK-NEXT: %a = tensor.exp(%x) {my.tag} : tensor<4xf32>
    // CHECK-NEXT: %other = tensor.exp(%x) {my.tag = {depth = [1 : i64]}} : tensor<4xf32>
    // CHECK-NEXT: %sum = tensor.add(%a, %a) {my.last} : tensor<4xf32>
    %a = tensor.exp(%x) {my.tag} : tensor<4xf32>
    %same = tensor.exp(%x) attributes {my.tag} : tensor<4xf32>
    %other = tensor.exp(%x) {my.tag = {depth = [1]}} : tensor<4xf32>
    %sum = tensor.add(%a, %same) : tensor<4xf32> {my.last}
    // CHECK-NEXT: tensor.if(%c) attributes {my.branch} : tensor<4xf32> {
    // CHECK-NEXT: tensor.yield(%sum) {my.yield}
    %y = tensor.if(%c) {my.branch} : tensor<4xf32> {
      tensor.yield(%sum) {my.yield}
    } {
      tensor.yield(%other)
    }
    // CHECK: func.return {my.return} %y
    func.return {my.return} %y : tensor<4xf32>
  }
}

// -----

func.func @main() {
  // CHECK:      opcode.add(dst = r0, lhs = 1, rhs = 2) : i32 {my.tag}
  // CHECK-NEXT: opcode.add(dst = r0, lhs = 1, rhs = 2) : i32 {my.tag}
  opcode.add(r0, 1, 2) : i32 {my.tag}
  opcode.add(r0, 1, 2) : i32 attributes {my.tag}
  func.return
}
