"""The forces on vehicles, and their controllers."""
