"""The plain U-Net, for any labels in 2-D or 3-D."""
