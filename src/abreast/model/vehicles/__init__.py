"""Vehicles, described by their constants. `ab.load` turns one into a `Model`."""
