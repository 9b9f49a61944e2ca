// RUN: twc-opt %s -p 'set-target{target=simd8},decompose,fuse-loops,bufferize,tile-loops' | filecheck %s
// RUN: twc-opt %s -p 'set-target{target=simd8},lower-to-tile,simulate,lower-to-opcodes,simulate'

// 67 rows and 35 columns divide by nothing, so the edges are peeled.
func.func @main(%a: tensor<67x200xf32>, %b: tensor<200x35xf32>) -> tensor<67x35xf32> {
  %p = tensor.matmul(%a, %b) : tensor<67x35xf32>
  %n = tensor.negate(%p) : tensor<67x35xf32>
  func.return %n : tensor<67x35xf32>
}
// CHECK: func.func private @product0
// CHECK: tile.for({{.*}}, parallel = true)
// CHECK: tile.if
// A panel of 200 x 24.
// CHECK: [[PANEL:%.*]] = tile.alloc() : !tile.buffer<4800xf32>
// CHECK: tile.view([[PANEL]]
// CHECK: tile.copy
// CHECK: tile.view([[PANEL]]
// CHECK: tile.matmul
// CHECK: {t1 = negate(x0)}
// CHECK: } {
// CHECK: tile.matmul
// CHECK: {t1 = negate(x0)}
// CHECK: schedule = "67x35 in tiles of

%machine = sim.machine(engine = "native", threads = 2) : !sim.machine
%a = sim.input(values = 0.5) : tensor<67x200xf32>
%b = sim.input(values = 3.0) : tensor<200x35xf32>
%run = sim.run(%machine, %a, %b) : !sim.run
sim.expect_output(%run, values = -300.0)
