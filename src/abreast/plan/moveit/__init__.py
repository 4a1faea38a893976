"""MoveIt's scenes and requests, as YAML."""
