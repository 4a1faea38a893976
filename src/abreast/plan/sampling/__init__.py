"""Sampling-based path planning: RRT-Connect, and shortening the path that it finds."""
