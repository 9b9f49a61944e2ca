// RUN: twc-opt %s --split-input-file -p 'fold-constants{keep_quantized=true}' | filecheck %s

func.func @arithmetic() -> tensor<2x1xf32> {
  %a = tensor.constant(values = Values(f32, [1, 2], [-inf, 3.0])) : tensor<1x2xf32>
  %b = tensor.transpose(%a, permutation = [1, 0]) : tensor<2x1xf32>
  %c = tensor.multiply(%b, %b) : tensor<2x1xf32>
  func.return %c : tensor<2x1xf32>
}
// CHECK-LABEL: @arithmetic
// CHECK-NEXT: [[C:%\w+]] = tensor.constant(values = Values(f32, [2, 1], [inf, 9.0]))
// CHECK-NEXT: func.return [[C]]

// -----

func.func @errors_wait_for_run_time() -> (tensor<2xi32>, tensor<2xi32>) {
  %a = tensor.constant(values = Values(i32, [2], [0, 2])) : tensor<2xi32>
  %quotient = tensor.divide(%a, %a) : tensor<2xi32>
  %picked = tensor.gather(%a, %a) : tensor<2xi32>
  func.return %quotient, %picked : tensor<2xi32>, tensor<2xi32>
}
// CHECK-LABEL: @errors_wait_for_run_time
// CHECK:      tensor.divide(%a, %a)
// CHECK-NEXT: tensor.gather(%a, %a)

// -----

func.func @no_expansion() -> tensor<1000x1000xf32> {
  %one = tensor.constant(values = Values(f32, [], [1.0])) : tensor<f32>
  %ones = tensor.broadcast(%one) : tensor<1000x1000xf32>
  %twos = tensor.add(%ones, %one) : tensor<1000x1000xf32>
  func.return %twos : tensor<1000x1000xf32>
}
// CHECK-LABEL: @no_expansion
// CHECK:      %ones = tensor.broadcast(%one)
// CHECK-NEXT: tensor.add(%ones, %one)

// -----

func.func @known_branch(%x: tensor<2xf32>) -> tensor<2xf32> {
  %no = tensor.constant(values = Values(i1, [], [false])) : tensor<i1>
  %y = tensor.if(%no) : tensor<2xf32> {
    tensor.yield(%x)
  } {
    %negated = tensor.negate(%x) : tensor<2xf32>
    tensor.yield(%negated)
  }
  func.return %y : tensor<2xf32>
}
// CHECK-LABEL: @known_branch
// CHECK-NEXT: %negated = tensor.negate(%x)
// CHECK-NEXT: func.return %negated

// -----

func.func @weights_stay_quantized() -> tensor<2xf32> {
  %w = tensor.constant(values = Values(i8, [2], [1, 2])) : tensor<2xi8>
  %scale = tensor.constant(values = Values(f32, [], [0.5])) : tensor<f32>
  %y = tensor.dequantize(%w, %scale, %w) : tensor<2xf32>
  func.return %y : tensor<2xf32>
}
// CHECK-LABEL: @weights_stay_quantized
// CHECK: tensor.dequantize(%w, %scale, %w)
