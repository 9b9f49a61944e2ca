// RUN: twc-opt %s -p contract-fma | filecheck %s

// CHECK-LABEL: @fused
// CHECK-NEXT:    [[R:%\w+]] = scalar.fma(%a, %s, %b) : vector<8xf32>
// CHECK-NEXT:    func.return [[R]]
func.func private @fused(%a: vector<8xf32>, %b: vector<8xf32>, %s: f32) -> vector<8xf32> {
  %p = scalar.multiply(%a, %s) : vector<8xf32>
  %r = scalar.add(%b, %p) : vector<8xf32>
  func.return %r : vector<8xf32>
}

// CHECK-LABEL: @left_alone
// CHECK-NOT:     scalar.fma
func.func private @left_alone(%a: vector<8xf32>, %s: f32) -> vector<8xf32> {
  %used_twice = scalar.multiply(%a, %a) : vector<8xf32>
  %b = scalar.add(%used_twice, %used_twice) : vector<8xf32>
  %subtracted_from = scalar.multiply(%b, %s) : vector<8xf32>
  %c = scalar.subtract(%subtracted_from, %s) : vector<8xf32>
  %one_lane = scalar.multiply(%s, %s) : f32
  %d = scalar.add(%c, %one_lane) : vector<8xf32>
  func.return %d : vector<8xf32>
}
