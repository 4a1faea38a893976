"""Vectors, rotations, spatial algebra and shapes. The arithmetic works on plain and on traced numbers."""
