"""Tasks for teams of wheeled robots. See docs/vehicle-tasks.md."""
