"""Choosing a machine for some models: sweeps over targets, and reports."""
