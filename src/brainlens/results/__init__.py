"""A result, its files and its report."""
