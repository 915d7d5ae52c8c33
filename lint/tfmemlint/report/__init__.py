"""Prints findings, for people and for other tools."""
