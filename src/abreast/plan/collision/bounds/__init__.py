"""Bounding volumes of a robot's parts and of obstacles."""
