"""Self-learning network with LSTM: regions from few labels, and from unlabelled scans."""
