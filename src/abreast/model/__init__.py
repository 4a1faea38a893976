"""Robots as data: the readers, the link tree and its kinematics."""
