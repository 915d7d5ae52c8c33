"""Finds and reads files: Python 3 and 2, notebooks, launchers and config files."""
