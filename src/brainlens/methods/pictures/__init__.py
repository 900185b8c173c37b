"""What the methods for single slices share. It is no method itself."""
