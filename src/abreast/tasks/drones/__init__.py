"""Tasks for multirotors. See docs/vehicle-tasks.md."""
