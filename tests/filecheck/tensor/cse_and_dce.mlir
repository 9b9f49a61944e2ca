// RUN: twc-opt %s --split-input-file -p cse,dce | filecheck %s

func.func @checks_survive(%x: tensor<2xf32>, %c: tensor<i1>) -> tensor<2xf32> {
  %dead = tensor.exp(%x) : tensor<2xf32>
  %unused = tensor.if(%c) : tensor<2xf32> {
    tensor.yield(%x)
  } {
    tensor.yield(%x)
  }
  %not = tensor.not(%c) : tensor<i1>
  %checking = tensor.if(%not) : tensor<2xf32> {
    tensor.check(%c, message = "inside")
    tensor.yield(%x)
  } {
    tensor.yield(%x)
  }
  tensor.check(%not, message = "outside")
  func.return %x : tensor<2xf32>
}
// CHECK-LABEL: @checks_survive
// CHECK-NEXT: %not = tensor.not(%c)
// CHECK-NEXT: %checking = tensor.if(%not)
// CHECK-NEXT: tensor.check(%c, message = "inside")
// CHECK:      tensor.check(%not, message = "outside")

// -----

func.func @branches_that_differ_in_a_type(%x: tensor<f32>, %c: tensor<i1>) -> (tensor<f32>, tensor<f32>) {
  %a = tensor.if(%c) : tensor<f32> {
    %narrow = tensor.convert(%x) : tensor<f16>
    %wide = tensor.convert(%narrow) : tensor<f32>
    tensor.yield(%wide)
  } {
    tensor.yield(%x)
  }
  %b = tensor.if(%c) : tensor<f32> {
    %narrow = tensor.convert(%x) : tensor<i8>
    %wide = tensor.convert(%narrow) : tensor<f32>
    tensor.yield(%wide)
  } {
    tensor.yield(%x)
  }
  func.return %a, %b : tensor<f32>, tensor<f32>
}
// CHECK-LABEL: @branches_that_differ_in_a_type
// CHECK: func.return %a, %b

// -----

func.func @two_names_of_one_axis(%x: tensor<2x3xf32>) -> (tensor<2x3xf32>, tensor<2x3xf32>) {
  %a = tensor.softmax(%x, axes = [1]) : tensor<2x3xf32>
  %b = tensor.softmax(%x, axes = [-1]) : tensor<2x3xf32>
  func.return %a, %b : tensor<2x3xf32>, tensor<2x3xf32>
}
// CHECK-LABEL: @two_names_of_one_axis
// CHECK: func.return %a, %a
