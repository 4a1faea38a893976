"""Trajectory optimisation: from paths to the timed trajectories of `Planner.move`."""
