"""ss-dnfil: a structure from few labels, by atlases, fuzzy clusters and pseudo-labels."""
