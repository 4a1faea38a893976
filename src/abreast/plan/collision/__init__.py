"""Collision checking of a robot against itself and a scene."""
