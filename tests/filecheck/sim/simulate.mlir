// One test, after every prefix of the pipeline and on both engines.
// RUN: twc-opt %s -p 'set-target{target=npu16},simulate,lower-to-tile,simulate,lower-to-scalar,simulate,lower-to-opcodes,simulate,simulate{engine=native}' | filecheck %s
// RUN: twc-opt %s -p 'set-target{target=npu16},lower-to-tile' | twc-opt --check-passes -p lower-to-opcodes,simulate | filecheck %s --check-prefix PIPED

func.func @main(%a: tensor<2x3xi8>, %b: tensor<3x2xi8>, %x: tensor<3xf32>) -> (tensor<2x2xi32>, tensor<3xf32>) {
  %product = tensor.matmul(%a, %b) : tensor<2x2xi32>
  %roots = tensor.sqrt(%x) : tensor<3xf32>
  func.return %product, %roots : tensor<2x2xi32>, tensor<3xf32>
}

%machine = sim.machine() : !sim.machine
%a = sim.input(values = [[1, 2, 3], [-4, 5, 127]]) : tensor<2x3xi8>
%b = sim.input(values = 2) : tensor<3x2xi8>
%x = sim.input(values = [2, -1, inf]) : tensor<3xf32>
%run = sim.run(%machine, %a, %b, %x) : !sim.run
sim.expect_output(%run, values = [12, 12, 256, 256])
sim.expect_output(%run, index = 1, values = [1.414214, nan, inf])
sim.expect_cycles(%run, at_least = 200, at_most = 3000)
sim.print(%run)

// CHECK-COUNT-3: // cycles: not checked, as the program is not yet opcodes
// CHECK:         // cycles: [[CYCLES:[0-9]+]]
// CHECK-NEXT:    // output 0: {{\[}}[ 12,  12],
// CHECK-NEXT:    //  [256, 256]]
// CHECK-NEXT:    // output 1: [1.4142135, {{ *}}nan, {{ *}}inf]
// CHECK-NEXT:    // cycles: [[CYCLES]]
// CHECK:         opcode.
// CHECK:         sim.expect_output(%run, values = [12, 12, 256, 256])

// PIPED: // cycles: {{[0-9]+}}
