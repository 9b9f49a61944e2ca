"""Decides which structured tensor ops run together as one kernel."""
