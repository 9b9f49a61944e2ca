// RUN: twc-opt %s --split-input-file --verify-diagnostics -p lower-to-opcodes,simulate

func.func @main(%x: tensor<3xf32>) -> tensor<3xf32> {
  func.return %x : tensor<3xf32>
}
%m = sim.machine() : !sim.machine
%x = sim.input(values = [1, 2, 3]) : tensor<3xf32>
%run = sim.run(%m, %x) : !sim.run
sim.expect_output(%run, values = [1, 2.1, 3], tolerance = 0.05)
// expected-error @below {{sim.expect_output: output 0 has 2.0 at [1], not 2.1 (1 of 3 elements differ)}}
sim.expect_output(%run, values = [1, 2.1, 3])

// -----

func.func @main(%x: tensor<3xf32>) -> tensor<3xf32> {
  func.return %x : tensor<3xf32>
}
%m = sim.machine() : !sim.machine
%x = sim.random() : tensor<4xi8>
// expected-error @below {{sim.run: the input x is float32[3], not int8[4]}}
%run = sim.run(%m, %x) : !sim.run

// -----

builtin.module attributes {twc.target = #twc.target<"npu16">} {
  func.func @main(%x: tensor<3xf32>) -> tensor<3xf32> {
    func.return %x : tensor<3xf32>
  }
  %m = sim.machine() : !sim.machine
  %x = sim.random() : tensor<3xf32>
  %run = sim.run(%m, %x) : !sim.run
  // expected-error-re @below {{sim.expect_cycles: the run took {{[0-9]+}} cycles, more than 10}}
  sim.expect_cycles(%run, at_most = 10)
}

// -----

func.func @main(%x: tensor<i32>) -> tensor<i32> {
  %y = tensor.floor_divide(%x, %x) : tensor<i32>
  func.return %y : tensor<i32>
}
%m = sim.machine() : !sim.machine
%zero = sim.input(values = 0) : tensor<i32>
%faulty = sim.run(%m, %zero) : !sim.run
sim.expect_error(%faulty, message = "division by zero")
%one = sim.input(values = 1) : tensor<i32>
%fine = sim.run(%m, %one) : !sim.run
// expected-error @below {{sim.expect_error: the run ended without an error}}
sim.expect_error(%fine)

// -----

func.func @main(%x: tensor<i32>) -> tensor<i32> {
  func.return %x : tensor<i32>
}
%m = sim.machine() : !sim.machine
%x = sim.random() : tensor<i32>
%run = sim.run(%m, %x) : !sim.run
// expected-error @below {{sim.expect_cycles: the target host has no scratchpad, and so no modelled cycles}}
sim.expect_cycles(%run, at_most = 10)

// -----

// expected-error @unknown {{simulate: the module has no sim.run}}
func.func @main(%x: tensor<i32>) -> tensor<i32> {
  func.return %x : tensor<i32>
}
