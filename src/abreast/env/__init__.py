"""A task, its fused control step, and its vector environment. Nothing here knows a particular task."""
