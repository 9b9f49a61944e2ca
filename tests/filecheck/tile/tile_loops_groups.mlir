// RUN: twc-opt %s -p 'set-target{target=simd8},decompose,fuse-loops,bufferize,tile-loops' | filecheck %s
// RUN: twc-opt %s -p 'set-target{target=simd8},lower-to-opcodes,simulate'

func.func @main(%a: tensor<640x512xf32>, %v: tensor<1x512xf32>, %b: tensor<512x250xf32>)
    -> (tensor<640x250xf32>, tensor<1x250xf32>) {
  %many = tensor.matmul(%a, %b) : tensor<640x250xf32>
  %one = tensor.matmul(%v, %b) : tensor<1x250xf32>
  func.return %many, %one : tensor<640x250xf32>, tensor<1x250xf32>
}
// Many rows: the cores first pack all the panels together.
// CHECK: func.func private @product0
// CHECK: tile.alloc() : !tile.buffer<11x512x24xf32>
// CHECK: parallel = true
// CHECK: tile.copy
// CHECK: parallel = true
// CHECK-NOT: tile.copy
// CHECK: tile.matmul

// One row reads the matrix in place, eight rows at a time.
// CHECK: func.func private @product1
// CHECK-NOT: tile.alloc
// CHECK: tile.view({{.*}}) : !tile.buffer<8x32xf32, [250, 1]>
// CHECK: tile.matmul

%machine = sim.machine(engine = "native", threads = 2) : !sim.machine
%a = sim.input(values = 0.5) : tensor<640x512xf32>
%v = sim.input(values = 0.25) : tensor<1x512xf32>
%b = sim.input(values = 3.0) : tensor<512x250xf32>
%run = sim.run(%machine, %a, %v, %b) : !sim.run
sim.expect_output(%run, values = 768.0)
sim.expect_output(%run, index = 1, values = 384.0)
