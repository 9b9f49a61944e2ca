// RUN: twc-opt %s -p decompose,bufferize | filecheck %s
// RUN: twc-opt %s --check-passes -p lower-to-opcodes,simulate

// What reads the old value moves ahead of the scatter, which then writes into the state itself.
func.func @main(%row: tensor<i64>, %token: tensor<2xi32>, %cache: tensor<3x2xi32>) -> (tensor<3x2xi32>, tensor<3x2xi32>) attributes {
  twc.signature = #twc.literal<Signature(inputs = [TensorSpec("row", [], i64), TensorSpec("token", [2], i32)], outputs = [TensorSpec("twice", [3, 2], i32)], state = [TensorSpec("cache", [3, 2], i32)])>,
  twc.initial_state = #twc.literal<[Values(i32, [2], [1, 2])]>
} {
  %new = tensor.scatter(%cache, %token, %row) : tensor<3x2xi32>
  %twice = tensor.add(%cache, %cache) : tensor<3x2xi32>
  func.return %twice, %new : tensor<3x2xi32>, tensor<3x2xi32>
}
// CHECK:      func.func @main(%[[ROW:[0-9a-z_]+]]: {{[^%]*}}%[[TOKEN:[0-9a-z_]+]]: {{[^%]*}}%[[TWICE:[0-9a-z_]+]]: {{[^%]*}}%[[CACHE:[0-9a-z_]+]]:
// CHECK-NEXT:   func.call @map0(%[[TWICE]], %[[CACHE]])
// CHECK-NEXT:   func.call @map1(%[[CACHE]], %[[ROW]], %[[TOKEN]])
// CHECK-NEXT:   func.return

%machine = sim.machine() : !sim.machine
%r = sim.input(values = 1) : tensor<i64>
%t = sim.input(values = [7, 8]) : tensor<2xi32>
%run = sim.run(%machine, %r, %t) : !sim.run
sim.expect_output(%run, values = [2, 4, 2, 4, 2, 4])
sim.expect_output(%run, values = [1, 2, 7, 8, 1, 2], index = 1)
