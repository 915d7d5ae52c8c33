"""What loops repeat: ops, models, traces and input pipelines."""
