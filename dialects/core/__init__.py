"""What every level shares: types, values, elementwise operations, locations and errors."""
