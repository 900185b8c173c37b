"""Three networks for T1 anatomy: one finds the head, two label what is inside."""
