"""Rigid-body physics, with MuJoCo's model of contacts and constraints."""
