"""Tumor type in a slice: a MEDU-Net+ mask, backbone features, and a Bayesian classifier."""
