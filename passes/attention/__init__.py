"""Attention that needs neither a square of scores nor a copy of its keys for each head."""
