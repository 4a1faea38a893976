"""Robots and vehicles that load by name, and the classes that describe vehicles by their constants."""
