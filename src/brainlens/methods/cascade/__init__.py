"""Four networks for T1 anatomy: two find and judge the head, and two label what is inside."""
