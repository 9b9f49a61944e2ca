"""Turns tile ops into Scalar Lang."""
