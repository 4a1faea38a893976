"""Tasks for arms and hands."""
