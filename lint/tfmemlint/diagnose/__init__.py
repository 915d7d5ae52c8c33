"""Reads an out-of-memory log: what failed, under which limit, and why."""
