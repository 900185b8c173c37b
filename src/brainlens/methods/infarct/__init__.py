"""Stroke lesions from DWI and ADC, learnt from simulation and from any real cases."""
