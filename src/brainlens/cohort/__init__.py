"""Many studies at once: finding, planning, scheduling and resuming them."""
