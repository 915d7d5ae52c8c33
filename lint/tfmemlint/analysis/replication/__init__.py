"""Towers and strategies: how copies of a model share batches and weights."""
