"""Works out the tensors of a training step from the trace, without TensorFlow."""
