"""Tumor boxes from a one-stage detector, outlined by Kapur thresholds."""
