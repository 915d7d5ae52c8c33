"""Applies fixes to the original bytes."""
