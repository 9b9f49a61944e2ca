// RUN: twc-opt %s -p 'lower-to-tile,simulate,lower-to-opcodes,simulate' | filecheck %s

// No size divides by 16, and the 80,000 bytes of sums do not fit the accumulators at once.
builtin.module attributes {twc.target = #twc.target<"npu16">} {
  func.func @main(%a: tensor<200x300xi8>, %b: tensor<300x100xi8>) -> tensor<200x100xi32> {
    %p = tensor.matmul(%a, %b) : tensor<200x100xi32>
    func.return %p : tensor<200x100xi32>
  }
  %machine = sim.machine(engine = "native") : !sim.machine
  %a = sim.input(values = -128) : tensor<200x300xi8>
  %b = sim.input(values = 127) : tensor<300x100xi8>
  %run = sim.run(%machine, %a, %b) : !sim.run
  sim.expect_output(%run, values = -4876800)
  // 19 x 7 blocks of weights, with 200 rows through each.
  sim.expect_cycles(%run, at_least = 26600, at_most = 30000)
}
// CHECK: opcode.dma
// CHECK: opcode.load_weights
// CHECK: opcode.matrix_multiply
// CHECK: opcode.dma
