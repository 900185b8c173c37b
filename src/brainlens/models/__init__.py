"""The model folder and its runtime, which needs no torch."""
