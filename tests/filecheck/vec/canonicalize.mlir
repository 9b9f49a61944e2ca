// RUN: twc-opt %s -p cse,canonicalize | filecheck %s

// CHECK-LABEL: @known_elements
// CHECK-NEXT:    func.return %x, %z
func.func private @known_elements(%x: i64, %y: i64, %z: i64) -> (i64, i64) {
  %first = scalar.constant(value = 0) : i64
  %second = scalar.constant(value = 1) : i64
  %last = scalar.constant(value = -1) : i64
  %v = vec.allocate(%x, %y) : !vec.vector<2, i64>
  %modified = vec.modify(%v, %last, %z) : !vec.vector<2, i64>
  %copy = vec.copy(%modified) : !vec.vector<2, i64>
  %a = vec.read(%copy, %first) : i64
  %b = vec.read(%copy, %second) : i64
  func.return %a, %b : i64, i64
}

// Equal vectors merge. An unknown position hides the elements, and a wrong one must still fail.
// CHECK-LABEL: @unknown_elements
// CHECK:         %v = vec.allocate()
// CHECK-NEXT:    %modified = vec.modify(%v, %i, %i)
// CHECK-NEXT:    %a = vec.read(%modified, %first)
// CHECK-NEXT:    %b = vec.read(%v, %beyond)
// CHECK-NEXT:    %c = scalar.constant(value = 0)
func.func private @unknown_elements(%i: i64) -> (i64, i64, i64) {
  %first = scalar.constant(value = 0) : i64
  %beyond = scalar.constant(value = 2) : i64
  %v = vec.allocate() : !vec.vector<2, i64>
  %same = vec.allocate() : !vec.vector<2, i64>
  %modified = vec.modify(%v, %i, %i) : !vec.vector<2, i64>
  %a = vec.read(%modified, %first) : i64
  %b = vec.read(%same, %beyond) : i64
  %c = vec.read(%same, %first) : i64
  func.return %a, %b, %c : i64, i64, i64
}
