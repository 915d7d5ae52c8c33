"""Follows a shell script far enough to know which Python programs it starts."""
