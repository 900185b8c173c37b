"""The stroke command."""


def stroke() -> None:
    """Outline and measure stroke lesions."""
