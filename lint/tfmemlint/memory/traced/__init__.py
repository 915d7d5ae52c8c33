"""Estimates memory from a training step that TensorFlow itself traced, in a child process."""
