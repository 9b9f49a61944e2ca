// RUN: twc-opt %s --split-input-file -p sink-reshapes | filecheck %s --check-prefix=SINK
// RUN: twc-opt %s --split-input-file -p decompose | filecheck %s --check-prefix=STRUCTURED
// RUN: twc-opt %s --split-input-file -p decompose,bufferize | filecheck %s --check-prefix=TILE

!cube = tensor<?x?x4xf32, #twc.literal<[Dim("batch", 2), Dim("length", 5)]>>
!rows = tensor<?x4xf32, #twc.literal<[Size("d0 * d1", Dim("batch", 2), Dim("length", 5))]>>
func.func @linear(%x: !cube, %w: tensor<4x4xf32>) -> !cube {
  %flat = tensor.reshape(%x) : !rows
  %product = tensor.matmul(%flat, %w) : !rows
  %powers = tensor.exp(%product) : !rows
  %y = tensor.reshape(%powers) : !cube
  func.return %y : !cube
}
// SINK-LABEL: @linear
// SINK-NEXT: tensor.matmul(%x, %w)
// SINK-NEXT: tensor.exp
// SINK-NEXT: func.return

// STRUCTURED-LABEL: @linear
// STRUCTURED: tensor.generic(%x, %w, extents = [Size("d0 * d1", Dim("batch", 2), Dim("length", 5)), 4, 4]
// STRUCTURED-NOT: tensor.assemble
// STRUCTURED: prefix = true

// TILE: tile.nest(%{{.*}}, loops = [10, 4], ranges = {{\[\[}}1, 10]])
// TILE: func.func @linear(%{{.*}}: !tile.buffer<2x5x4xf32>, %{{.*}}: !tile.buffer<4x4xf32>, %{{.*}}: !tile.buffer<2x5x4xf32>, %{{.*}}: i64, %{{.*}}: i64)

// -----

func.func @first(%x: tensor<4xf32>, %count: tensor<i64>) -> tensor<?xf32, #twc.literal<[Dim("kept", 6, 0)]>> {
  tensor.define_dim(%count, dim = Dim("kept", 6, 0))
  %y = tensor.slice(%x, starts = [0], steps = [1]) : tensor<?xf32, #twc.literal<[Dim("kept", 6, 0)]>>
  func.return %y : tensor<?xf32, #twc.literal<[Dim("kept", 6, 0)]>>
}
// STRUCTURED-LABEL: @first
// STRUCTURED: tensor.require({{.*}}message = "kept elements from 0 in steps of 1 leave an axis of size 4")
// STRUCTURED-NEXT: tensor.extract(%x

// TILE: func.func @first({{.*}}: !tile.buffer<6xf32>, %{{.*}}: !tile.buffer<1xi64>)
// TILE: tile.check({{.*}}"the dimension 'kept' is outside its range of 0 to 6")
// TILE: func.call @move0
