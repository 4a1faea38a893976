"""Robots as data: `Model`, the readers that make one, its kinematics, and the composition of scenes."""
