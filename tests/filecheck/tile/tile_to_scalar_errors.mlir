// RUN: twc-opt %s --split-input-file --verify-diagnostics -p 'set-target{target=simd8},tile-to-scalar'

func.func private @unplanned(%n: i64) {
  tile.for(%n, %n) (%i: i64) {
    // expected-error @below {{tile.alloc has no address; run plan-arena first}}
    %x = tile.alloc() : !tile.buffer<4xf32>
  }
  func.return
}

// -----

func.func private @untiled(%x: !tile.buffer<4xf32>) {
  // expected-error @below {{tile.nest is not tiled; run tile-loops or stage-tiles first}}
  tile.nest(loops = [4]) {
    tile.compute(%x, %x, body = Body(x0: f32) {t1 = abs(x0)})
  }
  func.return
}
