"""Strokes simulated in healthy heads, as a scanner would show them. It needs torch."""
