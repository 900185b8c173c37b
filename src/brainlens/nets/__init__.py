"""Network definitions. They need torch."""
