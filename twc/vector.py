"""Vector Lang: vectors of a fixed length and type, for use in Scalar Lang programs. They are freed for you."""

from twc.dialects.vec.builder import Allocate, Copy, FromValues, Modify, Read, Vector

__all__ = ["Allocate", "Copy", "FromValues", "Modify", "Read", "Vector"]
