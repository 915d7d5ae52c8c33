"""Walks a program without running it, and records what it does to TensorFlow."""
