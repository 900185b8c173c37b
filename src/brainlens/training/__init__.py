"""The training loop, augmentation, losses and export. They need torch."""
