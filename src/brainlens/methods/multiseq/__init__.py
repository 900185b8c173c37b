"""Tumor regions from any mix of T1, contrast T1, T2 and FLAIR, with or without the skull."""
