// RUN: twc-opt %s --split-input-file --verify-diagnostics

// expected-error @below {{sim.machine: cannot take this value for 'engine'}}
%m = sim.machine(engine = "fast") : !sim.machine
// -----
// expected-error @below {{sim.machine: 'threads' and 'max_steps' must be positive}}
%m = sim.machine(threads = 0) : !sim.machine
// -----
// expected-error @below {{sim.machine: result 'result' at position 0 does not verify}}
%m = sim.machine() : i64
// -----
// expected-error @below {{sim.input: 3 values do not fill the shape [2, 2]}}
%x = sim.input(values = [1, 2, 3]) : tensor<2x2xi8>
// -----
// expected-error-re @below {{sim.input: {{.*}}300 out of bounds for int8}}
%x = sim.input(values = 300) : tensor<2xi8>
// -----
// expected-error @below {{sim.input: 'values' holds something other than numbers}}
%x = sim.input(values = ["1"]) : tensor<1xi8>
// -----
// expected-error @below {{sim.input: the values are float32, not int8}}
%x = sim.input(values = Values(f32, [1], [1.0])) : tensor<1xi8>
// -----
// expected-error @below {{sim.random: gives a tensor or an i64}}
%x = sim.random() : f32
// -----
// expected-error @below {{sim.random: gives at most 268435456 elements}}
%x = sim.random() : tensor<100000x100000xf32>
// -----
// expected-error @below {{sim.random: 'seed' cannot be negative}}
%x = sim.random(seed = -1) : i64
// -----
%x = sim.random() : i64
// expected-error @below {{sim.run: operand 'machine' at position 0 does not verify}}
%run = sim.run(%x) : !sim.run
// -----
%m = sim.machine() : !sim.machine
// expected-error @below {{sim.run: takes inputs from sim.input or sim.random}}
%run = sim.run(%m, %m) : !sim.run
// -----
%m = sim.machine() : !sim.machine
// expected-error @below {{sim.run: result 'result' at position 0 does not verify}}
%run = sim.run(%m) : i64
// -----
%m = sim.machine() : !sim.machine
// expected-error @below {{sim.print: operand 'run' at position 0 does not verify}}
sim.print(%m)
// -----
%m = sim.machine() : !sim.machine
%run = sim.run(%m) : !sim.run
// expected-error @below {{sim.expect_output: 'index' and 'tolerance' cannot be negative}}
sim.expect_output(%run, values = 0, index = -1)
// -----
%m = sim.machine() : !sim.machine
%run = sim.run(%m) : !sim.run
// expected-error @below {{sim.expect_memory: 'word' cannot be negative}}
sim.expect_memory(%run, word = -1, values = [0])
// -----
func.func @main() {
  // expected-error @below {{sim.machine: belongs directly in the module}}
  %m = sim.machine() : !sim.machine
  func.return
}
