"""Neural networks and policies."""
