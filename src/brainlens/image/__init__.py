"""Images that carry their geometry, and the ways to move them between grids."""
