"""Bounding-volume hierarchies: their builder, and the hierarchy that rays traverse."""
