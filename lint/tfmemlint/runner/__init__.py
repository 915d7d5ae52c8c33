"""Decides which programs to trace for the named files, traces them, and remembers the results."""
