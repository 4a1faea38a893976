"""The simulator's collision detection: which pairs of geoms may collide, and where their contacts are."""
