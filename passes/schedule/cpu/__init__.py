"""Schedules for machines with caches."""
