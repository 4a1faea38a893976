"""Tasks for spacecraft. See docs/vehicle-tasks.md."""
