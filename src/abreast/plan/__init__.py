"""Motion planning: scenes, collision checking, inverse kinematics, paths and trajectories. See docs/planning.md."""
