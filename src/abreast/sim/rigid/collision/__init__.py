"""Collision detection: which geoms may touch, and where they do."""
