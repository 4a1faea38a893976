"""Wording for the simulator's error messages."""


def listed(items: list[str]) -> str:
    """Join the first three items with commas, and count the rest."""
    return ", ".join(items[:3]) + (f" and {len(items) - 3} more" if len(items) > 3 else "")
