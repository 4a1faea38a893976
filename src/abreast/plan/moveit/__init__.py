"""Reading MoveIt's planning scenes and motion plan requests from YAML files."""
