"""Sensors that are mounted from Python: cameras, lidars, height scans, range finders and IMUs."""
