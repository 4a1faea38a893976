"""Motion planning: scenes, collision checking, inverse kinematics and RRT-Connect. See docs/planning.md."""
