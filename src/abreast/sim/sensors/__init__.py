"""Sensors: those of an MJCF file, and those that are mounted from Python."""
