// RUN: twc-opt %s -p 'set-target{target=simd8},simulate,lower-to-scalar,simulate,lower-to-opcodes,simulate'
// RUN: twc-opt %s -p 'set-target{target=scalar},lower-to-opcodes,simulate'

// A size known only at run time is masked: the lanes past it are neither reduced nor written.
func.func @main(%x: !tile.buffer<6xi32>, %count: !tile.buffer<i64>, %copy: !tile.buffer<6xi32>, %least: !tile.buffer<i32>) attributes {twc.signature = #twc.literal<Signature(inputs = [TensorSpec("x", [6], i32), TensorSpec("count", [], i64)], outputs = [TensorSpec("copy", [6], i32), TensorSpec("least", [], i32)])>} {
  %n = tile.load(%count) : i64
  %nine = scalar.constant(value = 9) : i32
  tile.fill(%copy, %nine)
  %from = tile.view(%x, %n) : !tile.buffer<?xi32, [1]>
  %to = tile.view(%copy, %n) : !tile.buffer<?xi32, [1]>
  tile.copy(%to, %from)
  %total = tile.view(%least, %n) : !tile.buffer<?xi32, [0]>
  tile.compute(%total, %from, combiner = "minimum", body = Body(x0: i32) {})
  func.return
}

%machine = sim.machine() : !sim.machine
%x = sim.input(values = [5, 3, 4, 1, 1, 1]) : tensor<6xi32>
%count = sim.input(values = 3) : tensor<i64>
%run = sim.run(%machine, %x, %count) : !sim.run
sim.expect_output(%run, values = [5, 3, 4, 9, 9, 9])
sim.expect_output(%run, values = 3, index = 1)
