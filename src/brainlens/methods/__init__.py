"""The recipes. Each has a `fit.py`, which needs torch, and a `predict.py`, which does not."""
