// RUN: twc-opt %s --print-op-generic --print-debuginfo | twc-opt --print-debuginfo | filecheck %s --check-prefix GENERIC
// RUN: twc-opt %s -p cse,dce --print-between-passes --time-passes | filecheck %s --check-prefix BETWEEN
// RUN: twc-opt --load %S/../../../examples/own_pass.py %s -p merge-exponentials,dce --check-passes | filecheck %s --check-prefix LOADED
// RUN: twc-opt --load %S/../../../examples/own_pass.py --list-passes | filecheck %s --check-prefix LISTED

func.func @main(%x: tensor<4xf32>) -> tensor<4xf32> attributes {twc.trusted = #twc.literal<true>} {
  %a = tensor.exp(%x) : tensor<4xf32>
  %b = tensor.exp(%x) : tensor<4xf32>
  %c = tensor.multiply(%a, %b) : tensor<4xf32>
  func.return %c : tensor<4xf32>
}

// GENERIC-NOT: trusted
// GENERIC:     %a = tensor.exp(%x) : tensor<4xf32> loc("{{.*}}flags.mlir":7:0)

// BETWEEN:      Pass cse took
// BETWEEN-NEXT: IR after cse:
// BETWEEN:      tensor.multiply(%a, %a)
// BETWEEN:      IR after dce:

// LOADED:      [[SUM:%[a-z0-9_]+]] = tensor.add(%x, %x)
// LOADED-NEXT: [[RESULT:%[a-z0-9_]+]] = tensor.exp([[SUM]])
// LOADED-NEXT: func.return [[RESULT]]

// LISTED: lower-to-opcodes {{ *}}Run the whole pipeline
// LISTED: merge-exponentials {{ *}}Replace exp(a) * exp(b) by exp(a + b).
