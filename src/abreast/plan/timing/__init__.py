"""From paths to timed trajectories: `Planner.move`."""
