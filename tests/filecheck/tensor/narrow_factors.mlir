// RUN: twc-opt %s --split-input-file -p decompose,dce | filecheck %s

// The array takes bf16, so the product reads the input from before its conversion, and a narrowed constant.
builtin.module attributes {twc.target = #twc.target<"npu16", matrix.cycles_per_row.bfloat16 = 1>} {
  func.func @main(%a: tensor<4x2xbf16>) -> tensor<4x2xf32> {
    %wide = tensor.convert(%a) : tensor<4x2xf32>
    %w = tensor.constant(values = Values(f32, [2, 2], [1.0, 0.5, -2.0, 3.0])) : tensor<2x2xf32>
    %p = tensor.matmul(%wide, %w) : tensor<4x2xf32>
    func.return %p : tensor<4x2xf32>
  }
}
// CHECK: %[[W:.*]] = tensor.constant{{.*}} : tensor<2x2xbf16>
// CHECK-NEXT: tensor.generic(%a, %[[W]],

// -----

// 0.1 is no bf16, so the product stays in f32.
builtin.module attributes {twc.target = #twc.target<"npu16", matrix.cycles_per_row.bfloat16 = 1>} {
  func.func @main(%a: tensor<4x2xbf16>) -> tensor<4x2xf32> {
    %wide = tensor.convert(%a) : tensor<4x2xf32>
    %w = tensor.constant(values = Values(f32, [2, 2], [1.0, 0.1, -2.0, 3.0])) : tensor<2x2xf32>
    %p = tensor.matmul(%wide, %w) : tensor<4x2xf32>
    func.return %p : tensor<4x2xf32>
  }
}
// CHECK: %[[WIDE:.*]] = tensor.generic(%a,
// CHECK: tensor.generic(%[[WIDE]],
