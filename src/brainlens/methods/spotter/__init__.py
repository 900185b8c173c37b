"""The shipped slice model: an ImageNet encoder with a gated decoder, calibrated on `val`."""
