"""Composing scenes: objects, terrain, obstacle fields, and attaching one model to another."""
