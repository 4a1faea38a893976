"""The poses and velocities of frames, and the lengths and Jacobians of tendons."""
